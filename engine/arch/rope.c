/* A model's rotary frequencies. Only the master works them out, so every node has the same bits. */
#include <math.h>
#include <string.h>

#include "engine/arch/parts.h"

#define FACTORS "rope_freqs.weight"
#define SHORT_FACTORS "rope_factors_short.weight"
#define LONG_FACTORS "rope_factors_long.weight"
#define ORIGINAL_CONTEXT "rope.scaling.original_context_length"

/* Pairs up to `ramp_start` keep their frequency, those from `ramp_end` on are slowed by `factor`,
 * and those between are a blend. */
struct scaling {
    double factor, ramp_start, ramp_end, magnitude;
};

/* The pair that makes `n_turns` whole turns over the original context. */
static double pair_with_turns(double n_turns, uint32_t n_dims, double base, uint32_t context) {
    return n_dims * log(context / (2 * M_PI * n_turns)) / (2 * log(base));
}

static void add_yarn(const struct model *model, uint32_t n_dims, double base,
                     struct scaling *scaling) {
    const uint32_t context = model->short_context;
    scaling->ramp_start = fmax(0, floor(pair_with_turns(32, n_dims, base, context)));
    scaling->ramp_end = fmin(n_dims - 1, ceil(pair_with_turns(1, n_dims, base, context)));
    scaling->magnitude *= 1 + 0.1 * log(scaling->factor);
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
        add_yarn(model, n_dims, base, scaling);
    return gguf_string_is(type, "none") || gguf_string_is(type, "linear") ||
           gguf_string_is(type, "yarn") || gguf_string_is(type, "longrope") ||
           fail(err,
                "the rope scaling \"%s\" is not supported (the supported ones are none, linear, "
                "yarn, longrope)",
                gguf_quote(type).text);
}

bool model_is_rope_tensor(const struct model *model, const char *name) {
    return model->architecture->traits & HAS_ROPE_FACTORS &&
           (strcmp(name, FACTORS) == 0 || strcmp(name, SHORT_FACTORS) == 0 ||
            strcmp(name, LONG_FACTORS) == 0);
}

/* From the tensor for every context if there is one, or else from the named one, if any. */
static bool read_divisors(const struct model *model, const char *name, uint32_t n_pairs,
                          float *divisors, struct error *err) {
    name = gguf_find_tensor(model->file, FACTORS) ? FACTORS : name;
    for (uint32_t i = 0; i < n_pairs; i++)
        divisors[i] = 1;
    if (!model_is_rope_tensor(model, name) || !gguf_find_tensor(model->file, name))
        return true;
    const struct gguf_tensor *tensor = model_tensor(model, name, n_pairs, 1, 1, err);
    if (!tensor)
        return false;
    tensor->format->decode(tensor->data, n_pairs / tensor->format->block_size, divisors);
    for (uint32_t i = 0; i < n_pairs; i++)
        if (!(divisors[i] > 0))
            return fail(err, "tensor %s holds %g, but its values must be above 0", name,
                        divisors[i]);
    return true;
}

/* `rope` has its shape already. */
static bool find_frequencies(const struct model *model, double base, const struct scaling *scaling,
                             const char *factors, struct rope *rope, struct error *err) {
    float divisors[MAX_HEAD_SIZE / 2];
    if (!read_divisors(model, factors, rope->n_pairs, divisors, err))
        return false;
    rope->magnitude = (float)scaling->magnitude;
    for (uint32_t i = 0; i < rope->n_pairs; i++) {
        const double along =
            (i - scaling->ramp_start) / fmax(0.001, scaling->ramp_end - scaling->ramp_start);
        const double slowed = fmin(1, fmax(0, along));
        rope->frequencies[i] = (float)(pow(base, -(double)i / rope->n_pairs) / divisors[i] *
                                       (1 - slowed + slowed / scaling->factor));
    }
    return true;
}

bool model_read_rope(struct model *model, struct error *err) {
    uint32_t n_dims = model->info.head_size;
    double base = 10000;
    struct scaling scaling;
    model->short_context = model->info.trained_context;
    if (!model_get_count(model, "rope.dimension_count", model->info.head_size, &n_dims, err) ||
        !model_get_number(model, "rope.freq_base", 1.001, 1e15, &base, err) ||
        !model_get_count(model, ORIGINAL_CONTEXT, INT32_MAX, &model->short_context, err))
        return false;
    if (n_dims % 2 != 0)
        return fail(err, "%s is %u, which is odd", model_key(model, "rope.dimension_count").text,
                    n_dims);
    model->rope = model->long_rope =
        (struct rope){model->architecture->pairing, model->info.head_size, .n_pairs = n_dims / 2};
    if (!read_scaling(model, n_dims, base, &scaling, err) ||
        !find_frequencies(model, base, &scaling, SHORT_FACTORS, &model->rope, err) ||
        !find_frequencies(model, base, &scaling, LONG_FACTORS, &model->long_rope, err))
        return false;
    model->window_rope = model->rope;
    return true;
}

bool model_read_window_rope(struct model *model, double base, struct error *err) {
    const struct scaling none = {.factor = 1, .magnitude = 1};
    return model_get_number(model, "rope.freq_base_swa", 1.001, 1e15, &base, err) &&
           find_frequencies(model, base, &none, FACTORS, &model->window_rope, err);
}
