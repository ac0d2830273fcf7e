/* What the files of this folder share. */
#pragma once

#include "engine/arch/blueprint.h"

enum { MAX_LAYERS = 512 };
#define ROPE_FACTORS_TENSOR "rope_freqs.weight"

struct builder;

enum trait {
    HAS_HEAD_NORMS = 1 << 0,   /* queries and keys are normalised, head by head */
    HAS_ROPE_FACTORS = 1 << 1, /* rope_freqs may divide the frequencies */
    HAS_LAYER_BIASES = 1 << 2, /* attn_output and the FFN may have biases */
    HAS_OUTPUT_BIAS = 1 << 3,
};

struct architecture {
    const char *name;
    enum rope_pairing pairing;
    unsigned traits;
    const char *unused_tensors; /* optional: a pattern for those that a file may hold in vain */
    /* Each takes a value and returns the next: the residual stream, the last hidden state, and
     * the logits. */
    uint32_t (*layer)(struct builder *builder, uint32_t x);
    uint32_t (*hidden)(struct builder *builder, uint32_t x);
    uint32_t (*output)(struct builder *builder, uint32_t x);
};

struct layer_sizes {
    uint32_t n_heads, n_kv_heads, ffn_width;
};

struct model {
    const struct gguf *file;
    const struct architecture *architecture;
    struct model_info info;
    const struct gguf_tensor *embedding;
    float norm_epsilon;
    struct rope rope;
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

MUST_CHECK bool model_read_rope(struct model *model, struct error *err); /* rope.c */

/* model.c. A tensor of exactly that shape, in a format that has kernels. */
const struct gguf_tensor *model_tensor(const struct model *model, const char *name, uint32_t n_cols,
                                       uint32_t n_rows, struct error *err);
