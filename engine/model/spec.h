/* A model's settings, with a spec for each layer, as its architecture builds them into a graph. */
#pragma once

#include "engine/graph/segment.h"
#include "engine/model/model.h"
#include "kernels/activation.h"

enum {
    MAX_LAYERS = 512,
    MAX_HEADS = MAX_WIDTH / MAX_HEAD_SIZE,
    MAX_LANES = MAX_LAYERS + 8,
    MAX_NGRAM_SIZE = 8,
    MAX_NGRAM_HEADS = 64,
};

struct builder;
struct layer_spec;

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
    /* DeepSeek's keys set its router, its leading dense layers and its shared experts. */
    HAS_BIASED_ROUTER = 1 << 15,
    HAS_LIMITS = 1 << 16, /* keys clamp its FFNs */
    HAS_NO_ROPE = 1 << 17,
    /* Its nextn head reads and hands on the residual streams, not the state after `finish`. */
    HAS_STREAMED_NEXTN = 1 << 18,
    HAS_FALSE_NEXTN = 1 << 19, /* some files declare a nextn block that they do not count */
    MAY_HAVE_HEAD_NORMS = 1 << 20,
    HAS_NAMED_EXPERTS = 1 << 21, /* a layer's input lane holds its experts' numbers */
    IS_ASSISTANT = 1 << 29,      /* all of its blocks are the nextn head of another model */
    IS_ENCODER = 1 << 30,        /* as model_info explains; its norms also take out the mean */
};

struct architecture {
    const char *name;
    enum rope_pairing pairing;
    enum activation_id activation;
    unsigned traits;
    /* These three are optional lists of patterns, which end with NULL. */
    const char *const *keys;           /* that it obeys, besides those that all do */
    const char *const *unused_tensors; /* that a file may hold in vain */
    const char *const *tables;         /* tensors that only `look_up` reads */
    struct routing routing;            /* of a biased router, where the file does not say */
    /* Where the file names none. Of each `window_period` layers the last has no window. */
    uint32_t window, window_period;
    double window_rope_base; /* optional: windowed layers have this one, and no scaling */
    const struct architecture *assistant; /* optional: that of its nextn head, if that is one */

    /* Takes the residual stream, and returns the next. All the other functions are optional. */
    uint32_t (*layer)(struct builder *builder, uint32_t x);
    /* Takes the last of those to the final state, in place of output_norm. */
    uint32_t (*finish)(struct builder *builder, uint32_t x);
    /* Reads the spec of a layer's attention or delta net, after that of its FFN. */
    bool (*read_mixer)(const struct model *model, uint32_t layer, struct layer_spec *spec,
                       struct error *err);
    bool (*adjust)(struct model *model, struct error *err); /* the settings, once all are read */
    /* Fills the lanes that start at layer 0. They follow the token's embedding in `row`. */
    bool (*look_up)(const struct model *model, const int32_t *text, size_t position, float *row,
                    struct error *err);
};

#define PATTERNS(...) ((const char *const[]){__VA_ARGS__, NULL})
bool patterns_match(const char *const *patterns, const char *name); /* they may be NULL */

/* A value that crosses between layers beside the residual stream: something that the master looks
 * up, or that one layer makes for later ones. Where a stage ends within a lane, the lane travels
 * with the activations, so a model can be cut between any two layers. Lanes count from 1. */
struct lane {
    uint32_t width;                   /* 0 if it only serves within a segment */
    uint32_t first_layer, last_layer; /* that it enters */
};

/* The heads share one cached row of `kv_rank`, and a rotary key beside it. */
struct latent_spec {
    uint32_t q_rank; /* or 0, if the queries come straight from the layer's input */
    uint32_t kv_rank, rotary_size, value_size;
    uint32_t output_rank; /* of each group of heads, where the output has two matrices */
};

/* It picks the `top_k` best blocks of `ratio` positions for attention to see. */
struct indexer_spec {
    uint32_t n_heads, head_size, top_k, ratio;
};

struct attention_spec {
    uint32_t n_heads, n_kv_heads, head_size;
    uint32_t window; /* or 0 */
    float score_scale;
    const struct rope *ropes; /* for short sequences, and for long ones */
    struct latent_spec latent;
    struct indexer_spec indexer;
    uint32_t pooled_ratio; /* if not 0, it also sees a row for each block of so many positions */
    /* Layers may share a cache or a selection. That has a lane, which all but the first borrow. */
    uint32_t lane;
    bool is_borrowed;
};

struct delta_spec {
    uint32_t n_key_heads, n_value_heads, key_size, value_size;
    uint32_t n_taps;      /* of its convolution */
    enum modulation gate; /* of its result */
    float floor;          /* as OP_DELTA_NET has it */
};

struct ffn_spec {
    uint32_t width; /* of the dense FFN, or of the shared expert */
    uint32_t n_experts, expert_width;
    struct routing routing;    /* a plain router has only its count */
    float limit, expert_limit; /* or 0 */
};

/* What a layer lacks is zeros. */
struct layer_spec {
    struct attention_spec attention;
    struct delta_spec delta;
    struct ffn_spec ffn;
    uint32_t input_lane;             /* what the master looks up for this layer, or 0 */
    const struct gguf_tensor *table; /* where it does so */
};

struct stream_spec {
    uint32_t count; /* 1 in most models */
    uint32_t rank, n_iterations;
    float epsilon;
};

/* A table with rows for hashes of the latest tokens. Head i has `sizes[i]` from `offsets[i]` on. */
struct ngram_spec {
    uint32_t longest, n_heads, n_taps, end_token;
    uint64_t multipliers[MAX_NGRAM_SIZE], sizes[MAX_NGRAM_HEADS], offsets[MAX_NGRAM_HEADS];
};

