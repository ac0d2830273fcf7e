/* A model: a GGUF file whose architecture, settings and tensors have been checked.
 *
 * It borrows the file, never changes, and may be used from any thread. */
#pragma once

#include "engine/gguf/gguf.h"

struct model_info {
    const char *architecture;
    uint32_t n_layers, width;
    uint32_t ffn_width;                 /* of all experts together, if there are any */
    uint32_t n_experts, n_used_experts; /* or 0 */
    uint32_t window;                    /* the positions that a windowed layer sees, or 0 */
    uint32_t n_heads, n_kv_heads, head_size;
    uint32_t n_vocab;
    uint32_t trained_context;
    uint32_t longest_sequence; /* that, or more if YaRN stretches it */
    /* A sequence of more tokens turns all of its positions by other frequencies (LongRoPE). Most
     * models have no such length, and give UINT32_MAX. */
    uint32_t longest_short_sequence;
    uint64_t n_parameters, weight_bytes; /* of the whole file */
    uint64_t padded_bytes; /* the same, with quantised rows filled up to the largest block */
    uint32_t main_format;  /* the one that most of its bytes are in */
    bool is_quantised;
};

/* Whether a tensor split rounds its sums to 16 bits. Quantised products round far more coarsely. */
bool model_has_narrow_sums(const struct model_info *info);

struct model;

struct model *model_new(const struct gguf *file, struct error *err);
void model_free(struct model *model);

const struct model_info *model_info(const struct model *model);
const struct gguf *model_gguf(const struct model *model);

bool model_is_windowed(const struct model *model, uint32_t layer);

/* Writes a token's `width` input activations, which it reads from the file. */
MUST_CHECK bool model_embed(const struct model *model, int32_t token, float *out,
                            struct error *err);
