/* Small integer helpers. The checked ones are for sizes that come from files or peers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

static inline size_t min_size(size_t a, size_t b) {
    return a < b ? a : b;
}
static inline size_t max_size(size_t a, size_t b) {
    return a > b ? a : b;
}
static inline size_t divide_up(size_t a, size_t b) {
    return a / b + (a % b != 0);
}
static inline size_t round_up(size_t a, size_t b) {
    return divide_up(a, b) * b;
}

/* These return false on overflow. */
static inline bool checked_add(size_t a, size_t b, size_t *sum) {
    return !__builtin_add_overflow(a, b, sum);
}

static inline bool checked_multiply(size_t a, size_t b, size_t *product) {
    return !__builtin_mul_overflow(a, b, product);
}
