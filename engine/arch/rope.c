/* A model's rotary frequencies. Only the master works them out, so every node has the same bits. */
#include <math.h>

#include "engine/arch/parts.h"

/* Pairs up to `ramp_start` keep their frequency, those from `ramp_end` on are slowed by `factor`,
 * and those between are a blend. */
struct scaling {
    double factor, ramp_start, ramp_end, magnitude;
};

/* The pair that makes `n_turns` whole turns over the original context. */
static double pair_with_turns(double n_turns, uint32_t n_dims, double base, uint32_t context) {
    return n_dims * log(context / (2 * M_PI * n_turns)) / (2 * log(base));
}

static bool read_yarn(const struct model *model, uint32_t n_dims, double base,
                      struct scaling *scaling, struct error *err) {
    uint32_t context = model->info.trained_context;
    if (!model_get_count(model, "rope.scaling.original_context_length", INT32_MAX, &context, err))
        return false;
    scaling->ramp_start = fmax(0, floor(pair_with_turns(32, n_dims, base, context)));
    scaling->ramp_end = fmin(n_dims - 1, ceil(pair_with_turns(1, n_dims, base, context)));
    scaling->magnitude *= 1 + 0.1 * log(scaling->factor);
    return true;
}

static bool read_scaling(const struct model *model, uint32_t n_dims, double base,
                         struct scaling *scaling, struct error *err) {
    struct gguf_string type = {"linear", 6};
    *scaling = (struct scaling){.factor = 0, .ramp_start = -2, .ramp_end = -1, .magnitude = 1};
    if (!gguf_get_string(model->file, model_key(model, "rope.scaling.type").text, &type, err) ||
        !model_get_number(model, "rope.scale_linear", 0, 1e9, &scaling->factor, err) ||
        !model_get_number(model, "rope.scaling.factor", 0, 1e9, &scaling->factor, err) ||
        !model_get_number(model, "rope.scaling.attn_factor", 0, 1e3, &scaling->magnitude, err))
        return false;
    if (scaling->factor == 0 || gguf_string_is(type, "none"))
        scaling->factor = 1;
    if (gguf_string_is(type, "yarn"))
        return read_yarn(model, n_dims, base, scaling, err);
    return gguf_string_is(type, "none") || gguf_string_is(type, "linear") ||
           fail(err,
                "the rope scaling \"%s\" is not supported (the supported ones are none, linear, "
                "yarn)",
                gguf_quote(type).text);
}

static bool read_divisors(const struct model *model, uint32_t n_pairs, float *divisors,
                          struct error *err) {
    for (uint32_t i = 0; i < n_pairs; i++)
        divisors[i] = 1;
    if (!(model->architecture->traits & HAS_ROPE_FACTORS) ||
        !gguf_find_tensor(model->file, ROPE_FACTORS_TENSOR))
        return true;
    const struct gguf_tensor *tensor = model_tensor(model, ROPE_FACTORS_TENSOR, n_pairs, 1, err);
    if (!tensor)
        return false;
    tensor->format->decode(tensor->data, n_pairs / tensor->format->block_size, divisors);
    for (uint32_t i = 0; i < n_pairs; i++)
        if (!(divisors[i] > 0))
            return fail(err, "tensor %s holds %g, but its values must be above 0",
                        ROPE_FACTORS_TENSOR, divisors[i]);
    return true;
}

bool model_read_rope(struct model *model, struct error *err) {
    uint32_t n_dims = model->info.head_size;
    double base = 10000;
    struct scaling scaling;
    float divisors[MAX_HEAD_SIZE / 2];
    if (!model_get_count(model, "rope.dimension_count", model->info.head_size, &n_dims, err) ||
        !model_get_number(model, "rope.freq_base", 1.001, 1e15, &base, err))
        return false;
    if (n_dims % 2 != 0)
        return fail(err, "%s is %u, which is odd", model_key(model, "rope.dimension_count").text,
                    n_dims);
    if (!read_scaling(model, n_dims, base, &scaling, err) ||
        !read_divisors(model, n_dims / 2, divisors, err))
        return false;

    struct rope *rope = &model->rope;
    *rope = (struct rope){model->architecture->pairing,
                          model->info.head_size,
                          n_dims / 2,
                          (float)scaling.magnitude,
                          {0}};
    for (uint32_t i = 0; i < rope->n_pairs; i++) {
        const double along =
            (i - scaling.ramp_start) / fmax(0.001, scaling.ramp_end - scaling.ramp_start);
        const double slowed = fmin(1, fmax(0, along));
        rope->frequencies[i] = (float)(pow(base, -2.0 * i / n_dims) / divisors[i] *
                                       (1 - slowed + slowed / scaling.factor));
    }
    return true;
}
