/* RoPE settings, in the spellings of transformers 4 (rope_scaling) and 5 (rope_parameters). */
#include <math.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/convert/config.h"
#include "engine/convert/folder.h"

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
    double beta_fast = 32, beta_slow = 1;
    if (!config_get_number(scaling, "factor", &rope->factor, err) ||
        !read_original_context(config, scaling, &rope->original_context, err) ||
        !config_get_number(scaling, "beta_fast", &beta_fast, err) ||
        !config_get_number(scaling, "beta_slow", &beta_slow, err))
        return false;
    if (beta_fast != 32 || beta_slow != 1 || json_is_false(json_object_get(scaling, "truncate")))
        return fail(err, "YaRN is supported only with beta_fast 32, beta_slow 1 and truncate true");

    /* A GGUF reader applies the usual magnitude by itself, so the file holds only the rest. */
    const double usual = yarn_magnitude(rope->factor, 1);
    const double weight = json_number_value(json_object_get(scaling, "mscale"));
    const double all_weight = json_number_value(json_object_get(scaling, "mscale_all_dim"));
    double wanted = usual;
    if (weight > 0 && all_weight > 0)
        wanted = yarn_magnitude(rope->factor, weight) / yarn_magnitude(rope->factor, all_weight);
    if (!config_get_number(scaling, "attention_factor", &wanted, err))
        return false;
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
    rope->n_divisors = config->head_size / 2;
    for (size_t pair = 0; pair < rope->n_divisors; pair++) {
        const double speed = pow(rope->base, -(double)pair / (double)rope->n_divisors);
        const double turns = (double)context * speed / (2 * M_PI);
        const double kept = turns >= high ? 1 : turns <= low ? 0 : (turns - low) / (high - low);
        rope->divisors[pair] = (float)(1 / (kept + (1 - kept) / factor));
    }
    return true;
}

static const struct {
    const char *name;
    bool (*read)(struct config *config, const json_t *scaling, struct error *err);
} kinds[] = {
    {"", NULL},
    {"default", NULL},
    {"dynamic", NULL}, /* it changes nothing within the trained context */
    {"linear", read_linear},
    {"yarn", read_yarn},
    {"llama3", read_llama3},
};

static bool read_common(struct config *config, const json_t *object, struct error *err) {
    double share = 1;
    return config_get_number(object, "rope_theta", &config->rope.base, err) &&
           config_get_number(object, "partial_rotary_factor", &share, err) &&
           (share == 1 || fail(err, "a partial_rotary_factor other than 1 is not supported"));
}

bool config_read_rope(struct config *config, struct error *err) {
    const json_t *parameters = folder_member(config->json, "rope_parameters");
    const json_t *scaling = folder_member(config->json, "rope_scaling");
    if (!scaling)
        scaling = parameters;
    config->rope.base = 10000;
    if (!read_common(config, config->json, err) || !read_common(config, parameters, err) ||
        !read_common(config, scaling, err))
        return false;
    const char *name =
        folder_text(scaling, folder_member(scaling, "rope_type") ? "rope_type" : "type");
    if (!*name && folder_member(scaling, "factor"))
        return fail(err, "the RoPE scaling has a factor but no rope_type");
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (strcmp(name, kinds[i].name) == 0)
            return !kinds[i].read || kinds[i].read(config, scaling, err) ||
                   fail_within(err, "%s scaling", name);
    return fail(err, "the RoPE scaling \"%s\" is not supported; linear, yarn and llama3 are",
                gguf_quote_text(name).text);
}
