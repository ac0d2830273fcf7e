#include "engine/arch/cost.h"

#include <string.h>

#include "engine/arch/subgraph.h"
#include "engine/model/spec.h"

static void find_copy(const struct model *model, uint32_t layer, const struct buffer *states,
                      struct layer_cost *cost) {
    for (size_t i = 0; i < BUFFER_COUNT(states, struct state_source); i++) {
        const struct state_source *state = &BUFFER_ITEMS(states, struct state_source)[i];
        if (!state->is_copy)
            continue;
        cost->copy.block_bytes[state->shape.kind] += state_block_bytes(&state->shape);
        uint32_t lender = layer - 1;
        while (model->layers[lender].attention.lane != model->layers[layer].attention.lane)
            lender--;
        cost->lender_distance = layer - lender;
    }
}

/* The matrices of the queries and of the output, beside those of the keys and of the values. */
static double query_share(const struct attention_spec *spec) {
    return spec->n_heads ? (double)spec->n_heads /
                               (spec->n_heads + (spec->is_borrowed ? 0 : spec->n_kv_heads))
                         : 0;
}

bool layer_cost_find(const struct model *model, uint32_t layer, struct cache_formats cache,
                     struct layer_cost *cost, struct error *err) {
    const bool is_output = layer == model_info(model)->n_layers;
    const struct share share = {.layers = {layer, !is_output}, .has_output = is_output};
    struct segment_limits limits = SMALLEST_LIMITS;
    limits.n_ring_pages = 1;
    struct subgraph subgraph;
    const bool ok = subgraph_init(&subgraph, model, &share, &limits, cache, err);
    *cost = (struct layer_cost){.input_width = subgraph.segment.input_width};
    memcpy(cost->parts, subgraph.costs, sizeof cost->parts);
    cost->query_share = is_output ? 0 : query_share(&model->layers[layer].attention);
    find_copy(model, layer, &subgraph.states, cost);
    subgraph_clear(&subgraph);
    return ok;
}

static void keep_only_memory(struct layer_cost *cost) {
    cost->input_width = 0;
    for (struct op_cost *part = cost->parts; part < cost->parts + AXIS_COUNT; part++)
        *part = (struct op_cost){.weight_bytes = part->weight_bytes};
}

bool nextn_cost_find(const struct model *model, struct cache_formats cache, struct layer_cost *cost,
                     struct error *err) {
    const struct share share = subgraph_nextn_share(model);
    struct subgraph subgraph;
    const bool ok = subgraph_init(&subgraph, model, &share, &SMALLEST_LIMITS, cache, err);
    if (ok) {
        *cost = (struct layer_cost){.input_width = subgraph.nextn->segment.input_width};
        memcpy(cost->parts, subgraph.nextn->costs, sizeof cost->parts);
    }
    if (model->assistant)
        keep_only_memory(cost);
    else
        cost->parts[AXIS_VOCABULARY] = (struct op_cost){0};
    subgraph_clear(&subgraph);
    return ok;
}
