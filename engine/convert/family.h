/* The models that can be converted, as data: one row each, and a row for each tensor. */
#pragma once

#include <jansson.h>

#include "engine/base/error.h"

/* A length that follows from config.json. */
enum extent {
    EXTENT_NONE, /* the rows of a vector */
    EXTENT_ONE,
    EXTENT_WIDTH,
    EXTENT_TWO_WIDTHS,
    EXTENT_FFN, /* of one expert, where there are experts */
    EXTENT_GATE_AND_UP,
    EXTENT_SHARED_FFN,
    EXTENT_VOCAB,
    EXTENT_HEADS,
    EXTENT_HEAD_SIZE,
    EXTENT_QUERIES,
    EXTENT_QUERIES_AND_GATES,
    EXTENT_KEYS,
    EXTENT_QKV,
    EXTENT_EXPERTS,
    EXTENT_COUNT,
};

enum rule_flag {
    RULE_MAY_HAVE_BIAS = 1 << 0,
    RULE_HAS_BIAS = 1 << 1,
    RULE_IS_ROTATED = 1 << 2,    /* its outputs go through RoPE */
    RULE_SCALES_SCORES = 1 << 3, /* attention's scores are proportional to it */
    RULE_STAYS_F32 = 1 << 4,
    RULE_HAS_NO_SUFFIX = 1 << 5, /* in the source */
};

/* Names lack "model.layers.N." or "blk.N." in front, and ".weight" or ".bias" behind. */
struct tensor_rule {
    const char *source, *target;
    enum extent rows, columns;
    unsigned flags;
    const char *other_source; /* or NULL */
};

/* Expert 3 has the modules LIST.3.GATE, LIST.3.UP and LIST.3.DOWN. */
struct expert_names {
    const char *list, *gate, *up, *down;
};

enum family_trait {
    FAMILY_REORDERS_ROPE = 1 << 0,  /* GGUF pairs (2i, 2i+1), the source (i, i + d/2) */
    FAMILY_TAKES_DIVISORS = 1 << 1, /* rope_freqs, which holds llama3 scaling */
    FAMILY_TAKES_LONGROPE = 1 << 2,
    FAMILY_MAY_SLIDE = 1 << 3, /* its settings may ask for a window, which llama.cpp ignores */
    FAMILY_HEADS_FILL_WIDTH = 1 << 4,   /* or llama.cpp does not load it */
    FAMILY_NEEDS_OUTPUT = 1 << 5,       /* even where it is tied */
    FAMILY_LIKE_GEMMA = 1 << 6,         /* a score scale, a cap, and a local RoPE */
    FAMILY_TRANSPOSES_EXPERTS = 1 << 7, /* and alternates gate and up; or they are MXFP4 */
    FAMILY_SLIDES_LATE = 1 << 8,        /* its first max_window_layers have no window */
    FAMILY_ROTATES_PART = 1 << 9,       /* RoPE may leave out the end of each head */
    FAMILY_OFFSETS_NORMS = 1 << 10,     /* its checkpoints store them less 1 */
    FAMILY_HAS_DELTA_NETS = 1 << 11,    /* in most layers, in place of its first group of tensors */
    FAMILY_TILES_VALUE_HEADS = 1 << 12, /* as delta_net.c describes */
    FAMILY_HAS_SHARED_EXPERT = 1 << 13,
    FAMILY_HAS_ROPE_SECTIONS = 1 << 14, /* they are for images, but llama.cpp demands them */
    FAMILY_KEEPS_NEXTN = 1 << 15,       /* llama.cpp loads its files with a nextn layer */
};

enum { FAMILY_MAX_GROUPS = 4 };

struct family {
    const char *model_type, *class_name; /* as config.json names it */
    const char *architecture;            /* as GGUF does */
    unsigned traits;
    const struct tensor_rule *layer[FAMILY_MAX_GROUPS + 1]; /* groups that end with {0} */
    const struct expert_names *experts; /* where a checkpoint may hold them one by one */
    const char *expert_width_key;       /* NULL for a model without experts */
    size_t window_period; /* if it always has windows: every this many layers, one has none */

    /* These two are JSON objects. */
    const char *defaults; /* transformers' values for the keys that config.json leaves out */
    const char *accepted; /* for settings that GGUF has no key for, what its readers can do */
};

const struct family *family_find(const json_t *config, struct error *err);
