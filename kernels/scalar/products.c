#include <string.h>

#include "kernels/scalar/scalar.h"

static float *out_at(const struct product *p, size_t token, size_t group) {
    return p->out + token * p->out_stride + group * GROUP_ROWS;
}

static const char *input_at(const struct product *p, size_t token) {
    return (const char *)p->inputs + token * p->input_stride;
}

/* One fused multiply-add for each column, in order. */
static void add_float_column(const struct format *format, const struct product *p, size_t group,
                             size_t column, const void *packed) {
    float weights[GROUP_ROWS];
    format->decode(packed, GROUP_ROWS, weights);
    for (size_t token = 0; token < p->n_tokens; token++) {
        const float x = ((const float *)input_at(p, token))[column];
        float *out = out_at(p, token, group);
        for (size_t row = 0; row < GROUP_ROWS; row++)
            out[row] = fmaf(weights[row], x, out[row]);
    }
}

/* A block's sums are exact integers, so only the three float operations at the end have an order.
 */
static float add_block(const struct expanded_block *w, size_t block_size, const int8_t *quants,
                       float d, float total) {
    int32_t dot = 0, minimum = 0;
    for (size_t run = 0; run < block_size / EXPANDED_RUN; run++) {
        int32_t run_dot = 0, run_sum = 0;
        for (size_t i = run * EXPANDED_RUN; i < (run + 1) * EXPANDED_RUN; i++) {
            run_dot += w->quants[i] * quants[i];
            run_sum += quants[i];
        }
        dot += w->scales[run] * run_dot;
        minimum += w->minimums[run] * run_sum;
    }
    return fmaf(fmaf(-w->dmin, (float)minimum, w->d * (float)dot), d, total);
}

/* The same for columns [first, first + n) of a format that scales its sub-blocks in floats. */
static float add_float_subs(const struct expanded_block *w, size_t sub_size, size_t first, size_t n,
                            const int8_t *quants, float d, float total) {
    float value = 0;
    for (size_t sub = 0; sub < n; sub += sub_size) {
        int32_t dot = 0;
        for (size_t i = sub; i < sub + sub_size; i++)
            dot += w->quants[first + i] * quants[i];
        const int32_t scale = w->scales[(first + sub) / EXPANDED_RUN];
        value = fmaf(w->d * (float)scale, (float)dot, value);
    }
    return fmaf(value, d, total);
}

/* Adds the product of `w`, which is block `block` of its row, with one token's activations. */
static float add_token(const struct format *format, const struct expanded_block *w, size_t block,
                       const char *inputs, float total) {
    const size_t sub_size = format->float_sub_size;
    if (input_kind_for(format) == INPUT_256) {
        const struct input_256 *x = (const struct input_256 *)inputs + block;
        return sub_size ? add_float_subs(w, sub_size, 0, 256, x->quants, x->d, total)
                        : add_block(w, 256, x->quants, x->d, total);
    }
    const struct input_32 *x = (const struct input_32 *)inputs + block * format->block_size / 32;
    if (!sub_size)
        return add_block(w, 32, x->quants, x->d, total);
    for (size_t first = 0; first < format->block_size; first += 32, x++)
        total = add_float_subs(w, sub_size, first, 32, x->quants, x->d, total);
    return total;
}

static void add_quantised_block(const struct format *format, const struct product *p, size_t group,
                                size_t block, const void *packed) {
    for (size_t row = 0; row < GROUP_ROWS; row++) {
        uint8_t bytes[MAX_BLOCK_SIZE];
        struct expanded_block w;
        packed_read_block(format, packed, row, bytes);
        format->expand(bytes, &w);
        for (size_t token = 0; token < p->n_tokens; token++) {
            float *out = out_at(p, token, group) + row;
            *out = add_token(format, &w, block, input_at(p, token), *out);
        }
    }
}

static void multiply(const struct format *format, const struct product *p) {
    for (size_t token = 0; !p->accumulate && token < p->n_tokens; token++)
        memset(out_at(p, token, 0), 0, p->n_groups * GROUP_ROWS * sizeof(float));
    for (size_t group = 0; group < p->n_groups; group++)
        for (size_t block = 0; block < p->n_cols / format->block_size; block++) {
            const char *packed = (const char *)p->weights + group * p->group_stride +
                                 block * format->block_bytes * GROUP_ROWS;
            if (format_is_quantised(format))
                add_quantised_block(format, p, group, block, packed);
            else
                add_float_column(format, p, group, block, packed);
        }
}

#define DEFINE_PRODUCT(id)                               \
    static void multiply_##id(const struct product *p) { \
        multiply(format_get(FORMAT_##id), p);            \
    }
FOR_EACH_RUNNABLE_FORMAT(DEFINE_PRODUCT)

void scalar_add_products(struct kernels *kernels) {
#define ADD_PRODUCT(id) kernels->multiply[FORMAT_##id] = multiply_##id;
    FOR_EACH_RUNNABLE_FORMAT(ADD_PRODUCT)
    for (size_t id = 0; id < FORMAT_ID_LIMIT; id++)
        kernels->most_streamed[id] = 8;
    kernels->stream_groups = kernels->panel_groups = 1;
}
