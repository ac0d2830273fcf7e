/* Prompt products with F16 and BF16 weights, in 16-bit integers, whose dot product does twice
 * the work of a float multiply-add.
 *
 * A block of either side is scaled to a length just under 2^15, so that no sum can overflow.
 * Rounding then moves it by about 1e-4 of its length, half of what rounding to F16 does. */
#include "kernels/lanes.h"
#include "kernels/numbers.h"
#include "kernels/simd/simd.h"
#include "kernels/tiers.h"

INLINE float block_multiplier(float sum_of_squares) {
    return 32700 / sqrtf(sum_of_squares + 1e-30F);
}

/* Adding 1.5 * 2^23 leaves the nearest integer in a float's lowest bits. */
INLINE ints round_pair(floats lower, floats upper, floats multiplier) {
    const floats rounder = floats_splat(0x1.8p23F);
    return ints_or(
        ints_and(floats_bits(floats_fma(lower, multiplier, rounder)), ints_splat(0xFFFF)),
        ints_shift_left(floats_bits(floats_fma(upper, multiplier, rounder)), 16));
}

enum {
    N_PAIRS = PAIR_BLOCK_SIZE / 2,
    PAIR_GROUPS = N_REGISTERS / 8,
    PAIR_TOKENS = N_REGISTERS > 8 || RUNS_ARE_WIDE ? 6 : 4,
};

/* One block of columns of a tile's groups. */
struct slice {
    ints pairs[N_PAIRS][PAIR_GROUPS];
    float d[PAIR_GROUPS][GROUP_ROWS];
};

static void round_inputs(const float *x, size_t n, struct input_pairs *out) {
    for (size_t first = 0; first < n; first += PAIR_BLOCK_SIZE, out++) {
        float padded[PAIR_BLOCK_SIZE], lanes[N_LANES];
        const float *block = x + first;
        if (n - first < PAIR_BLOCK_SIZE)
            block = memcpy(memset(padded, 0, sizeof padded), block, (n - first) * sizeof *x);
        floats squares = floats_splat(0);
        for (size_t i = 0; i < PAIR_BLOCK_SIZE; i += N_LANES)
            squares = floats_fma(floats_load(block + i), floats_load(block + i), squares);
        floats_store(lanes, squares);
        const float multiplier = block_multiplier(lanes_sum(lanes));
        for (size_t i = 0; i < PAIR_BLOCK_SIZE; i += 32) {
            const ints pairs = round_pair(floats_load(block + i), floats_load(block + i + 16),
                                          floats_splat(multiplier));
            floats_store((float *)(out->pairs + i / 2), floats_from_bits(pairs));
        }
        out->d = 1 / multiplier;
    }
}

static void round_weights(const struct kernels *kernels, const struct format *format,
                          const char *weights, size_t n_cols, struct slice *slice, size_t g) {
    float columns[PAIR_BLOCK_SIZE][GROUP_ROWS], multipliers[GROUP_ROWS];
    kernels->widen[format_id(format)](weights, n_cols, *columns, GROUP_ROWS);
    memset(columns + n_cols, 0, (PAIR_BLOCK_SIZE - n_cols) * sizeof *columns);
    floats squares = floats_splat(0);
    for (size_t i = 0; i < n_cols; i++)
        squares = floats_fma(floats_load(columns[i]), floats_load(columns[i]), squares);
    floats_store(multipliers, squares);
    for (size_t row = 0; row < GROUP_ROWS; row++) {
        multipliers[row] = block_multiplier(multipliers[row]);
        slice->d[g][row] = 1 / multipliers[row];
    }
    for (size_t pair = 0; pair < N_PAIRS; pair++) {
        const size_t lower = pair / 16 * 32 + pair % 16;
        slice->pairs[pair][g] =
            round_pair(floats_load(columns[lower]), floats_load(columns[lower + 16]),
                       floats_load(multipliers));
    }
}

#ifndef __clang__ /* otherwise GCC 12 keeps two copies of each integer sum, and spills them */
__attribute__((optimize("no-tree-coalesce-vars")))
#endif
static void
run_tile(const struct product *p, const struct slice *slice, size_t group, size_t token,
         size_t block) {
    ints sums[PAIR_TOKENS][PAIR_GROUPS];
    const struct input_pairs *x[PAIR_TOKENS];
    UNROLL
    for (size_t t = 0; t < PAIR_TOKENS; t++) {
        const size_t row = min_size(token + t, p->n_tokens - 1);
        x[t] =
            (const struct input_pairs *)((const char *)p->inputs + row * p->input_stride) + block;
        UNROLL
        for (size_t at = 0; at < sizeof *x[t]; at += LINE_BYTES)
            __builtin_prefetch((const char *)x[t] + PAIR_TOKENS * p->input_stride + at);
        UNROLL
        for (size_t g = 0; g < PAIR_GROUPS; g++)
            sums[t][g] = ints_splat(0);
    }
    NO_UNROLL
    for (size_t pair = 0; pair < N_PAIRS; pair++) {
        UNROLL
        for (size_t t = 0; t < PAIR_TOKENS; t++) {
            UNROLL
            for (size_t g = 0; g < PAIR_GROUPS; g++)
                sums[t][g] = ints_pin(pairs_dot_add(sums[t][g], slice->pairs[pair][g],
                                                    ints_splat_from(x[t]->pairs + pair)));
        }
    }
    UNROLL
    for (size_t t = 0; t < PAIR_TOKENS; t++) {
        UNROLL
        for (size_t g = 0; g < PAIR_GROUPS; g++) {
            if (token + t >= p->n_tokens || group + g >= p->n_groups)
                continue;
            float *out = p->out + (token + t) * p->out_stride + (group + g) * GROUP_ROWS;
            const floats d = floats_multiply(floats_load(slice->d[g]), floats_splat(x[t]->d));
            const floats total = p->accumulate || block ? floats_load(out) : floats_splat(0);
            floats_store(out, floats_fma(ints_to_floats(sums[t][g]), d, total));
        }
    }
}

/* A tile that reaches past the last group or token computes that one again, and drops it. */
static void multiply(const struct kernels *kernels, const struct format *format,
                     const struct product *p, void *scratch) {
    const size_t block_bytes = packed_group_bytes(format, PAIR_BLOCK_SIZE);
    for (size_t group = 0; group < p->n_groups; group += PAIR_GROUPS)
        for (size_t block = 0; block * PAIR_BLOCK_SIZE < p->n_cols; block++) {
            const char *weights =
                (const char *)p->weights + group * p->group_stride + block * block_bytes;
            const size_t n_cols = min_size(p->n_cols - block * PAIR_BLOCK_SIZE, PAIR_BLOCK_SIZE);
            for (size_t g = 0; g < PAIR_GROUPS; g++)
                round_weights(kernels, format,
                              weights + min_size(g, p->n_groups - 1 - group) * p->group_stride,
                              n_cols, scratch, g);
            for (size_t token = 0, at = 0; token < p->n_tokens;
                 token += PAIR_TOKENS, at += LINE_BYTES) {
                for (size_t g = 0; g < PAIR_GROUPS && at < block_bytes; g++)
                    __builtin_prefetch(weights + g * p->group_stride + block_bytes + at, 0, 2);
                run_tile(p, scratch, group, token, block);
            }
        }
}

void TIER(add_shorts)(struct kernels *kernels) {
    kernels->prompts[FORMAT_F16] = kernels->prompts[FORMAT_BF16] =
        (struct prompt_kernel){multiply, round_inputs};
}
