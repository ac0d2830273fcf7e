/* A model: a GGUF file whose architecture, settings and tensors have been checked.
 *
 * It borrows the file, never changes once it is in use, and may be used from any thread. */
#pragma once

#include "engine/gguf/gguf.h"

/* What a tensor split cuts along. */
enum axis {
    AXIS_KV_HEADS,        /* or what attention is cut by, where its heads share one cache */
    AXIS_RECURRENT_HEADS, /* the key heads of a delta net */
    AXIS_FFN,             /* its rows; of all experts together, if there are any */
    AXIS_VOCABULARY,
    AXIS_NONE, /* work that every node repeats, such as a latent cache; its size is 0 */
    AXIS_COUNT,
};

struct model_info {
    const char *architecture;
    uint32_t n_layers, width;
    uint32_t input_width;       /* of what the master looks up for a token */
    uint32_t nextn_state_width; /* of the final state that a nextn head reads */
    uint32_t assistant_width;   /* if its head is an assistant (engine/arch/assistant.h); or 0 */
    /* Each is that of the first layer that has one, or 0. For the FFN, experts come first. */
    uint32_t axis_sizes[AXIS_COUNT], n_experts;
    uint32_t n_queries_each; /* the query heads of a KV head, if shares may divide those; or 1 */
    uint32_t window;         /* the most positions that a windowed layer sees, or 0 */
    uint32_t n_vocab;
    uint32_t trained_context;
    uint32_t longest_sequence; /* that, or more if its RoPE is scaled */
    /* A sequence of more tokens turns all of its positions by other frequencies (LongRoPE). Most
     * models have no such length, and give UINT32_MAX. */
    uint32_t longest_short_sequence;
    uint64_t n_parameters, weight_bytes; /* of the whole file, but for an image encoder */
    uint64_t table_bytes;                /* of those, the lookup tables that stay in the file */
    uint64_t padded_bytes; /* all, with a matrix's rows filled up to the largest block */
    uint32_t main_format;  /* the one that most of its bytes are in */
    bool is_quantised;
    bool is_recurrent; /* it has state in slots */
    /* Every token sees the whole text, which must therefore go through one step. It gives final
     * states, and no logits. */
    bool is_encoder;
};

/* Whether a tensor split rounds its sums to 16 bits. Quantised products round far more coarsely. */
bool model_has_narrow_sums(const struct model_info *info);

struct model;

const struct model_info *model_info(const struct model *model);
const struct gguf *model_gguf(const struct model *model);
/* The file with the nextn head that it has been given (engine/arch/nextn.h), or NULL. */
const struct gguf *model_nextn_gguf(const struct model *model);

/* Refuses an encoder, for work that needs logits. */
MUST_CHECK bool model_check_predicts(const struct model *model, struct error *err);

/* Whether a tensor of its file is of an image encoder, and so is never loaded. */
bool model_is_vision_tensor(const struct model *model, const struct gguf_tensor *tensor);

/* These read from the file. The first writes a token's embedding, of `width`. The second writes
 * that and what else the layers need to know of the text up to that position, of `input_width`. */
MUST_CHECK bool model_embed(const struct model *model, int32_t token, float *out,
                            struct error *err);
MUST_CHECK bool model_look_up(const struct model *model, const int32_t *text, size_t position,
                              float *out, struct error *err);
