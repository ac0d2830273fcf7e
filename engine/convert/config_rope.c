/* RoPE settings, in the spellings of transformers 4 (rope_scaling) and 5 (rope_parameters). */
#include <float.h>
#include <math.h>
#include <string.h>

#include "engine/convert/config.h"
#include "engine/convert/folder.h"
#include "engine/gguf/gguf.h"
#include "kernels/numbers.h"

static bool read_linear(struct config *config, const json_t *scaling, struct error *err) {
    config->rope.scaling = "linear";
    return config_get_number(scaling, "factor", &config->rope.factor, err);
}

static bool read_original_context(const struct config *config, const json_t *scaling, size_t *out,
                                  struct error *err) {
    static const char key[] = "original_max_position_embeddings";
    *out = config->context;
    return config_get_size(scaling, key, out, err) && config_get_size(config->json, key, out, err);
}

static double yarn_magnitude(double factor, double weight) {
    return factor > 1 ? 1 + 0.1 * weight * log(factor) : 1;
}

static bool read_yarn(struct config *config, const json_t *scaling, struct error *err) {
    struct rope_settings *rope = &config->rope;
    rope->scaling = "yarn";
    rope->beta_fast = 32;
    rope->beta_slow = 1;
    rope->is_yarn_truncated = !json_is_false(json_object_get(scaling, "truncate"));
    if (!config_get_number(scaling, "factor", &rope->factor, err) ||
        !read_original_context(config, scaling, &rope->original_context, err) ||
        !config_get_number(scaling, "beta_fast", &rope->beta_fast, err) ||
        !config_get_number(scaling, "beta_slow", &rope->beta_slow, err))
        return false;

    /* A GGUF reader applies the usual magnitude by itself, so the file holds only the rest. Unlike
     * Transformers, it does so for a factor below 1 too. */
    const double usual = rope->factor > 0 ? 1 + 0.1 * log(rope->factor) : 1;
    const double weight = json_number_value(json_object_get(scaling, "mscale"));
    const double all_weight = json_number_value(json_object_get(scaling, "mscale_all_dim"));
    double wanted = rope->factor > 1 ? usual : 1;
    if (weight > 0 && all_weight > 0)
        wanted = yarn_magnitude(rope->factor, weight) / yarn_magnitude(rope->factor, all_weight);
    if (!config_get_number(scaling, "attention_factor", &wanted, err))
        return false;
    rope->magnitude = wanted;
    rope->all_dim_weight = all_weight;
    rope->attention_factor = wanted == usual ? 0 : wanted / usual;
    return true;
}

/* Pairs that turn often within the original context keep their speed, those that hardly turn are
 * slowed by the whole factor, and those between are blended. */
static bool read_llama3(struct config *config, const json_t *scaling, struct error *err) {
    struct rope_settings *rope = &config->rope;
    double factor = 0, low = 1, high = 4;
    size_t context;
    if (!config_get_number(scaling, "factor", &factor, err) ||
        !config_get_number(scaling, "low_freq_factor", &low, err) ||
        !config_get_number(scaling, "high_freq_factor", &high, err) ||
        !read_original_context(config, scaling, &context, err))
        return false;
    rope->divisors[0].name = "rope_freqs.weight";
    for (size_t pair = 0; pair < rope->n_pairs; pair++) {
        const double speed = pow(rope->base, -(double)pair / (double)rope->n_pairs);
        const double turns = (double)context * speed / (2 * M_PI);
        const double kept = turns >= high ? 1 : turns <= low ? 0 : (turns - low) / (high - low);
        rope->divisors[0].values[pair] = (float)(1 / (kept + (1 - kept) / factor));
    }
    return true;
}

static bool read_divisors(const json_t *scaling, const char *key, size_t n_pairs, float *values,
                          struct error *err) {
    const json_t *list = json_object_get(scaling, key);
    bool ok = json_array_size(list) == n_pairs;
    for (size_t pair = 0; ok && pair < n_pairs; pair++) {
        const double value = json_number_value(json_array_get(list, pair));
        ok = value >= FLT_MIN && value <= FLT_MAX;
        values[pair] = ok ? (float)value : 0;
    }
    return ok || fail(err, "%s should be a list of %zu positive numbers", key, n_pairs);
}

static bool read_longrope(struct config *config, const json_t *scaling, struct error *err) {
    struct rope_settings *rope = &config->rope;
    rope->divisors[0].name = "rope_factors_long.weight";
    rope->divisors[1].name = "rope_factors_short.weight";
    if (!read_divisors(scaling, "long_factor", rope->n_pairs, rope->divisors[0].values, err) ||
        !read_divisors(scaling, "short_factor", rope->n_pairs, rope->divisors[1].values, err) ||
        !read_original_context(config, scaling, &rope->original_context, err))
        return false;
    const double context = (double)rope->original_context;
    double stretch = (double)config->context / context;
    if (!config_get_number(scaling, "factor", &stretch, err))
        return false;
    rope->attention_factor = stretch > 1 && context > 1 ? sqrt(1 + log(stretch) / log(context)) : 1;
    return config_get_number(scaling, "attention_factor", &rope->attention_factor, err);
}

