/* A model's config.json and its pooling, checked, in GGUF's terms. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/convert/family.h"
#include "engine/convert/folder.h"
#include "engine/convert/safetensors.h"
#include "engine/model/pooling.h"

enum { CONFIG_MAX_HEAD_SIZE = 1024, CONFIG_MAX_LAYERS = 1024, CONFIG_MAX_SIZE = 1 << 30 };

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
    double magnitude, all_dim_weight; /* YaRN's factor of cosines and sines, and mscale_all_dim */
    size_t original_context;
    bool is_yarn_truncated;
    struct rope_divisors divisors[2];
    bool has_sections;
    int32_t sections[4]; /* the pairs that turn with an image's time, height and width, and 0 */
};

struct delta_settings {
    size_t n_key_heads, n_value_heads, key_size, value_size, n_taps;
    size_t period; /* of each run of this many layers, the last attends; 0 if all do */
};

/* A size that the family does not have is 0. */
struct config {
    json_t *json; /* the text model's settings, with the family's defaults */
    struct folder folder;
    const char *name; /* the model's, if the user gave one */
    const struct family *family;
    void *own; /* the family's own settings, which start as zeros */
    bool is_multimodal, is_reranker;
    size_t n_layers, width, n_vocab, context;
    size_t n_heads, n_kv_heads, head_size;
    size_t ffn, n_experts, n_used_experts, expert_ffn, shared_ffn;
    size_t window, window_period;  /* 0 for none */
    struct buffer windowed_layers; /* of bool, for each layer, where there is no period */
    double norm_epsilon, logit_cap;
    struct rope_settings rope;
    struct delta_settings delta;
    struct tile_size fp8_tile;
    enum pooling pooling;
};

/* It borrows the folder and the name, which may be NULL. Free the config even if this fails. */
MUST_CHECK bool config_read(struct config *config, struct folder folder, const char *name,
                            struct error *err);
void config_free(struct config *config);

/* A positive number. An absent one leaves `out` as it is, which is an error if that is 0. */
MUST_CHECK bool config_get_number(const json_t *object, const char *key, double *out,
                                  struct error *err);
MUST_CHECK bool config_get_size(const json_t *object, const char *key, size_t *out,
                                struct error *err);

/* These may be 0 or false. An absent one leaves `out` as it is. */
MUST_CHECK bool config_get_count(const json_t *object, const char *key, size_t *out,
                                 struct error *err);
MUST_CHECK bool config_get_flag(const json_t *object, const char *key, bool *out,
                                struct error *err);

/* Of a list with one of these names for each layer, their indices. The names end with NULL. An
 * absent list leaves `out` as it is. */
MUST_CHECK bool config_get_kinds(const struct config *config, const char *key,
                                 const char *const *names, uint8_t *out, struct error *err);

/* What follows are the settings that many families have, for their `read` to call. */

MUST_CHECK bool config_read_ffn(struct config *config, struct error *err);
MUST_CHECK bool config_read_heads(struct config *config, struct error *err);

/* llama.cpp loads some architectures only if their heads together are as wide as the model. */
MUST_CHECK bool config_check_heads_fill_width(const struct config *config, struct error *err);

/* Unless the model has an `ffn` by now, the experts' width is that too. */
MUST_CHECK bool config_read_experts(struct config *config, const char *width_key,
                                    struct error *err);

enum rope_option {
    ROPE_TAKES_LLAMA3 = 1 << 0, /* as rope_freqs */
    ROPE_TAKES_LONGROPE = 1 << 1,
    ROPE_MAY_BE_PARTIAL = 1 << 2,     /* it may leave out the end of each head */
    ROPE_HAS_SECTIONS = 1 << 3,       /* they are for images, but llama.cpp demands them */
    ROPE_DIFFERS_IN_WINDOWS = 1 << 4, /* they have a base of their own, and no scaling */
};

/* The first needs the head size. The second reads only the scaling, from the third's object. */
MUST_CHECK bool config_read_rope(struct config *config, unsigned options, struct error *err);
MUST_CHECK bool config_read_rope_scaling(struct config *config, const json_t *scaling,
                                         unsigned options, struct error *err);
json_t *config_rope_scaling(const struct config *config); /* or NULL */

/* A window that the settings may ask for, and that llama.cpp ignores. Without layer_types, the
 * key, if there is one, counts the first layers, which have none. */
MUST_CHECK bool config_read_optional_window(struct config *config, const char *n_full_key,
                                            struct error *err);

/* A window in all layers but the last of each `period`, unless layer_types has another period. */
MUST_CHECK bool config_read_periodic_window(struct config *config, size_t period,
                                            struct error *err);

/* layer_types must repeat as some layers of this kind and one of full_attention. If it lists only
 * this kind, `period` is kept unless it is too short for that. */
MUST_CHECK bool config_find_period(const struct config *config, const char *kind, size_t *period,
                                   struct error *err);

/* config_read calls this one itself. */
MUST_CHECK bool config_read_pooling(struct config *config, struct folder folder, struct error *err);
