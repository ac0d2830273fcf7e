/* A model's settings, with a spec for each layer, as its architecture builds them into a graph. */
#pragma once

#include "engine/graph/segment.h"
#include "engine/model/model.h"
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
    HAS_UNROUNDED_YARN = 1 << 8, /* YaRN's blend may start and end between two pairs */
    /* Its publisher's settings name a window that they switch off, so it needs a pattern too. */
    HAS_DORMANT_WINDOW = 1 << 9,
    HAS_STRETCHED_CONTEXT = 1 << 10, /* its context_length counts its RoPE's scaling already */
    HAS_SHARED_EXPERT = 1 << 11,     /* a dense FFN beside the experts */
    HAS_DELTA_NETS = 1 << 12,        /* in place of attention, in most layers */
    HAS_NEXTN = 1 << 13, /* its `layer` also builds a nextn head, from a spec that attends */
    HAS_VISION_TENSORS =
        1 << 14, /* a file may also hold an image encoder, which text does without */
};

struct architecture {
    const char *name;
    enum rope_pairing pairing;
    enum activation_id activation;
    unsigned traits;
    const char *unused_tensors; /* optional: a pattern for those that a file may hold in vain */
    /* Where the file names none. Of each `window_period` layers the last has no window. */
    uint32_t window, window_period;
    double window_rope_base; /* optional: windowed layers have this one, and no scaling */
    void (*adjust)(struct model *model); /* optional: changes the settings, once they are read */
    /* Takes the residual stream, and returns the next. */
    uint32_t (*layer)(struct builder *builder, uint32_t x);
};

struct attention_spec {
    uint32_t n_heads, n_kv_heads, head_size;
    uint32_t window; /* or 0 */
    float score_scale;
    const struct rope *ropes; /* for short sequences, and for long ones */
};

struct delta_spec {
    uint32_t n_key_heads, n_value_heads, key_size, value_size;
    uint32_t n_taps; /* of its convolution */
};

struct ffn_spec {
    uint32_t width; /* of the dense FFN, or of the shared expert */
    uint32_t n_experts, n_used_experts, expert_width;
};

/* What a layer lacks is zeros. */
struct layer_spec {
    struct attention_spec attention;
    struct delta_spec delta;
    struct ffn_spec ffn;
};

/* 0 if the layer has nothing to cut along it. */
uint32_t layer_axis_size(const struct layer_spec *layer, enum axis axis);

struct model {
    const struct gguf *file;
    const struct gguf *nextn_file; /* or NULL; if not, the head's spec follows the layers' */
    const struct architecture *architecture;
    struct model_info info;
    const struct gguf_tensor *embedding;
    float embedding_scale, norm_epsilon;
    float logit_cap; /* or 0 */
    /* Each for short sequences, and for long ones. */
    struct rope ropes[2], window_ropes[2];
    uint32_t n_blocks; /* its layers, and the nextn layers that follow them in the file */
    struct layer_spec layers[MAX_LAYERS];
};

/* NULL if no layer attends. */
const struct attention_spec *model_first_attention(const struct model *model);

/* settings.c. `key` follows the architecture's name and a dot. An absent key leaves `out` as it is,
 * and is an error if that is out of range. */
MUST_CHECK bool model_get_count(const struct model *model, const char *key, uint32_t most,
                                uint32_t *out, struct error *err);
MUST_CHECK bool model_get_number(const struct model *model, const char *key, double least,
                                 double most, double *out, struct error *err);
MUST_CHECK bool model_has_key(const struct model *model, const char *key);
struct model_key {
    char text[96];
};
struct model_key model_key(const struct model *model, const char *key);
/* For a key that may hold a flag for each layer. It leaves `flag` as it is if it does not. */
MUST_CHECK bool model_get_layer_flag(const struct model *model, const char *key, uint32_t layer,
                                     bool *flag, struct error *err);
MUST_CHECK bool model_read_settings(struct model *model, struct error *err);
/* Then, for a file with a nextn block: its spec, which follows the layers'. */
MUST_CHECK bool model_read_nextn_spec(struct model *model, struct error *err);

/* window.c and rope.c, after the settings. */
MUST_CHECK bool model_read_window(struct model *model, struct error *err);
MUST_CHECK bool model_read_rope(struct model *model, struct error *err);
bool model_is_rope_tensor(const struct model *model, const char *name);

/* keys.c. Refuses a file with a key that would change the arithmetic, and is not obeyed. */
MUST_CHECK bool model_check_keys(const struct model *model, struct error *err);

/* model.c. A tensor of exactly that shape, in a format that has kernels. */
const struct gguf_tensor *model_tensor(const struct gguf *file, const char *name, uint32_t n_cols,
                                       uint32_t n_rows, uint32_t n_stacked, struct error *err);