/* The first row that suits the family counts. */
static const struct kind {
    const char *name;
    bool (*read)(struct config *config, const json_t *scaling, struct error *err);
    unsigned needed_options;
} kinds[] = {
    {"", NULL, 0},
    {"default", NULL, 0},
    {"dynamic", NULL, 0}, /* it changes nothing within the trained context */
    {"longrope", read_longrope, ROPE_TAKES_LONGROPE},
    {"su", read_longrope, ROPE_TAKES_LONGROPE}, /* these two are its early names */
    {"yarn", read_longrope, ROPE_TAKES_LONGROPE},
    {"linear", read_linear, 0},
    {"yarn", read_yarn, 0},
    {"llama3", read_llama3, ROPE_TAKES_LLAMA3},
};

static const char *kind_name(const json_t *scaling) {
    return folder_text(scaling, folder_member(scaling, "rope_type") ? "rope_type" : "type");
}

bool config_read_rope_scaling(struct config *config, const json_t *scaling, unsigned options,
                              struct error *err) {
    const char *name = kind_name(scaling);
    if (!*name && folder_member(scaling, "factor"))
        return fail(err, "the RoPE scaling has a factor but no rope_type");
    for (const struct kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++)
        if (strcmp(name, kind->name) == 0 && !(kind->needed_options & ~options))
            return !kind->read || kind->read(config, scaling, err) ||
                   fail_within(err, "%s scaling", name);
    return fail(err,
                "the RoPE scaling \"%s\" is not supported for %s; linear and yarn are, as are "
                "llama3 for llama and longrope for phi3",
                gguf_quote_text(name).text, config->family->architecture);
}

static bool count_pairs(struct config *config, double rotated_share, unsigned options,
                        struct error *err) {
    if (rotated_share != 1 && !(options & ROPE_MAY_BE_PARTIAL))
        return fail(err, "a partial_rotary_factor other than 1 is supported only for phi3, the "
                         "Qwen hybrids, glm4_moe and minimax_m2");
    const double n_rotated = floor((double)config->head_size * rotated_share);
    if (rotated_share > 1 || n_rotated == 0 || fmod(n_rotated, 2) != 0)
        return fail(err, "partial_rotary_factor should leave an even number of each head's values");
    config->rope.n_pairs = (size_t)n_rotated / 2;
    return true;
}

static bool read_window_base(struct config *config, const json_t *parameters, struct error *err) {
    double *base = &config->rope.window_base;
    if (*kind_name(parameters) && strcmp(kind_name(parameters), "default") != 0)
        return fail(err, "GGUF cannot scale the RoPE of sliding_attention layers");
    return config_get_number(config->json, "rope_local_base_freq", base, err) &&
           config_get_number(parameters, "rope_theta", base, err);
}

static bool read_common(struct config *config, const json_t *object, double *rotated_share,
                        struct error *err) {
    return config_get_number(object, "rope_theta", &config->rope.base, err) &&
           config_get_number(object, "partial_rotary_factor", rotated_share, err);
}

static bool read_sections(struct config *config, const json_t *parameters, struct error *err) {
    static const size_t usual[] = {11, 11, 10};
    const json_t *list = folder_member(parameters, "mrope_section");
    config->rope.has_sections = true;
    for (size_t i = 0; i < COUNT_OF(usual); i++) {
        size_t n_pairs = usual[i];
        if (list && !folder_index(json_array_get(list, i), CONFIG_MAX_HEAD_SIZE, &n_pairs))
            return fail(err, "mrope_section should be a list of three counts of pairs");
        config->rope.sections[i] = (int32_t)n_pairs;
    }
    return true;
}

json_t *config_rope_scaling(const struct config *config) {
    json_t *scaling = folder_member(config->json, "rope_scaling");
    return scaling ? scaling : folder_member(config->json, "rope_parameters");
}

bool config_read_rope(struct config *config, unsigned options, struct error *err) {
    const json_t *parameters = folder_member(config->json, "rope_parameters");
    const json_t *windowed = folder_member(parameters, "sliding_attention");
    const json_t *full = folder_member(parameters, "full_attention");
    if (options & ROPE_DIFFERS_IN_WINDOWS) {
        if (!read_window_base(config, windowed, err))
            return false;
    } else if (windowed || full) {
        return fail(err, "rope_parameters for each kind of layer are supported only for Gemma");
    }
    parameters = full ? full : parameters;
    const json_t *scaling = folder_member(config->json, "rope_scaling");
    double rotated_share = 1;
    /* A base of null, or of NaN, is a mistake unless the parameters give one. */
    config->rope.base = json_is_null(json_object_get(config->json, "rope_theta")) ? -1 : 10000;
    return read_common(config, config->json, &rotated_share, err) &&
           read_common(config, parameters, &rotated_share, err) &&
           read_common(config, scaling, &rotated_share, err) &&
           (config->rope.base > 0 || fail(err, "rope_theta should be a positive number")) &&
           count_pairs(config, rotated_share, options, err) &&
           (!(options & ROPE_HAS_SECTIONS) ||
            read_sections(config, scaling ? scaling : parameters, err)) &&
           config_read_rope_scaling(config, scaling ? scaling : parameters, options, err);
}
