/* Records: one block of a kind of state, for all of a model's layers and heads together.
 *
 * A record is the same whatever the plan is. It holds the layers' blocks end to end, each in the
 * layout of engine/exec/transfer.h, so a node's part of it is one run of bytes for each of its
 * states. Several nodes may have the same run: a latent cache in a tensor group, a KV head that two
 * of them share, a later stage's copy of a cache. All of those import it, and the first exports it.
 *
 * A nextn head's pages come last, so the rest lies in the same place in a plan without the head. */
#pragma once

#include "engine/arch/share.h"

/* A state's part of a record. */
struct record_piece {
    uint32_t node, handle;
    size_t offset, bytes;
    struct state_shape shape;
    bool is_exported;
};

struct record_layout {
    struct buffer pieces;      /* of struct record_piece, in rising order of their offsets */
    size_t bytes, model_bytes; /* with a nextn head's part, and without */
};

struct records {
    struct record_layout kinds[STATE_KIND_COUNT];
    struct buffer form; /* equal for two plans of a model if their records are alike */
};

/* `states[i]` has the struct state_source of node i. Clear the records even if this fails. */
MUST_CHECK bool records_init(struct records *records, const struct buffer *states, size_t n_nodes,
                             uint32_t n_layers, struct error *err);
void records_clear(struct records *records);
