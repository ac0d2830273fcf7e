/* A key that changes a model's arithmetic is either obeyed or refused. This file refuses: it lists
 * the keys that the other files read, and says at which values the rest of GGUF's change nothing.
 * Any other key in a namespace of arithmetic is refused, so that a later addition to GGUF cannot
 * pass unnoticed. Keys that only size some tensors need no row, since those tensors are refused. */
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "engine/model/spec.h"
#include "kernels/numbers.h"

struct rule {
    const char *pattern; /* for what follows the architecture's name and a dot */
    size_t n_neutral;    /* or 0, if any value will do */
    double neutral[3];
};

#define ANY(key) \
    { .pattern = (key) }
#define ONLY(key, ...)                              \
    {                                               \
        key, COUNT_OF(((double[]){__VA_ARGS__})), { \
            __VA_ARGS__                             \
        }                                           \
    }

/* The first row that matches counts. */
static const struct rule rules[] = {
    /* Obeyed. */
    ANY("attention.head_count"),
    ANY("attention.head_count_kv"),
    ANY("attention.key_length"),
    ANY("attention.value_length"),
    ANY("attention.layer_norm_epsilon"), /* by encoders; the others read the next */
    ANY("attention.layer_norm_rms_epsilon"),
    ANY("attention.scale"),
    ANY("attention.sliding_window"),
    ANY("attention.sliding_window_pattern"),
    ANY("expert_count"),
    ANY("expert_used_count"),
    ANY("expert_feed_forward_length"),
    ANY("expert_shared_feed_forward_length"),
    ANY("final_logit_softcapping"),
    ANY("nextn_predict_layers"),
    ANY("rope.dimension_count"),
    ANY("rope.freq_base"),
    ANY("rope.freq_base_swa"),
    ANY("rope.scale_linear"),
    ANY("rope.scaling.type"),
    ANY("rope.scaling.factor"),
    ANY("rope.scaling.attn_factor"),
    ANY("rope.scaling.original_context_length"),
    ANY("rope.scaling.yarn_attn_factor"),
    ANY("rope.scaling.yarn_beta_fast"),
    ANY("rope.scaling.yarn_beta_slow"),
    ANY("rope.scaling.yarn_truncate"),

    /* Without effect on these architectures, or on text. */
    ANY("rope.dimension_sections"),
    ANY("rope.mrope_*"),
    ANY("rope.scaling.finetuned"),
    ANY("vision.*"),
    ANY("audio.*"),

    /* Neither. Where a scale may be 0, that stands for none. */
    ONLY("attention.causal", 1),
    ONLY("attention.indexer.kpool_select_tail", 1),
    ONLY("attention.output_scale", 1, 0),
    ONLY("attention.*", 0),
    ONLY("expert_gating_func", 1, 0, 3), /* a softmax over all experts or over the chosen ones */
    ONLY("expert_weights_norm", 1),
    ONLY("expert_group_count", 1, 0),
    ONLY("expert_group_used_count", 1, 0),
    ONLY("expert_*_scale", 1, 0),
    ONLY("expert_*", 0),
    ONLY("rope.scaling.yarn_ext_factor", 1, -1),
    ONLY("rope.*", 0),
    ONLY("*_softcapping", 0),
    ONLY("activation_sparsity_scale", 0),
    ONLY("*_scale", 1, 0),
    ONLY("swiglu_clamp_*", 0),
    ONLY("use_parallel_residual", 0),
    ONLY("ssm.v_head_reordered", 1),
    ONLY("hyper_connection.*", 0),
    ONLY("ple.*", 0),
    ONLY("engram.*", 0),
    ONLY("kda.*", 0),
    ONLY("linear_attention.*", 0),
    ONLY("swiglu_limit", 0),
    ONLY("swin_norm", 0),
    ONLY("rescale_every_n_layers", 0),
    ONLY("leading_dense_block_count", 0),
    ONLY("full_attention_interval", 0, 1),
    ONLY("interleave_moe_layer_step", 0, 1),
    ONLY("moe_every_n_layers", 0, 1),
};

