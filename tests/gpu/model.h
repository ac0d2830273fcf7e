/* Whole transformers of random weights, on a rig. */
#pragma once

#include "tests/gpu/rig.h"

struct model_shape {
    const char *name;
    uint32_t format, fine_format; /* the latter for the output, and half the values and downs */
    uint32_t n_layers, width, ffn_width, n_heads, n_kv_heads, head_size, n_tokens;
    bool has_biases, has_head_norms, has_reduces;
};

struct rig *model_new(struct bench *bench, const struct model_shape *shape, uint32_t n_pages);