/* The tables whose rows an encoder adds to a token's embedding. */
struct encoder_spec {
    const struct gguf_tensor *positions, *types; /* the second is optional */
    int64_t separator; /* the token after which a text is of the second type, or -1 */
};

/* 0 if the layer has nothing to cut along it. */
uint32_t layer_axis_size(const struct layer_spec *layer, enum axis axis);

struct model {
    const struct gguf *file;
    const struct gguf *nextn_file; /* or NULL; if not, the head's spec follows the layers' */
    struct model *assistant;       /* unless the head is this, which the model owns */
    const struct architecture *architecture;
    struct model_info info;
    const struct gguf_tensor *embedding;
    float embedding_scale, norm_epsilon;
    float logit_cap; /* or 0 */
    /* Each for short sequences, and for long ones. */
    struct rope ropes[2], window_ropes[2];
    double yarn_factor; /* or 1 */
    uint32_t original_context;
    float temperature_slope; /* or 0 */
    struct stream_spec streams;
    struct ngram_spec ngrams;
    struct encoder_spec encoder;
    uint32_t n_lanes;
    struct lane lanes[1 + MAX_LANES];
    uint32_t n_blocks; /* its layers, and the nextn layers that follow them in the file */
    struct layer_spec layers[MAX_LAYERS];
};

static inline bool model_has_trait(const struct model *model, enum trait trait) {
    return model->architecture->traits & trait;
}

/* Returns its number. */
uint32_t model_add_lane(struct model *model, struct lane lane);
/* Of all that enters a layer, or the output: the residual stream, and then the lanes in order. */
uint32_t model_entry_width(const struct model *model, uint32_t layer);
uint32_t model_residual_width(const struct model *model, uint32_t layer);

static inline bool lane_enters(const struct lane *lane, uint32_t layer) {
    return lane->first_layer <= layer && layer <= lane->last_layer;
}

/* NULL if no layer attends. */
const struct attention_spec *model_first_attention(const struct model *model);

/* values.c. `key` follows the architecture's name and a dot. An absent key leaves `out` as it is,
 * and is an error if that is out of range. */
struct model_key {
    char text[96];
};
struct model_key model_key(const struct model *model, const char *key);
MUST_CHECK bool model_has_key(const struct model *model, const char *key);
MUST_CHECK bool model_get_number(const struct model *model, const char *key, double least,
                                 double most, double *out, struct error *err);
MUST_CHECK bool model_get_float(const struct model *model, const char *key, double least,
                                double most, float *out, struct error *err);
/* A count starts at 1, and a size at 0. */
MUST_CHECK bool model_get_count(const struct model *model, const char *key, uint32_t most,
                                uint32_t *out, struct error *err);
MUST_CHECK bool model_get_size(const struct model *model, const char *key, uint32_t most,
                               uint32_t *out, struct error *err);
/* For keys that hold one number, or one for each layer. */
MUST_CHECK bool model_get_layer_number(const struct model *model, const char *key, uint32_t layer,
                                       double most, double *out, struct error *err);
MUST_CHECK bool model_get_layer_count(const struct model *model, const char *key, uint32_t layer,
                                      uint32_t most, uint32_t *out, struct error *err);
/* For a key that may hold a flag for each layer. It leaves `flag` as it is if it does not. */
MUST_CHECK bool model_get_layer_flag(const struct model *model, const char *key, uint32_t layer,
                                     bool *flag, struct error *err);
/* Item `index` of a list of whole numbers from 0 to `most`, which must have it. */
MUST_CHECK bool model_get_item(const struct model *model, const char *key, size_t index,
                               int64_t most, int64_t *out, struct error *err);
MUST_CHECK bool model_check_divides(const struct model *model, const char *key, uint32_t count,
                                    uint32_t n_heads, struct error *err);
MUST_CHECK bool model_check_head_size(uint32_t size, struct error *err);

/* ffn.c */
MUST_CHECK bool model_read_ffn(const struct model *model, uint32_t layer, struct ffn_spec *ffn,
                               struct error *err);

/* settings.c. The first is what most architectures have for `read_mixer`. */
MUST_CHECK bool model_read_mixer(const struct model *model, uint32_t layer, struct layer_spec *spec,
                                 struct error *err);
MUST_CHECK bool model_read_settings(struct model *model, struct error *err);
/* Then, for a file with a nextn block: its spec, which follows the layers'. */
MUST_CHECK bool model_read_nextn_spec(struct model *model, struct error *err);

/* window.c and rope.c, after the settings. */
MUST_CHECK bool model_read_window(struct model *model, struct error *err);
MUST_CHECK bool model_read_rope(struct model *model, struct error *err);
/* Makes a model's ropes anew, with another base, and with the file's scaling or without any. */
MUST_CHECK bool model_remake_ropes(const struct model *model, double base, bool is_scaled,
                                   struct rope ropes[2], struct error *err);
/* Takes back the magnitude that YaRN usually gives them, for `wanted`. */
void model_set_yarn_magnitude(struct model *model, double wanted);
bool model_is_rope_tensor(const struct model *model, const char *name);

/* keys.c. Refuses a file with a key that would change the arithmetic, and is not obeyed. */
MUST_CHECK bool model_check_keys(const struct model *model, struct error *err);

/* model.c. A row of a tensor, as floats. */
MUST_CHECK bool model_read_row(const struct gguf_tensor *tensor, size_t row, float *out,
                               struct error *err);
/* A tensor of that shape, but for sizes of 1, in a format that has kernels. */
const struct gguf_tensor *model_tensor(const struct gguf *file, const char *name, uint32_t n_cols,
                                       uint32_t n_rows, uint32_t n_stacked, struct error *err);
