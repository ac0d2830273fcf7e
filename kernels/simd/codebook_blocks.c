/* How the IQ1, IQ2 and IQ3 formats unpack, 32 weights of each row at a time.
 *
 * A lane looks up two entries at once. For each eight weights, their fields and their signs are
 * then brought into one word, with weights i and i + 4 in the two nibbles of byte i. Two shuffles
 * turn those nibbles into two quads. */
#include "kernels/blocks.h"
#include "kernels/codebooks.h"
#include "kernels/simd/panels.h"

/* What a format stores for 32 weights. */
struct stored {
    ints indices[4]; /* pairs of int16, whose spare bits do not count; eights fill only two */
    ints signs;      /* bit i for weight i */
    ints scales[2];  /* one as it is stored, or an odd_scale for each 16 */
};

INLINE ints bits_at(ints word, size_t first_bit, int n_bits) {
    return ints_and(ints_shift_right(word, (int)first_bit), ints_splat((1 << n_bits) - 1));
}

/* Twice a stored scale, plus 1. */
INLINE ints odd_scale(ints word, int first_bit, int n_bits) {
    word = first_bit ? ints_shift_right(word, first_bit - 1) : ints_add(word, word);
    return ints_or(ints_and(word, ints_splat((2 << n_bits) - 1)), ints_splat(1));
}

/* The bits of `a` that are in `mask`, and the others of `b`. */
INLINE ints select_bits(uint32_t mask, ints a, ints b) {
    return ints_xor(b, ints_and(ints_xor(a, b), ints_splat((int32_t)mask)));
}

/* Exchanges the bits in `mask` with those that are `distance` above them. */
INLINE ints swap_bits(ints word, uint32_t mask, int distance) {
    const ints changes =
        ints_and(ints_xor(word, ints_shift_right(word, distance)), ints_splat((int32_t)mask));
    return ints_xor(ints_xor(word, changes), ints_shift_left(changes, distance));
}

/* Replaces the top bit of each byte with the parity of the other seven. */
INLINE ints with_parity(ints signs) {
    ints parity = ints_xor(signs, ints_shift_left(signs, 4));
    parity = ints_xor(parity, ints_shift_left(parity, 2));
    parity = ints_xor(parity, ints_shift_left(parity, 1));
    return ints_xor(signs, ints_and(parity, bytes_splat(128)));
}

INLINE ints signs_from_sevens(ints word) {
    word = select_bits(0x0000FFFF, word, ints_shift_left(word, 2));
    return with_parity(select_bits(0x00FF00FF, word, ints_shift_left(word, 1)));
}

/* Pair `pair` of the indices whose low bytes are in `low`. Their further bits are in `high`, from
 * its low end on and `stride` bits apart. */
INLINE ints long_indices(ints low, ints high, int stride, int pair) {
    high = ints_shift_right(high, 2 * stride * pair);
    return select_bits(
        0x00FF00FF, pair_from_bytes(low, pair % 2),
        select_bits(0x0000FFFF, ints_shift_left(high, 8), ints_shift_left(high, 24 - stride)));
}

/* A word that starts with field `index` of those of `n_bits` from word `first` on. */
INLINE ints field_of(const uint8_t *block, int lead_bytes, size_t first, size_t index, int n_bits) {
    return ints_shift_right(packed_word(block, lead_bytes, first + index * n_bits / 32),
                            (int)(index * n_bits % 32));
}

INLINE struct stored read_iq1_s(const uint8_t *block, size_t sub) {
    const ints low = packed_word(block, 2, sub), high = field_of(block, 2, 8, sub, 16);
    return (struct stored){
        .indices = {long_indices(low, high, 3, 0), long_indices(low, high, 3, 1)},
        .signs = ints_shift_right_signed(ints_shift_left(high, 16), 31),
        .scales = {bits_at(high, 12, 3)}};
}

