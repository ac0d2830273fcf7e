/* What the files of this folder share. */
#pragma once

#include "engine/arch/blueprint.h"
#include "kernels/activation.h"

enum { MAX_LAYERS = 512 };

struct builder;

enum trait {
    HAS_HEAD_NORMS = 1 << 0,   /* queries and keys are normalised, head by head */
    HAS_ROPE_FACTORS = 1 << 1, /* a tensor may divide the frequencies */
    HAS_LAYER_BIASES = 1 << 2, /* attn_output and the FFN may have biases */
    HAS_OUTPUT_BIAS = 1 << 3,
    HAS_SINKS = 1 << 4,
    HAS_FUSED_GATE = 1 << 5, /* the gate is the first half of ffn_up */
    HAS_DENSE_FFN = 1 << 6,  /* with both of these, the file's expert_count decides */
    HAS_EXPERTS = 1 << 7,
};

struct architecture {
    const char *name;
    enum rope_pairing pairing;
    enum activation_id activation;
    unsigned traits;
    const char *unused_tensors; /* optional: a pattern for those that a file may hold in vain */
    /* Optional: reads its own settings, after the common ones. */
    bool (*adjust)(struct model *model, struct error *err);
    /* Takes the residual stream, and returns the next. */
    uint32_t (*layer)(struct builder *builder, uint32_t x);
};

struct layer_sizes {
    uint32_t n_heads, n_kv_heads, ffn_width;
};

struct model {
    const struct gguf *file;
    const struct architecture *architecture;
    struct model_info info;
    const struct gguf_tensor *embedding;
    float embedding_scale, score_scale, norm_epsilon;
    float logit_cap;        /* or 0 */
    uint32_t window_period; /* the last of each so many layers has no window; 0: all have one */
    struct rope rope, window_rope;
    struct rope long_rope; /* in place of the first, for a context longer than `short_context` */
    uint32_t short_context;
    struct layer_sizes layers[MAX_LAYERS];
};

const struct architecture *architecture_find(struct gguf_string name, struct error *err);

/* settings.c. `key` follows the architecture's name and a dot. An absent key leaves `out` as it is,
 * and is an error if that is out of range. */
MUST_CHECK bool model_get_count(const struct model *model, const char *key, uint32_t most,
                                uint32_t *out, struct error *err);
MUST_CHECK bool model_get_number(const struct model *model, const char *key, double least,
                                 double most, double *out, struct error *err);
struct model_key {
    char text[96];
};
struct model_key model_key(const struct model *model, const char *key);
MUST_CHECK bool model_read_settings(struct model *model, struct error *err);

/* The two are the defaults. */
MUST_CHECK bool model_read_window(struct model *model, uint32_t window, uint32_t period,
                                  struct error *err);

/* rope.c. The second gives windowed layers a base of their own: the file's, or else `base`. */
MUST_CHECK bool model_read_rope(struct model *model, struct error *err);
MUST_CHECK bool model_read_window_rope(struct model *model, double base, struct error *err);
bool model_is_rope_tensor(const struct model *model, const char *name);

/* model.c. A tensor of exactly that shape, in a format that has kernels. */
const struct gguf_tensor *model_tensor(const struct model *model, const char *name, uint32_t n_cols,
                                       uint32_t n_rows, uint32_t n_stacked, struct error *err);
