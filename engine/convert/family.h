/* The architectures that can be converted, as data: one row each, and a row for each tensor. */
#pragma once

#include <jansson.h>

#include "engine/base/error.h"

/* A length that follows from config.json. */
enum extent {
    EXTENT_NONE, /* the rows of a vector */
    EXTENT_WIDTH,
    EXTENT_FFN,
    EXTENT_VOCAB,
    EXTENT_QUERIES,
    EXTENT_KEYS,
    EXTENT_COUNT,
};

/* Names lack "model.layers.N." or "blk.N." in front, and ".weight" or ".bias" behind. */
struct tensor_rule {
    const char *source, *target;
    enum extent rows, columns;
    bool may_have_bias;
    bool is_rotated; /* its outputs go through RoPE */
};

struct family {
    const char *model_type, *class_name; /* as config.json names it */
    const char *architecture;            /* as GGUF does */
    const struct tensor_rule *layer;     /* ends with {0} */
    bool interleaves_rope;               /* GGUF pairs (2i, 2i+1), the source (i, i + d/2) */
};

const struct family *family_find(const json_t *config, struct error *err);
