/* The CPU kernels: one table, filled with plain C and then overridden tier by tier.
 *
 * The scalar kernels define each result, and every other tier gives the same bits. Each output has
 * one order of summation, whatever else is in the call. Kernels keep no state and cannot fail. */
#pragma once

#include "kernels/activation.h"
#include "kernels/delta.h"
#include "kernels/inputs.h"
#include "kernels/packed.h"
#include "kernels/short_rows.h"

/* out[token][row] = the sum over columns of weights[row][column] * inputs[token][column]. */
struct product {
    const void *weights; /* packed groups */
    size_t group_stride; /* in bytes */
    size_t n_groups, n_cols;
    const void *inputs;  /* of the kind that the weights take */
    size_t input_stride; /* in bytes */
    size_t n_tokens;
    float *out;
    size_t out_stride; /* in floats */
    bool accumulate;   /* carry on from the sums in `out` */
    const void
        *ahead; /* optional: unquantised weights of the same shape that will be needed next */
};

enum { PROMPT_MAX_GROUPS = 16, PROMPT_MAX_TOKENS = 512, PROMPT_SCRATCH_BYTES = 512 << 10 };

struct kernels;

/* A faster product for many tokens, within the PROMPT limits. It alone does not give the scalar
 * bits, and its own may change with the shape of the call. `scratch` is aligned to 64 bytes. */
struct prompt_kernel {
    void (*multiply)(const struct kernels *kernels, const struct format *format,
                     const struct product *product, void *scratch);
    void (*round)(const float *x, size_t n, struct input_pairs *out); /* NULL: it takes floats */
};

struct kernels {
    const char *name;
    void (*multiply[FORMAT_ID_LIMIT])(const struct product *product);
    /* A product streams its weights for up to this many tokens, and works on panels for more. */
    size_t most_streamed[FORMAT_ID_LIMIT];
    size_t stream_groups, panel_groups; /* each way is fastest on a multiple, if quantised */
    struct prompt_kernel prompts[FORMAT_ID_LIMIT]; /* optional, for unquantised formats */
    /* For unquantised formats: one group's columns as floats, `out_stride` apart. */
    void (*widen[FORMAT_ID_LIMIT])(const void *group, size_t n_cols, float *out, size_t out_stride);
    void (*quantise[N_QUANTISED_INPUTS])(const float *x, size_t n, void *out);
    void (*to_halves)(const float *x, size_t n, uint16_t *out); /* n is a multiple of GROUP_ROWS */
    /* Columns of GROUP_ROWS quants as floats, with a scale for each row or for each column. */
    void (*scale_rows)(const int8_t *quants, size_t n_cols, const float *scales, float *out);
    void (*scale_columns)(const int8_t *quants, size_t n_cols, const float *scales, float *out);
    /* The same for bytes that hold two signed quants each. */
    void (*scale_nibble_rows)(const int8_t *pairs, size_t n_cols, const float *scales, float *low,
                              float *high);
    void (*scale_nibble_columns)(const int8_t *pairs, size_t n_cols, const float *scales,
                                 float *low, float *high);

    /* out = x / sqrt(mean(x^2) + epsilon) * weight, which may be NULL. `out` may be `x`. */
    void (*norm)(const float *x, const float *weight, size_t n, float epsilon, float *out);
    void (*gate)(struct activation activation, const float *gate, const float *up, size_t n,
                 float *out);
    /* out = x sigmoid(gates) */
    void (*sigmoid_gate)(const float *gates, const float *x, size_t n, float *out);
    void (*convolve)(const struct convolution *convolution);
    void (*delta_rule)(const struct delta_rule *rule);
    /* The largest of n > 0 values, NaN aside; -infinity if there is no other. */
    float (*largest)(const float *x, size_t n);
    /* The sum of exp((x - shift) * scale). The terms also go to `out`, which may be `x` or NULL. */
    float (*sum_exp)(const float *x, size_t n, float shift, float scale, float *out);
    /* x = x keep + y take, with each product rounded. n is a multiple of GROUP_ROWS. */
    void (*blend)(float *x, float keep, const float *y, float take, size_t n);

    struct short_kernels shorts;
};

/* Tiers, slowest first: "scalar", "avx2" and so on. NULL past the last. */
const char *kernels_tier_name(size_t tier);

/* Fills the table for a tier. Returns false if this build or this processor lacks it. */
bool kernels_init_tier(struct kernels *kernels, size_t tier);

/* Fills it for the best tier up to the one named `cap`, which may be NULL. Returns false if no tier
 * has that name. */
bool kernels_init(struct kernels *kernels, const char *cap);
