/* The operators that make a new value. Integers have 64 bits, and an overflow is an error. */
#pragma once

#include "engine/text/jinja/value.h"

enum arithmetic {
    ARITHMETIC_ADD,
    ARITHMETIC_SUBTRACT,
    ARITHMETIC_MULTIPLY,
    ARITHMETIC_DIVIDE,
    ARITHMETIC_FLOOR_DIVIDE,
    ARITHMETIC_MODULO,
    ARITHMETIC_POWER,
    ARITHMETIC_CONCATENATE,
};

const char *arithmetic_symbol(enum arithmetic operation);
struct value arithmetic_apply(struct runtime *rt, enum arithmetic operation, struct value a,
                              struct value b);

/* A number times 1 or -1. */
struct value arithmetic_sign(struct runtime *rt, struct value number, int sign);

/* Towards zero. */
int64_t arithmetic_truncate(struct runtime *rt, double real);
_Noreturn void arithmetic_overflow(struct runtime *rt);
