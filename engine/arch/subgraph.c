#include "engine/arch/subgraph.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/arch/assistant.h"
#include "engine/arch/blocks.h"
#include "engine/arch/lanes.h"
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

/* A copy of a cache is no layer's own cost, since it depends on where the share starts. */
static void add_costs(const struct builder *b, const struct shape_source *shapes,
                      const struct layout *layout) {
    struct subgraph *subgraph = b->subgraph;
    for (uint32_t i = 0; i < subgraph->segment.n_ops; i++) {
        struct op_cost *cost = &subgraph->costs[BUFFER_ITEMS(&b->axes, enum axis)[i]];
        const struct state_source *state =
            source_find(&subgraph->states, sizeof *state, subgraph->segment.ops[i].state);
        operation_add_cost(&subgraph->segment, i, shapes, layout->values, cost);
        if (state && state->is_copy)
            cost->block_bytes[state->shape.kind] -= state_block_bytes(&state->shape);
    }
    for (size_t i = 0; i < BUFFER_COUNT(&b->sums, struct summed); i++) {
        const struct summed *sum = &BUFFER_ITEMS(&b->sums, struct summed)[i];
        subgraph->costs[sum->axis].n_sums++;
        subgraph->costs[sum->axis].summed_floats += layout->values[sum->like].width;
    }
}

static bool measure(const struct builder *b, struct error *err) {
    struct subgraph *subgraph = b->subgraph;
    const struct segment *segment = &subgraph->segment;
    const struct shape_source shapes = {find_weight, find_state, subgraph};
    struct layout layout;
    if (!layout_init(&layout, segment, &shapes, err))
        return false;
    for (size_t port = 0; port < PORT_COUNT; port++)
        subgraph->port_widths[port] = layout.values[segment->outputs[port]].width;
    subgraph->output_is_picked = layout.values[segment->n_ops].is_picked;
    subgraph->tap_is_picked = layout.values[segment->outputs[PORT_TAP]].is_picked;
    subgraph->work_bytes = layout.work_bytes;
    add_costs(b, &shapes, &layout);
    for (uint32_t i = 0; i < segment->n_ops; i++) {
        if (segment->ops[i].kind == OP_REDUCE)
            BUFFER_PUSH(&subgraph->reduces, struct reduce,
                        .is_picked = layout.values[i + 1].is_picked,
                        .is_silent = segment->ops[i].reduce.is_silent, .value = i + 1,
                        .width = layout.values[i + 1].width);
    }
    layout_clear(&layout);
    return !subgraph->reduces.failed || fail_no_memory(err);
}

uint32_t subgraph_ring_pages(const struct model *model, uint32_t max_step_rows) {
    const size_t window = model->info.window;
    return window ? (uint32_t)divide_up(window - 1 + max_step_rows, PAGE_TOKENS) : 0;
}

static uint32_t finish(struct builder *b, uint32_t x) {
    const struct architecture *architecture = b->model->architecture;
    return architecture->finish ? architecture->finish(b, x) : block_final_norm(b, x);
}

static uint32_t build_logits(struct builder *b, uint32_t x) {
    builder_start_layer(b, b->model->info.n_layers);
    b->next_weight += LOGITS_HANDLE;
    return block_output(b, x);
}

/* All members of a tensor group have the same final states, so only the first hands them out. */
static void set_tap(struct segment *segment, uint32_t value) {
    segment->outputs[PORT_TAP] = segment->first_token == 0 ? value : 0;
}

/* From the last layer's result to the logits. Of a nextn head's rows, only those with outputs are
 * left by now. */
static void build_outputs(struct builder *b, uint32_t x, bool picks) {
    struct segment *segment = &b->subgraph->segment;
    const uint32_t width = model_residual_width(b->model, b->layer);
    const bool taps_streams = builder_has_trait(b, HAS_STREAMED_NEXTN);
    x = taps_streams ? x : finish(b, x);
    if (b->share->feeds_nextn) {
        x = x ? x : build_slice(b, x, width, (struct range){0, width}); /* no output is the input */
        set_tap(segment, x);
        x = picks ? build_pick(b, x) : x;
    }
    x = taps_streams ? finish(b, x) : x;
    segment->outputs[PORT_HIDDEN] = x;
    segment->outputs[PORT_LOGITS] = b->model->info.is_encoder ? 0 : build_logits(b, x);
}

