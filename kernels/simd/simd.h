/* The sources in this folder are built once for each instruction set, with SIMD_VECTOR naming that
 * set's vector.h. It gives sixteen-lane `ints` and `floats`, and TIER() to name what is exported.
 */
#pragma once

#include <string.h>

#include "kernels/kernels.h"

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#define NO_UNROLL _Pragma("GCC unroll 1")

#include SIMD_VECTOR

#define DECLARE_PRODUCT(id) void TIER(multiply_##id)(const struct product *product);
FOR_EACH_RUNNABLE_FORMAT(DECLARE_PRODUCT)

void TIER(add_rows)(struct kernels *kernels);
void TIER(add_wideners)(struct kernels *kernels);
void TIER(add_quantisers)(struct kernels *kernels);

/* Four bytes at any alignment, in every lane. */
INLINE ints ints_splat_from(const void *p) {
    int32_t value;
    memcpy(&value, p, sizeof value);
    return ints_splat(value);
}

/* Field `index` of a packed block that has `n_halves` 16-bit fields. */
INLINE floats packed_half(const uint8_t *block, int index) {
    return floats_load_halves(block + index * PACKED_HALF_BYTES);
}

INLINE ints packed_word(const uint8_t *block, int n_halves, int index) {
    return ints_load(block + n_halves * PACKED_HALF_BYTES + index * PACKED_WORD_BYTES);
}

/* In each byte, the `n_bits` bits that start at bit `from`, moved to start at bit `to`. */
INLINE ints bytes_field(ints bytes, int from, int n_bits, int to) {
    if (from != to)
        bytes = from > to ? ints_shift_right(bytes, from - to) : ints_shift_left(bytes, to - from);
    return ints_and(bytes, ints_splat((((1 << n_bits) - 1) << to) * 0x01010101));
}
