/* What every instruction set builds from its own operations on lanes. */
#pragma once

/* Four bytes at any alignment, in every lane. */
INLINE ints ints_splat_from(const void *p) {
    int32_t value;
    memcpy(&value, p, sizeof value);
    return ints_splat(value);
}

INLINE ints bytes_splat(uint32_t value) {
    return ints_splat((int32_t)(value * 0x01010101));
}

INLINE floats floats_from_shifted(ints bits, int n) {
    return floats_from_bits(ints_shift_left(bits, n));
}

/* In each byte, the `n_bits` bits that start at `first_bit`, moved to start at bit `to`. */
INLINE ints bytes_field(ints bytes, size_t first_bit, int n_bits, int to) {
    const int from = (int)first_bit;
    if (!__builtin_constant_p(from))
        bytes = ints_shift_left(ints_shift_right(bytes, from), to);
    else if (from != to)
        bytes = from > to ? ints_shift_right(bytes, from - to) : ints_shift_left(bytes, to - from);
    return ints_and(bytes, bytes_splat(((1U << n_bits) - 1) << to));
}

/* For bytes below 64. No carry leaves a byte. */
INLINE ints bytes_less_32(ints bytes) {
    return ints_xor(ints_add(bytes, bytes_splat(128 - 32)), bytes_splat(128));
}

/* Puts byte `index + n` of each lane wherever `pattern` has an n, and 0 wherever it has 0x80. */
INLINE ints spread_byte(ints bytes, int index, uint32_t pattern) {
    const uint32_t first = pattern | index * 0x01010101U;
    const uint32_t order[4] = {first, first | 0x04040404, first | 0x08080808, first | 0x0C0C0C0C};
    return bytes_shuffle(bytes, ints_load_table(order));
}

/* Bytes 2 index and 2 index + 1 of each lane, as a pair of int16. */
INLINE ints pair_from_bytes(ints bytes, int index) {
    return spread_byte(bytes, 2 * index, 0x80018000);
}
