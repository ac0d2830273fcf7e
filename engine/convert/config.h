/* A model's config.json and its pooling, checked, in GGUF's terms. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/convert/family.h"
#include "engine/convert/folder.h"
#include "engine/model/pooling.h"

enum { CONFIG_MAX_HEAD_SIZE = 1024, CONFIG_MAX_SIZE = 1 << 30 };

/* A tensor that slows each of RoPE's pairs. */
struct rope_divisors {
    const char *name; /* NULL if there is none */
    float values[CONFIG_MAX_HEAD_SIZE / 2];
};

struct rope_settings {
    size_t n_pairs;
    double base;
    const char *scaling;                          /* GGUF's name for it, or NULL */
    double factor, attention_factor, window_base; /* these are 0 if not to be written */
    double beta_fast, beta_slow;
    size_t original_context;
    bool is_yarn_truncated;
    struct rope_divisors divisors[2];
    int32_t sections[4]; /* the pairs that turn with an image's time, height and width, and 0 */
};

struct delta_settings {
    size_t n_key_heads, n_value_heads, key_size, value_size, n_taps;
    size_t period; /* of each run of this many layers, the last attends; 0 if all do */
};

struct config {
    json_t *json; /* the text model's settings, with the family's defaults */
    const struct family *family;
    bool is_multimodal;
    size_t n_layers, n_kv_heads, n_used_experts, context;
    size_t window, window_period;  /* 0 for none */
    struct buffer windowed_layers; /* of bool, for each layer, where there is no period */
    size_t extents[EXTENT_COUNT];
    double norm_epsilon, logit_cap;
    double score_gain; /* the model's scale of attention scores, over the one that GGUF implies */
    struct rope_settings rope;
    struct delta_settings delta;
    enum pooling pooling;
};

/* Free the config even if this fails. */
MUST_CHECK bool config_read(struct config *config, struct folder folder, struct error *err);
void config_free(struct config *config);

static inline bool config_has_trait(const struct config *config, enum family_trait trait) {
    return config->family->traits & trait;
}

/* A positive number. An absent one leaves `out` as it is, which is an error if that is 0. */
MUST_CHECK bool config_get_number(const json_t *object, const char *key, double *out,
                                  struct error *err);
MUST_CHECK bool config_get_size(const json_t *object, const char *key, size_t *out,
                                struct error *err);

/* layer_types must repeat as some layers of this kind and one of full_attention. If it lists only
 * this kind, `period` is kept unless it is too short for that. */
MUST_CHECK bool config_find_period(const struct config *config, const char *kind, size_t *period,
                                   struct error *err);

/* The parts of config_read that have files of their own. They need the sizes. */
MUST_CHECK bool config_read_rope(struct config *config, struct error *err);
MUST_CHECK bool config_read_window(struct config *config, struct error *err);
MUST_CHECK bool config_read_delta_nets(struct config *config, struct error *err);
MUST_CHECK bool config_read_pooling(struct config *config, struct folder folder, struct error *err);
