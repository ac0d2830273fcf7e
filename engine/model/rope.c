/* A model's rotary frequencies. Only the master works them out, so every node has the same bits. */
#include <math.h>
#include <string.h>

#include "engine/model/spec.h"

#define FACTORS "rope_freqs.weight"
#define SHORT_FACTORS "rope_factors_short.weight"
#define LONG_FACTORS "rope_factors_long.weight"
#define ORIGINAL_CONTEXT "rope.scaling.original_context_length"

/* Pairs up to `ramp_start` keep their frequency, those from `ramp_end` on are slowed by `factor`,
 * and those between are a blend. */
struct scaling {
    double factor, ramp_start, ramp_end, magnitude;
    double reach; /* the tokens that it stretches the context to */
};

/* The pair that makes `n_turns` whole turns over the original context. */
static double pair_with_turns(double n_turns, uint32_t n_dims, double base, uint32_t context) {
    return n_dims * log(context / (2 * M_PI * n_turns)) / (2 * log(base));
}

static bool add_yarn(const struct model *model, uint32_t n_dims, double base, uint32_t context,
                     struct scaling *scaling, struct error *err) {
    double fast_turns = 32, slow_turns = 1, magnitude = 0;
    bool is_rounded = !(model->architecture->traits & HAS_UNROUNDED_YARN);
    if (!model_get_number(model, "rope.scaling.yarn_beta_fast", 1e-3, 1e9, &fast_turns, err) ||
        !model_get_number(model, "rope.scaling.yarn_beta_slow", 1e-3, 1e9, &slow_turns, err) ||
        !model_get_number(model, "rope.scaling.yarn_attn_factor", 0, 1e3, &magnitude, err) ||
        !gguf_get_bool(model->file, model_key(model, "rope.scaling.yarn_truncate").text,
                       &is_rounded, err))
        return false;
    const double start = pair_with_turns(fast_turns, n_dims, base, context);
    const double end = pair_with_turns(slow_turns, n_dims, base, context);
    scaling->ramp_start = fmax(0, is_rounded ? floor(start) : start);
    scaling->ramp_end = fmin(n_dims - 1, is_rounded ? ceil(end) : end);
    /* One key holds two settings. Transformers' attention_factor replaces the usual magnitude, and
     * is at least 1. vLLM's attn_factor multiplies it, and serves to lessen it. */
    const double usual = 1 + 0.1 * log(scaling->factor);
    scaling->magnitude *= magnitude >= 1 ? magnitude : magnitude > 0 ? magnitude * usual : usual;
    return true;
}

static bool read_scaling(const struct model *model, uint32_t n_dims, double base, uint32_t context,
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
    if (!gguf_string_is(type, "longrope") && !(model->architecture->traits & HAS_STRETCHED_CONTEXT))
        scaling->reach = context * scaling->factor;
    if (gguf_string_is(type, "yarn"))
        return add_yarn(model, n_dims, base, context, scaling, err);
    return gguf_string_is(type, "none") || gguf_string_is(type, "linear") ||
           gguf_string_is(type, "longrope") ||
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
    const struct gguf_tensor *tensor = model_tensor(model->file, name, n_pairs, 1, 1, err);
    if (!tensor)
        return false;
    if (!tensor->data) /* only the file's header is being checked */
        return true;
    float stored[MAX_HEAD_SIZE / 2]; /* no format takes more room */
    if (!gguf_read_tensor(tensor, 0, tensor->bytes, stored, err))
        return false;
    tensor->format->decode(stored, n_pairs / tensor->format->block_size, divisors);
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

/* For short sequences and for long ones. */
static bool find_ropes(const struct model *model, uint32_t n_dims, double base,
                       const struct scaling *scaling, struct rope ropes[2], struct error *err) {
    ropes[0] = ropes[1] = (struct rope){.pairing = model->architecture->pairing,
                                        .head_size = model_first_attention(model)->head_size,
                                        .n_pairs = n_dims / 2};
    return find_frequencies(model, base, scaling, SHORT_FACTORS, &ropes[0], err) &&
           find_frequencies(model, base, scaling, LONG_FACTORS, &ropes[1], err);
}

static bool read_window_ropes(struct model *model, uint32_t n_dims, double base, uint32_t context,
                              struct error *err) {
    const double own_base = model->architecture->window_rope_base;
    struct scaling scaling = {.factor = 1, .magnitude = 1};
    base = own_base ? own_base : base;
    return model_get_number(model, "rope.freq_base_swa", 1.001, 1e15, &base, err) &&
           (own_base || read_scaling(model, n_dims, base, context, &scaling, err)) &&
           find_ropes(model, n_dims, base, &scaling, model->window_ropes, err);
}

bool model_read_rope(struct model *model, struct error *err) {
    struct model_info *info = &model->info;
    info->longest_sequence = info->trained_context;
    info->longest_short_sequence = UINT32_MAX;
    if (!model_first_attention(model))
        return true;
    for (struct layer_spec *layer = model->layers; layer < model->layers + info->n_layers; layer++)
        layer->attention.ropes = layer->attention.window ? model->window_ropes : model->ropes;
    uint32_t n_dims = model_first_attention(model)->head_size, context = info->trained_context;
    double base = 10000;
    struct scaling scaling;
    if (!model_get_count(model, "rope.dimension_count", n_dims, &n_dims, err) ||
        !model_get_number(model, "rope.freq_base", 1.001, 1e15, &base, err) ||
        !model_get_count(model, ORIGINAL_CONTEXT, INT32_MAX, &context, err))
        return false;
    if (n_dims % 2 != 0)
        return fail(err, "%s is %u, which is odd", model_key(model, "rope.dimension_count").text,
                    n_dims);
    if (!read_scaling(model, n_dims, base, context, &scaling, err) ||
        !find_ropes(model, n_dims, base, &scaling, model->ropes, err) ||
        !read_window_ropes(model, n_dims, base, context, err))
        return false;
    const bool has_long_factors = memcmp(model->ropes[0].frequencies, model->ropes[1].frequencies,
                                         n_dims / 2 * sizeof(float)) != 0;
    info->longest_short_sequence = has_long_factors ? context : UINT32_MAX;
    info->longest_sequence = (uint32_t)fmin(fmax(info->trained_context, scaling.reach), INT32_MAX);
    return true;
}
