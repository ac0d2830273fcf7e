#include "kernels/blocks.h"
#include "kernels/simd/panels.h"

/* A scale is its mantissa, with the hidden bit, times a power of two. */
INLINE void unpack_scales(ints stored, floats *scales) {
    static const int8_t hidden_bits[16] = {0, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8};
    static const int8_t powers[16] = {1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    static const int8_t all_but_7[16] = {15, 15, 15, 15, 15, 15, 15, 0,
                                         15, 15, 15, 15, 15, 15, 15, 15};
    const ints exponents = bytes_field(stored, 3, 4, 0), others = ints_load_table(all_but_7);
    const ints is_number = /* the byte is not 0x7F */
        ints_or(bytes_shuffle(others, bytes_field(stored, 4, 4, 0)),
                bytes_shuffle(others, ints_xor(bytes_field(stored, 0, 4, 0), bytes_splat(8))));
    const ints mantissas =
        ints_and(is_number, ints_or(bytes_field(stored, 0, 3, 0),
                                    bytes_shuffle(ints_load_table(hidden_bits), exponents)));
    const ints biased =
        ints_add(bytes_shuffle(ints_load_table(powers), exponents), bytes_splat(127 - 11));
    UNROLL
    for (int sub = 0; sub < 4; sub++)
        scales[sub] =
            floats_multiply(ints_to_floats(spread_byte(mantissas, sub, 0x80808000)),
                            floats_from_shifted(spread_byte(biased, sub, 0x80808000), 23));
}

static void unpack(const uint8_t *block, const uint8_t *ahead, ints *quads, floats *scales) {
    static const int8_t values[16] = MXFP4_VALUES;
    const ints table = offset_values(values);
    fetch_bytes(ahead, sizeof(struct block_nvfp4) * GROUP_ROWS);
    unpack_scales(packed_word(block, 0, 0), scales);
    UNROLL
    for (int quad = 0; quad < 16; quad++) {
        const ints word = packed_word(block, 0, 1 + quad / 4 * 2 + quad % 2);
        quads[quad] = bytes_shuffle(table, bytes_field(word, quad / 2 % 2 * 4, 4, 0));
    }
}

void TIER(multiply_NVFP4)(const struct product *product) {
    TIER(multiply_panels)(product, FORMAT_NVFP4, unpack);
}
