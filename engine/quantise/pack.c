#include "engine/quantise/pack.h"

#include "kernels/blocks.h"
#include "kernels/half.h"

/* A field of every number: `n_bits` bits from `first_bit` up, once `centre` is added. */
struct field {
    int centre, first_bit, n_bits;
};

/* Most of the layouts are this one. Each `width` bytes hold the field of as many runs of `width`
 * numbers as they can, the first run in their lowest bits. */
static inline void stack(const int8_t *restrict numbers, struct field field, size_t width,
                         uint8_t *restrict out, size_t out_bytes) {
    const int mask = (1 << field.n_bits) - 1;
    memset(out, 0, out_bytes);
    for (size_t at = 0; at < out_bytes; at += width)
        for (int shift = 0; shift < 8; shift += field.n_bits, numbers += width)
            for (size_t i = 0; i < width; i++) {
                const uint8_t number = (uint8_t)(numbers[i] + field.centre);
                out[at + i] |= (uint8_t)((number >> field.first_bit & mask) << shift);
            }
}

#define STACK(numbers, centre, first_bit, n_bits, width, out) \
    stack(numbers, (struct field){centre, first_bit, n_bits}, width, out, sizeof(out))

void pack_q4_0(const struct expanded_block *block, void *out) {
    struct block_q4_0 *b = out;
    b->d = half_from_float(block->d);
    STACK(block->quants, 8, 0, 4, 16, b->low);
}

void pack_q4_1(const struct expanded_block *block, void *out) {
    struct block_q4_1 *b = out;
    b->d = half_from_float(block->d);
    b->m = half_from_float(-block->dmin);
    STACK(block->quants, 0, 0, 4, 16, b->low);
}

void pack_q5_0(const struct expanded_block *block, void *out) {
    struct block_q5_0 *b = out;
    b->d = half_from_float(block->d);
    STACK(block->quants, 16, 0, 4, 16, b->low);
    STACK(block->quants, 16, 4, 1, 1, b->high);
}

void pack_q5_1(const struct expanded_block *block, void *out) {
    struct block_q5_1 *b = out;
    b->d = half_from_float(block->d);
    b->m = half_from_float(-block->dmin);
    STACK(block->quants, 0, 0, 4, 16, b->low);
    STACK(block->quants, 0, 4, 1, 1, b->high);
}

void pack_q2_k(const struct expanded_block *block, void *out) {
    struct block_q2_k *b = out;
    b->d = half_from_float(block->d);
    b->dmin = half_from_float(block->dmin);
    for (size_t sub = 0; sub < sizeof b->scales; sub++)
        b->scales[sub] = (uint8_t)(block->scales[sub] | block->minimums[sub] << 4);
    STACK(block->quants, 0, 0, 2, 32, b->low);
}

static void narrow_scales(const struct expanded_block *block, int8_t scales[16]) {
    for (size_t sub = 0; sub < 16; sub++)
        scales[sub] = (int8_t)block->scales[sub];
}

void pack_q3_k(const struct expanded_block *block, void *out) {
    struct block_q3_k *b = out;
    b->d = half_from_float(block->d);
    int8_t scales[16];
    narrow_scales(block, scales);
    stack(scales, (struct field){32, 0, 4}, 8, b->scales, 8);
    stack(scales, (struct field){32, 4, 2}, 4, b->scales + 8, 4);
    STACK(block->quants, 4, 0, 2, 32, b->low);
    STACK(block->quants, 4, 2, 1, 32, b->high);
}

/* The first four sub-blocks have a byte for each number. The last four's are in what is left. */
static void k_scales(const struct expanded_block *block, uint8_t *out) {
    for (size_t sub = 0; sub < 4; sub++) {
        const int32_t *scales = block->scales + 2 * sub;
        const int8_t *minimums = block->minimums + 2 * sub;
        out[sub] = (uint8_t)(scales[0] | scales[8] >> 4 << 6);
        out[sub + 4] = (uint8_t)(minimums[0] | minimums[8] >> 4 << 6);
        out[sub + 8] = (uint8_t)((scales[8] & 15) | (minimums[8] & 15) << 4);
    }
}

void pack_q4_k(const struct expanded_block *block, void *out) {
    struct block_q4_k *b = out;
    b->d = half_from_float(block->d);
    b->dmin = half_from_float(block->dmin);
    k_scales(block, b->scales);
    STACK(block->quants, 0, 0, 4, 32, b->low);
}

void pack_q5_k(const struct expanded_block *block, void *out) {
    struct block_q5_k *b = out;
    b->d = half_from_float(block->d);
    b->dmin = half_from_float(block->dmin);
    k_scales(block, b->scales);
    STACK(block->quants, 0, 0, 4, 32, b->low);
    STACK(block->quants, 0, 4, 1, 32, b->high);
}

void pack_q6_k(const struct expanded_block *block, void *out) {
    struct block_q6_k *b = out;
    b->d = half_from_float(block->d);
    narrow_scales(block, b->scales);
    STACK(block->quants, 32, 0, 4, 64, b->low);
    STACK(block->quants, 32, 4, 2, 32, b->high);
}
