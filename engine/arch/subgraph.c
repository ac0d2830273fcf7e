#include "engine/arch/subgraph.h"

#include <stdlib.h>

#include "engine/arch/blocks.h"
#include "engine/graph/layout.h"
#include "kernels/numbers.h"

static const struct weight_shape *find_weight(const void *subgraph, uint32_t handle) {
    const struct weight_source *source =
        source_find(&((const struct subgraph *)subgraph)->weights, sizeof *source, handle);
    return source ? &source->shape : NULL;
}

static const struct state_shape *find_state(const void *subgraph, uint32_t handle) {
    const struct state_source *source =
        source_find(&((const struct subgraph *)subgraph)->states, sizeof *source, handle);
    return source ? &source->shape : NULL;
}

static bool measure(struct subgraph *subgraph, const enum axis *axes, struct error *err) {
    const struct segment *segment = &subgraph->segment;
    const struct shape_source shapes = {find_weight, find_state, subgraph};
    struct layout layout;
    if (!layout_init(&layout, segment, &shapes, err))
        return false;
    for (size_t port = 0; port < PORT_COUNT; port++)
        subgraph->port_widths[port] = layout.values[segment->outputs[port]].width;
    subgraph->output_is_picked = layout.values[segment->n_ops].is_picked;
    subgraph->work_bytes = layout.work_bytes;
    for (uint32_t i = 0; i < segment->n_ops; i++) {
        operation_add_cost(segment, i, &shapes, layout.values, &subgraph->costs[axes[i]]);
        if (segment->ops[i].kind == OP_REDUCE)
            BUFFER_PUSH(&subgraph->reduces, struct reduce,
                        .is_picked = layout.values[i + 1].is_picked,
                        .is_silent = segment->ops[i].reduce.is_silent, .value = i + 1);
    }
    layout_clear(&layout);
    return !subgraph->reduces.failed || fail_no_memory(err);
}

uint32_t subgraph_ring_pages(const struct model *model, uint32_t max_step_rows) {
    const size_t window = model->info.window;
    return window ? (uint32_t)divide_up(window - 1 + max_step_rows, PAGE_TOKENS) : 0;
}

bool subgraph_init(struct subgraph *subgraph, const struct model *model, const struct share *share,
                   const struct segment_limits *limits, uint32_t cache_format, struct error *err) {
    *subgraph = (struct subgraph){
        .segment = {.limits = *limits,
                    .input_width = model->info.width,
                    .input_is_picked = share->layers.first == model->info.n_layers,
                    .first_token = share_part(share, &model->info, AXIS_VOCABULARY).first,
                    .allows_prompt_kernels = !model->info.is_quantised},
    };
    struct builder builder = {.model = model,
                              .share = share,
                              .subgraph = subgraph,
                              .cache_format = cache_format,
                              .err = err};
    uint32_t x = 0;
    for (uint32_t i = 0; i < share->layers.count; i++) {
        builder_start_layer(&builder, share->layers.first + i);
        x = model->architecture->layer(&builder, x);
        BUFFER_PUSH(&subgraph->layer_ends, uint32_t, x);
    }
    uint32_t *outputs = subgraph->segment.outputs;
    if (share->has_output) {
        builder_start_layer(&builder, model->info.n_layers);
        outputs[PORT_HIDDEN] = build_norm(&builder, x, "output_norm", model->info.width);
        outputs[PORT_LOGITS] = block_output(&builder, outputs[PORT_HIDDEN]);
    } else {
        outputs[PORT_RESIDUAL] = x;
    }
    subgraph->segment.ops = BUFFER_ITEMS(&builder.ops, struct op);
    subgraph->segment.n_ops = (uint32_t)BUFFER_COUNT(&builder.ops, struct op);
    const bool has_memory = !builder.ops.failed && !builder.axes.failed &&
                            !subgraph->weights.failed && !subgraph->states.failed &&
                            !subgraph->layer_ends.failed;
    const bool ok = (has_memory || fail_no_memory(err)) && !builder.failed &&
                    measure(subgraph, BUFFER_ITEMS(&builder.axes, enum axis), err);
    buffer_free(&builder.axes);
    return ok;
}

void subgraph_clear(struct subgraph *subgraph) {
    free(subgraph->segment.ops);
    buffer_free(&subgraph->weights);
    buffer_free(&subgraph->states);
    buffer_free(&subgraph->reduces);
    buffer_free(&subgraph->layer_ends);
    *subgraph = (struct subgraph){0};
}

uint32_t subgraph_layers_before(const struct subgraph *subgraph, uint32_t value) {
    uint32_t count = 0;
    while (count < BUFFER_COUNT(&subgraph->layer_ends, uint32_t) &&
           BUFFER_ITEMS(&subgraph->layer_ends, uint32_t)[count] < value)
        count++;
    return count;
}