INLINE struct stored read_iq1_m(const uint8_t *block, size_t sub) {
    static const int8_t signs[16] = {0, 0, 0, 0, 0, 0, 0, 0, -1, -1, -1, -1, -1, -1, -1, -1};
    const ints low = packed_word(block, 0, sub), high = field_of(block, 0, 8, sub, 16);
    const ints twice = spread_byte(high, 0, 0x01010000);
    const ints nibbles = select_bits(0x00FF00FF, twice, ints_shift_right(twice, 4));
    const ints scales = ints_shift_right(field_of(block, 0, 12, sub / 2, 16), (int)(sub % 2 * 6));
    return (struct stored){
        .indices = {long_indices(low, high, 4, 0), long_indices(low, high, 4, 1)},
        .signs = bytes_shuffle(ints_load_table(signs), bytes_field(nibbles, 0, 4, 0)),
        .scales = {odd_scale(scales, 0, 3), odd_scale(scales, 3, 3)}};
}

INLINE floats read_iq1_m_d(const uint8_t *block) {
    ints d = ints_splat(0);
    UNROLL
    for (int i = 0; i < 4; i++)
        d = ints_or(d, ints_shift_left(bits_at(field_of(block, 0, 12, i, 16), 12, 4), 4 * i));
    uint32_t words[GROUP_ROWS];
    uint16_t halves[GROUP_ROWS];
    memcpy(words, &d, sizeof words);
    for (int row = 0; row < GROUP_ROWS; row++)
        halves[row] = (uint16_t)words[row];
    return floats_load_halves(halves);
}

INLINE struct stored read_iq2_xxs(const uint8_t *block, size_t sub) {
    const ints low = packed_word(block, 2, 2 * sub), rest = packed_word(block, 2, 2 * sub + 1);
    return (struct stored){.indices = {pair_from_bytes(low, 0), pair_from_bytes(low, 1)},
                           .signs = signs_from_sevens(rest),
                           .scales = {ints_shift_right(rest, 28)}};
}

INLINE struct stored read_iq2_xs(const uint8_t *block, size_t sub) {
    const ints first = packed_word(block, 2, 2 * sub), second = packed_word(block, 2, 2 * sub + 1);
    const ints tops =
        ints_or(spread_byte(first, 0, 0x80800301), spread_byte(second, 0, 0x03018080));
    const ints scales = field_of(block, 2, 16, sub, 8);
    return (struct stored){.indices = {first, second},
                           .signs = with_parity(ints_shift_right(tops, 1)),
                           .scales = {odd_scale(scales, 0, 4), odd_scale(scales, 4, 4)}};
}

INLINE struct stored read_iq2_s(const uint8_t *block, size_t sub) {
    const ints low = packed_word(block, 2, sub), high = field_of(block, 2, 16, sub, 8);
    const ints scales = field_of(block, 2, 18, sub, 8);
    return (struct stored){
        .indices = {long_indices(low, high, 2, 0), long_indices(low, high, 2, 1)},
        .signs = packed_word(block, 2, 8 + sub),
        .scales = {odd_scale(scales, 0, 4), odd_scale(scales, 4, 4)}};
}

INLINE struct stored read_iq3_xxs(const uint8_t *block, size_t sub) {
    const ints rest = packed_word(block, 2, 16 + sub);
    struct stored stored = {.signs = signs_from_sevens(rest),
                            .scales = {ints_shift_right(rest, 28)}};
    UNROLL
    for (int i = 0; i < 4; i++)
        stored.indices[i] = pair_from_bytes(packed_word(block, 2, 2 * sub + i / 2), i % 2);
    return stored;
}

INLINE struct stored read_iq3_s(const uint8_t *block, size_t sub) {
    const ints high = field_of(block, 2, 16, sub, 8);
    struct stored stored = {.signs = packed_word(block, 2, 18 + sub),
                            .scales = {bits_at(field_of(block, 2, 26, sub, 4), 0, 4)}};
    UNROLL
    for (int i = 0; i < 4; i++)
        stored.indices[i] = long_indices(packed_word(block, 2, 2 * sub + i / 2), high, 1, i);
    return stored;
}

/* Gathers are several times slower than this on some processors, and never much faster. */
INLINE ints load_entries(const struct codebook *book, ints indices) {
    uint16_t at[2 * GROUP_ROWS];
    indices = ints_and(indices, ints_splat((book->n_entries - 1) * 0x10001));
    memcpy(at, &indices, sizeof at);
    __asm__("" : "+m"(at)); /* loading an index is cheaper than extracting it */
    eight_shorts quarters[4];
    UNROLL
    for (int quarter = 0; quarter < 4; quarter++) {
        eight_shorts entries = {0};
        UNROLL
        for (int i = 0; i < 8; i++)
            entries[i] = book->entries[at[8 * quarter + i]];
        quarters[quarter] = entries;
    }
    return ints_from_quarters(quarters);
}