static void build_share(struct builder *b) {
    const struct share *share = b->share;
    struct segment *segment = &b->subgraph->segment;
    segment->input_width = model_entry_width(b->model, share->layers.first);
    segment->input_is_picked =
        share->layers.first == b->model->info.n_layers && !builder_taps_all_rows(b);
    b->axis = AXIS_NONE;
    uint32_t x = lanes_enter(b);
    for (uint32_t i = 0; i < share->layers.count; i++) {
        builder_start_layer(b, share->layers.first + i);
        x = b->model->architecture->layer(b, x);
        BUFFER_PUSH(&b->subgraph->layer_ends, uint32_t, x);
    }
    if (!share->has_output) {
        segment->outputs[PORT_RESIDUAL] = lanes_leave(b, x);
        return;
    }
    builder_start_layer(b, b->model->info.n_layers);
    build_outputs(b, x, builder_taps_all_rows(b));
}

/* Through the columns of eh_proj that belong to that half of its input. */
static uint32_t project_half(struct builder *b, uint32_t x, uint32_t half) {
    const uint32_t width = b->model->info.width;
    return build_matmul(b, x,
                        matrix_by_columns(b, "nextn.eh_proj", 2, (struct range){half, 1}, width));
}

/* A row of the input is a token's embedding e, and then the state h of the token before it. Where h
 * has several streams, each is normed and projected by itself.
 *
 *  state = shared_head_norm(layer(eh_proj [enorm(e), hnorm(h)]))      logits = output state  */
static void build_nextn(struct builder *b) {
    static const char norm[] = "nextn.hnorm";
    const uint32_t width = b->model->info.width, state_width = b->model->info.nextn_state_width;
    const uint32_t input_width = b->subgraph->segment.input_width = width + state_width;
    builder_start_nextn(b);
    b->axis = AXIS_NONE;
    const uint32_t e = build_slice(b, 0, input_width, (struct range){0, width});
    const uint32_t of_token = project_half(b, build_norm(b, e, "nextn.enorm", width), 0);
    const struct gguf_tensor *weights = builder_find_tensor(b, norm);
    uint32_t h = build_slice(b, 0, input_width, (struct range){width, state_width}), x = NO_PART;
    h = state_width > width && weights && gguf_tensor_n_values(weights) == state_width
            ? build_group_norm(b, h, width, norm, state_width)
            : build_norm(b, h, norm, width);
    for (uint32_t first = 0; first < state_width; first += width) {
        const uint32_t stream =
            state_width > width ? build_slice(b, h, state_width, (struct range){first, width}) : h;
        x = build_join(b, x, build_add(b, of_token, project_half(b, stream, 1)));
    }
    x = b->model->architecture->layer(b, x);
    b->axis = AXIS_VOCABULARY;
    build_outputs(b, x, false);
    weight_sources_sort(&b->subgraph->weights);
}

/* Its input is that of any nextn head. The logits must follow from the tap, so that has z too.
 *
 *  z = output_norm(layers(pre_projection [e, h]))    tap = [post_projection z, z]
 *  logits = output z  */
static void build_assistant(struct builder *b) {
    struct segment *segment = &b->subgraph->segment;
    const uint32_t width = b->model->info.width, state_width = b->model->info.nextn_state_width;
    segment->input_width = 2 * state_width;
    uint32_t x = 0;
    for (uint32_t i = 0; i < b->model->info.n_layers; i++) {
        builder_start_layer(b, i);
        b->axis = AXIS_NONE;
        if (i == 0)
            x = build_matmul(b, x, matrix_of("/nextn.pre_projection", width, 2 * state_width));
        x = b->model->architecture->layer(b, x);
    }
    builder_start_layer(b, b->model->info.n_layers);
    b->axis = AXIS_NONE;
    const uint32_t z = build_norm(b, x, "output_norm", width);
    x = build_join(b, build_matmul(b, z, matrix_of("nextn.post_projection", state_width, width)),
                   z);
    set_tap(segment, x);
    segment->outputs[PORT_HIDDEN] = x;
    segment->outputs[PORT_LOGITS] =
        build_logits(b, build_slice(b, x, state_width + width, (struct range){state_width, width}));
}

