/* A model's rotary frequencies. Only the master works them out, so every node has the same bits. */
#include <math.h>
#include <string.h>

#include "engine/model/spec.h"

#define FACTORS "rope_freqs.weight"
#define SHORT_FACTORS "rope_factors_short.weight"
#define LONG_FACTORS "rope_factors_long.weight"
#define DIMENSIONS "rope.dimension_count"
#define GIVEN_MAGNITUDE "rope.scaling.yarn_attn_factor"
#define ORIGINAL_CONTEXT "rope.scaling.original_context_length"

/* Pairs up to `ramp_start` keep their frequency, those from `ramp_end` on are slowed by `factor`,
 * and those between are a blend. */
struct scaling {
    double factor, ramp_start, ramp_end, magnitude;
    double reach; /* the tokens that it stretches the context to */
    bool is_yarn;
    bool is_plain; /* no tensor divides its frequencies either */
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
        !model_get_number(model, GIVEN_MAGNITUDE, 0, 1e3, &magnitude, err) ||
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
    scaling->is_yarn = gguf_string_is(type, "yarn");
    if (scaling->is_yarn)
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
    if (!model_is_rope_tensor(model, name) || !gguf_find_tensor(model->file, name))
        return true;
    const struct gguf_tensor *tensor = model_tensor(model->file, name, n_pairs, 1, 1, err);
    if (!tensor)
        return false;
    if (!tensor->data) /* only the file's header is being checked */
        return true;
    if (!model_read_row(tensor, 0, divisors, err))
        return false;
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
    for (uint32_t i = 0; i < rope->n_pairs; i++)
        divisors[i] = 1;
    if (!scaling->is_plain && !read_divisors(model, factors, rope->n_pairs, divisors, err))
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

/* For short sequences and for long ones. The first has its shape already. */
static bool find_ropes(const struct model *model, double base, const struct scaling *scaling,
                       struct rope ropes[2], struct error *err) {
    ropes[1] = ropes[0];
    return find_frequencies(model, base, scaling, SHORT_FACTORS, &ropes[0], err) &&
           find_frequencies(model, base, scaling, LONG_FACTORS, &ropes[1], err);
}

bool model_remake_ropes(const struct model *model, double base, bool is_scaled,
                        struct rope ropes[2], struct error *err) {
    struct scaling scaling = {.factor = 1, .magnitude = 1, .is_plain = true};
    return (!is_scaled || read_scaling(model, 2 * ropes->n_pairs, base, model->original_context,
                                       &scaling, err)) &&
           find_ropes(model, base, &scaling, ropes, err);
}

void model_set_yarn_magnitude(struct model *model, double wanted) {
    double given = 0; /* it replaces this one too, as in add_yarn */
    if (model_get_number(model, GIVEN_MAGNITUDE, 0, 1e3, &given, &(struct error){""}) && given >= 1)
        return;
    const double change = wanted / (1 + 0.1 * log(model->yarn_factor));
    for (size_t i = 0; i < 2; i++) {
        model->ropes[i].magnitude = (float)(model->ropes[i].magnitude * change);
        if (!model->architecture->window_rope_base)
            model->window_ropes[i].magnitude = model->ropes[i].magnitude;
    }
}

/* That of the first layer with a window, or of the first without; or else of any. */
static uint32_t head_size_of(const struct model *model, bool is_windowed) {
    for (uint32_t i = 0; i < model->info.n_layers; i++) {
        const struct attention_spec *spec = &model->layers[i].attention;
        if (spec->n_heads && (spec->window > 0) == is_windowed)
            return spec->head_size;
    }
    return model_first_attention(model)->head_size;
}

static bool read_shape(const struct model *model, bool is_windowed, struct rope *rope,
                       struct error *err) {
    const char *key =
        is_windowed && model_has_key(model, DIMENSIONS "_swa") ? DIMENSIONS "_swa" : DIMENSIONS;
    const uint32_t head_size = head_size_of(model, is_windowed);
    uint32_t n_dims = head_size;
    if (!model_get_count(model, key, head_size, &n_dims, err))
        return false;
    *rope = (struct rope){
        .pairing = model->architecture->pairing, .head_size = head_size, .n_pairs = n_dims / 2};
    return n_dims % 2 == 0 ||
           fail(err, "%s is %u, which is odd", model_key(model, key).text, n_dims);
}

static bool read_window_ropes(struct model *model, double base, struct error *err) {
    const double own_base = model->architecture->window_rope_base;
    base = own_base ? own_base : base;
    return model_get_number(model, "rope.freq_base_swa", 1.001, 1e15, &base, err) &&
           read_shape(model, true, model->window_ropes, err) &&
           model_remake_ropes(model, base, !own_base, model->window_ropes, err);
}

bool model_read_rope(struct model *model, struct error *err) {
    struct model_info *info = &model->info;
    info->longest_sequence = model->original_context = info->trained_context;
    info->longest_short_sequence = UINT32_MAX;
    model->yarn_factor = 1;
    if (model_has_trait(model, HAS_NO_ROPE))
        return model_get_size(model, DIMENSIONS, 0, &(uint32_t){0}, err);
    if (!model_first_attention(model))
        return true;
    for (struct layer_spec *layer = model->layers; layer < model->layers + info->n_layers; layer++)
        layer->attention.ropes = layer->attention.window ? model->window_ropes : model->ropes;
    double base = 10000;
    struct scaling scaling;
    if (!read_shape(model, false, model->ropes, err) ||
        !model_get_number(model, "rope.freq_base", 1.001, 1e15, &base, err) ||
        !model_get_count(model, ORIGINAL_CONTEXT, INT32_MAX, &model->original_context, err) ||
        !read_scaling(model, 2 * model->ropes->n_pairs, base, model->original_context, &scaling,
                      err) ||
        !find_ropes(model, base, &scaling, model->ropes, err) ||
        !read_window_ropes(model, base, err))
        return false;
    const bool has_long_factors = memcmp(model->ropes[0].frequencies, model->ropes[1].frequencies,
                                         model->ropes->n_pairs * sizeof(float)) != 0;
    info->longest_short_sequence = has_long_factors ? model->original_context : UINT32_MAX;
    info->longest_sequence = (uint32_t)fmin(fmax(info->trained_context, scaling.reach), INT32_MAX);
    model->yarn_factor = scaling.is_yarn ? scaling.factor : 1;
    return true;
}