INLINE ints look_up(const struct codebook *book, ints indices) {
#ifdef MOST_PERMUTED
    if (book->n_entries <= MOST_PERMUTED)
        return shorts_permute(book->entries, book->n_entries, indices);
#endif
    return load_entries(book, indices);
}

INLINE void unpack_quads(const struct codebook *book, const struct stored *stored, ints *quads) {
    const ints values = offset_values(book->values);
    /* Bit 8 e + 4 h + i goes to 8 i + 4 h + e, so that each eight has one bit of every nibble. */
    const ints signs = swap_bits(swap_bits(stored->signs, 0x00AA00AA, 7), 0x0000CCCC, 14);
    ints fields = ints_splat(0);
    UNROLL
    for (int eight = 0; eight < 4; eight++) {
        if (book->n_weights == 4)
            fields = swap_bits(look_up(book, stored->indices[eight]), 0x0000F0F0, 12);
        else if (eight % 2 == 0) /* the two entries share each nibble */
            fields = swap_bits(look_up(book, stored->indices[eight / 2]), 0x0000CCCC, 14);
        else
            fields = ints_shift_right(fields, 2);
        const ints nibbles = select_bits(0x77777777, fields, ints_shift_left(signs, 3 - eight));
        quads[2 * eight] = bytes_shuffle(values, bytes_field(nibbles, 0, 4, 0));
        quads[2 * eight + 1] = bytes_shuffle(values, bytes_field(nibbles, 4, 4, 0));
    }
}

INLINE void unpack_scales(const struct stored *stored, int n_scales, floats d, floats *scales) {
    if (n_scales == 1) {
        scales[0] = floats_fma(ints_to_floats(stored->scales[0]), floats_add(d, d), d);
    } else {
        scales[0] = panel_scale(stored->scales[0]);
        scales[1] = panel_scale(stored->scales[1]);
    }
}

/* `n_scales` is for each 32 weights, and a weight is d (2 scale + 1) value / divisor. */
#define DEFINE_PRODUCT(id, name, book, n_scales, stored_d, divisor)                    \
    static void unpack_##name(const uint8_t *block, const uint8_t *ahead, ints *quads, \
                              floats *scales) {                                        \
        enum { SUB_BYTES = sizeof(struct block_##name) * GROUP_ROWS / 8 };             \
        const floats d = floats_multiply(stored_d, floats_splat(1.0F / (divisor)));    \
        NO_UNROLL                                                                      \
        for (size_t sub = 0; sub < 8; sub++) {                                         \
            const struct stored stored = read_##name(block, sub);                      \
            fetch_bytes(ahead + sub * SUB_BYTES, SUB_BYTES);                           \
            unpack_quads(&(book), &stored, quads + 8 * sub);                           \
            unpack_scales(&stored, n_scales, d, scales + (n_scales)*sub);              \
        }                                                                              \
        if ((n_scales) == 2)                                                           \
            scales[INTEGER_BLOCK_SCALES - 1] = d;                                      \
    }                                                                                  \
    void TIER(multiply_##id)(const struct product *product) {                          \
        TIER(multiply_panels)(product, FORMAT_##id, unpack_##name);                    \
    }

DEFINE_PRODUCT(IQ1_S, iq1_s, codebook_iq1, 1, packed_half(block, 0), 8)
DEFINE_PRODUCT(IQ1_M, iq1_m, codebook_iq1, 2, read_iq1_m_d(block), 8)
DEFINE_PRODUCT(IQ2_XXS, iq2_xxs, codebook_iq2_xxs, 1, packed_half(block, 0), 8)
DEFINE_PRODUCT(IQ2_XS, iq2_xs, codebook_iq2_xs, 2, packed_half(block, 0), 8)
DEFINE_PRODUCT(IQ2_S, iq2_s, codebook_iq2_s, 2, packed_half(block, 0), 8)
DEFINE_PRODUCT(IQ3_XXS, iq3_xxs, codebook_iq3_xxs, 1, packed_half(block, 0), 4)
DEFINE_PRODUCT(IQ3_S, iq3_s, codebook_iq3_s, 1, packed_half(block, 0), 1)
