/* What a layer costs, as its operations say. It is all that the planner knows of an architecture.
 */
#pragma once

#include "engine/graph/operations.h"
#include "engine/model/model.h"

/* By the axis that a tensor split cuts the work along. */
struct layer_cost {
    struct op_cost parts[AXIS_COUNT];
    double
        query_share; /* of the weights along the KV heads, about: those that follow query heads */
    uint32_t input_width; /* of the activations that enter it */
    /* It may read a cache that the layer `lender_distance` before it has too. A node without that
     * layer keeps a copy, which is cut along the KV heads, and has only `block_bytes`. */
    struct op_cost copy;
    uint32_t lender_distance;
};

/* `layer` is n_layers for the output. The caches of windows count as rings. */
MUST_CHECK bool layer_cost_find(const struct model *model, uint32_t layer,
                                struct cache_formats cache, struct layer_cost *cost,
                                struct error *err);

/* Of the model's nextn head, without an output matrix that it shares. An assistant runs for none of
 * the model's rows, and so costs only memory. */
MUST_CHECK bool nextn_cost_find(const struct model *model, struct cache_formats cache,
                                struct layer_cost *cost, struct error *err);
