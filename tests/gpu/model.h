/* Whole transformers of random weights, on a rig. */
#pragma once

#include "tests/gpu/rig.h"

struct model_shape {
    const char *name;
    uint32_t format, fine_format; /* the latter for the output, and half the values and downs */
    uint32_t n_layers, width, ffn_width, n_heads, n_kv_heads, head_size, n_tokens;
    bool has_biases, has_head_norms, has_reduces;
    uint32_t n_experts, n_used; /* each of ffn_width */
    /* If not 0, it is built as Qwen3.5: attention is gated, and only in every fourth layer and the
     * last; the others are delta nets; and there is a shared expert. */
    uint32_t n_key_heads;
};

#define SIZES(layers, model_width, ffn, heads, kv_heads, size, tokens)                    \
    .n_layers = (layers), .width = (model_width), .ffn_width = (ffn), .n_heads = (heads), \
    .n_kv_heads = (kv_heads), .head_size = (size), .n_tokens = (tokens)

struct rig *model_new(struct bench *bench, const struct model_shape *shape, uint32_t n_pages);