static bool build(struct builder builder, const struct segment_limits *limits,
                  void (*add_operations)(struct builder *builder)) {
    struct subgraph *subgraph = builder.subgraph;
    const struct model_info *info = &builder.model->info;
    *subgraph = (struct subgraph){
        .segment = {.limits = *limits,
                    .first_token = share_part(builder.share, info, AXIS_VOCABULARY).first,
                    .allows_prompt_kernels = !info->is_quantised},
    };
    add_operations(&builder);
    subgraph->segment.ops = BUFFER_ITEMS(&builder.ops, struct op);
    subgraph->segment.n_ops = (uint32_t)BUFFER_COUNT(&builder.ops, struct op);
    const bool has_memory = !builder.ops.failed && !builder.axes.failed && !builder.sums.failed &&
                            !subgraph->weights.failed && !subgraph->states.failed &&
                            !subgraph->layer_ends.failed;
    const bool ok = (has_memory || fail_no_memory(builder.err)) && !builder.failed &&
                    measure(&builder, builder.err);
    buffer_free(&builder.axes);
    buffer_free(&builder.sums);
    return ok;
}

/* The head's own handles are above all of the model's, so the lists stay in order. */
static bool adopt_nextn(struct subgraph *subgraph, struct error *err) {
    struct subgraph *nextn = subgraph->nextn;
    for (size_t i = 0; i < BUFFER_COUNT(&nextn->weights, struct weight_source); i++) {
        const struct weight_source *source =
            &BUFFER_ITEMS(&nextn->weights, struct weight_source)[i];
        if (find_weight(subgraph, source->handle))
            nextn->weight_bytes -= weight_shape_bytes(&source->shape);
        else
            buffer_append(&subgraph->weights, source, sizeof *source);
    }
    for (size_t i = 0; i < BUFFER_COUNT(&nextn->states, struct state_source); i++) {
        const struct state_source *source = &BUFFER_ITEMS(&nextn->states, struct state_source)[i];
        if (!find_state(subgraph, source->handle))
            buffer_append(&subgraph->states, source, sizeof *source);
    }
    subgraph->weight_bytes += nextn->weight_bytes;
    subgraph->state_bytes += nextn->state_bytes;
    subgraph->work_bytes += nextn->work_bytes;
    return (!subgraph->weights.failed && !subgraph->states.failed) || fail_no_memory(err);
}

/* It has one row for each sequence, and the model's pages and rings. */
static bool add_assistant(const struct builder *of_model, struct subgraph *subgraph,
                          struct segment_limits limits) {
    const struct model *model = of_model->model;
    struct share share = *of_model->share;
    share.layers = (struct range){0, model->assistant->info.n_layers};
    share.feeds_nextn = false;
    limits.n_rows = limits.n_outputs = (uint32_t)min_size(limits.n_sequences, limits.n_rows);
    limits.n_slots = 0;
    const struct builder builder = {.model = model->assistant,
                                    .share = &share,
                                    .lender = subgraph,
                                    .n_lenders_layers = model->info.n_layers + 1,
                                    .subgraph = subgraph->nextn,
                                    .err = of_model->err};
    return build(builder, &limits, build_assistant);
}

struct share subgraph_nextn_share(const struct model *model) {
    const uint32_t n_layers = model->info.n_layers, first = model->assistant ? 0 : n_layers;
    return (struct share){
        .layers = {first, n_layers - first}, .has_output = true, .feeds_nextn = true};
}

bool subgraph_init(struct subgraph *subgraph, const struct model *model, const struct share *share,
                   const struct segment_limits *limits, struct cache_formats cache,
                   struct error *err) {
    struct builder builder = {
        .model = model, .share = share, .subgraph = subgraph, .cache = cache, .err = err};
    if (!build(builder, limits, build_share))
        return false;
    if (!share->feeds_nextn || !share->has_output)
        return true;
    assert(model->nextn_file);
    if (model->assistant && !assistant_check_share(model, share, err))
        return false;
    builder.subgraph = subgraph->nextn = malloc(sizeof *subgraph->nextn);
    if (!subgraph->nextn)
        return fail_no_memory(err);
    if (model->assistant)
        return add_assistant(&builder, subgraph, *limits) && adopt_nextn(subgraph, err);
    const struct segment_limits own = {.n_rows = limits->n_rows,
                                       .n_outputs =
                                           (uint32_t)min_size(limits->n_sequences, limits->n_rows),
                                       .n_sequences = limits->n_sequences,
                                       .n_pages = subgraph_spare_page(limits, limits->n_sequences)};
    return build(builder, &own, build_nextn) && adopt_nextn(subgraph, err);
}

void subgraph_clear(struct subgraph *subgraph) {
    if (subgraph->nextn)
        subgraph_clear(subgraph->nextn);
    free(subgraph->nextn);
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
