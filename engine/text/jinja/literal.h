/* Numbers and quoted strings from their spelling. */
#pragma once

#include "engine/text/jinja/value.h"

/* These read the literal that starts at `*at` in a template, and move `*at` past it. */
struct value literal_read_number(struct runtime *rt, struct string source, size_t *at);
struct value literal_read_string(struct runtime *rt, struct string source, size_t *at);

/* Python's int() and float() of a whole string. They return false if it is no such number. */
bool literal_to_integer(struct runtime *rt, struct string string, int64_t base, int64_t *integer);
bool literal_to_float(struct runtime *rt, struct string string, double *real);

/* A step of a path such as "rows.0.name": an integer if it is all digits, else the string. */
struct value literal_to_key(struct runtime *rt, struct string string);
