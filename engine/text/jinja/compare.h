/* Equality, order and membership. */
#pragma once

#include "engine/text/jinja/value.h"

enum comparison {
    COMPARE_EQUAL,
    COMPARE_NOT_EQUAL,
    COMPARE_LESS,
    COMPARE_LESS_EQUAL,
    COMPARE_GREATER,
    COMPARE_GREATER_EQUAL,
    COMPARE_IN,
    COMPARE_NOT_IN,
};

bool compare_equal(struct runtime *rt, const struct value *a, const struct value *b);
bool compare_values(struct runtime *rt, enum comparison comparison, struct value a, struct value b);

/* The index of the first item that equals `item`, or NOT_FOUND. */
size_t compare_find(struct runtime *rt, struct list list, struct value item);

/* `items` in the order of their `keys`. The sort is stable. */
struct list compare_sort(struct runtime *rt, struct list items, const struct value *keys,
                         bool is_reversed);
