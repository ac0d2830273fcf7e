/* The gated delta nets of Qwen's hybrids. */
#pragma once

#include "engine/convert/scope.h"

/* Reads config->delta: their sizes, and which layers they are in. */
MUST_CHECK bool delta_net_read(struct config *config, struct error *err);

static inline bool delta_net_is_in(const struct config *config, size_t layer) {
    return (layer + 1) % config->delta.period != 0;
}

enum delta_layout { DELTA_TILED, DELTA_INTERLEAVED }; /* Qwen3.5's, and Qwen3-Next's */

void delta_net_plan(const struct scope *layer, enum delta_layout layout);