static bool is_neutral(const struct rule *rule, const struct gguf_value *value) {
    for (size_t i = 0; i < value->count; i++) {
        double number;
        size_t n = 0;
        if (!gguf_float_at(value, i, &number, &(struct error){""}))
            return false;
        while (n < rule->n_neutral && rule->neutral[n] != number)
            n++;
        if (n == rule->n_neutral)
            return false;
    }
    return true;
}

static bool check_activation(const struct model *model, struct error *err) {
    static const char *const names[][3] = {
        {"silu", "swish", "swiglu"}, {"gelu_pytorch_tanh", "gelu_new", "geglu"}, {"gelu"}};
    const char *const *own =
        names[model->info.is_encoder ? 2 : model->architecture->activation == ACTIVATION_GELU];
    const struct model_key key = model_key(model, "hidden_activation");
    struct gguf_string name = {0};
    if (!gguf_get_string(model->file, key.text, &name, err))
        return false;
    for (size_t i = 0; name.data && i < COUNT_OF(*names) && own[i]; i++)
        if (gguf_string_is(name, own[i]))
            return true;
    return !name.data ||
           fail(err, "%s is not supported: \"%s\" is not the activation of a %s model", key.text,
                gguf_quote(name).text, model->info.architecture);
}

/* The keys that a trait has read. */
static const struct {
    unsigned trait;
    const char *const *keys;
} keys_of_traits[] = {
    {HAS_DELTA_NETS, PATTERNS("full_attention_interval", "attention.recurrent_layers")},
    {HAS_BIASED_ROUTER,
     PATTERNS("expert_gating_func", "expert_group_count", "expert_group_used_count",
              "expert_weights_norm", "expert_weights_scale", "leading_dense_block_count")},
    {HAS_BIASED_ROUTER | HAS_SHARED_EXPERT, PATTERNS("expert_shared_count")},
    {HAS_LIMITS, PATTERNS("swiglu_clamp_exp", "swiglu_clamp_shexp", "swiglu_limit")},
};

static bool is_own_key(const struct model *model, const char *name) {
    for (size_t i = 0; i < COUNT_OF(keys_of_traits); i++)
        if (!(keys_of_traits[i].trait & ~model->architecture->traits) &&
            patterns_match(keys_of_traits[i].keys, name))
            return true;
    return patterns_match(model->architecture->keys, name);
}

static bool check_key(const struct model *model, const struct gguf_value *value, const char *name,
                      struct error *err) {
    const struct rule *rule = rules;
    while (rule < rules + COUNT_OF(rules) && fnmatch(rule->pattern, name, 0) != 0)
        rule++;
    const bool is_for_absent_experts = !model->info.n_experts && fnmatch("expert_*", name, 0) == 0;
    if (rule == rules + COUNT_OF(rules) || rule->n_neutral == 0 || is_for_absent_experts ||
        is_own_key(model, name) || is_neutral(rule, value))
        return true;
    return fail(err, "%s is not supported: it changes the arithmetic of a %s model unless it is %g",
                gguf_quote(value->key).text, model->info.architecture, rule->neutral[0]);
}

bool model_check_keys(const struct model *model, struct error *err) {
    const struct model_key prefix = model_key(model, "");
    const size_t n_prefix = strlen(prefix.text);
    size_t n_values;
    const struct gguf_value *values = gguf_values(model->file, &n_values);
    for (const struct gguf_value *value = values; value < values + n_values; value++) {
        if (value->key.size <= n_prefix || memcmp(value->key.data, prefix.text, n_prefix) != 0 ||
            gguf_is_amended(model->file, value->key))
            continue;
        char name[sizeof prefix.text];
        snprintf(name, sizeof name, "%.*s", (int)(value->key.size - n_prefix),
                 value->key.data + n_prefix);
        if (!check_key(model, value, name, err))
            return false;
    }
    return check_activation(model, err);
}
