#include "engine/arch/states.h"

#include <string.h>

#include "engine/arch/tensors.h"

static struct state_origin origin_of(const struct builder *b, enum op_kind op, struct range units,
                                     uint32_t n_all_units) {
    return (struct state_origin){
        .layer = b->layer, .op = op, .tensor = "", .units = units, .n_all_units = n_all_units};
}

/* Caches of rows and pools have no names, but a share that has any has all of the layer's. */
static uint32_t count_alike(const struct builder *b, const struct state_source *state) {
    const struct state_source *others = BUFFER_ITEMS(&b->subgraph->states, struct state_source);
    uint32_t count = 0;
    for (size_t i = BUFFER_COUNT(&b->subgraph->states, struct state_source);
         i-- > 0 && others[i].handle > builder_place(b) * HANDLES_PER_LAYER;)
        count += others[i].origin.op == state->origin.op &&
                 others[i].shape.key_size == state->shape.key_size &&
                 others[i].shape.ratio == state->shape.ratio;
    return count;
}

static uint32_t add_state(struct builder *b, struct state_source state) {
    if (state.origin.op == OP_STORE || state.origin.op == OP_POOL)
        state.origin.number = count_alike(b, &state);
    state.shape.n_blocks = limits_blocks(&b->subgraph->segment.limits, state.shape.kind);
    state.handle = tensors_take_handle(b, &b->next_state);
    b->failed = b->failed || !state_shape_check(&state.shape, b->err);
    if (!b->failed) {
        buffer_append(&b->subgraph->states, &state, sizeof state);
        b->subgraph->state_bytes += state_shape_bytes(&state.shape);
    }
    return state.handle;
}

static enum state_kind kind_of_pages(const struct builder *b, bool is_windowed) {
    return is_windowed && b->subgraph->segment.limits.n_ring_pages ? STATE_RING : STATE_PAGED;
}

static uint32_t add_sinks(struct builder *b) {
    const struct vector sinks = {
        .name = "attn_sinks", .length = b->spec.attention.n_heads, .own = builder_heads(b)};
    return builder_has_trait(b, HAS_SINKS) ? tensors_add_vector(b, sinks) : HANDLE_NONE;
}

uint32_t build_attention(struct builder *b, uint32_t queries, uint32_t keys, uint32_t values) {
    const struct attention_spec *spec = &b->spec.attention;
    struct op op = {.kind = OP_ATTENTION,
                    .inputs = {queries, keys, values},
                    .weights = {add_sinks(b)},
                    .attention = {.scale = spec->score_scale,
                                  .window = spec->window,
                                  .audience = spec->lane ? AUDIENCE_SHARED : AUDIENCE_LATER}};
    if (b->model->info.is_encoder)
        op.attention.audience = AUDIENCE_ALL;
    const struct state_shape shape = {.kind = kind_of_pages(b, spec->window),
                                      .formats = b->cache,
                                      .n_heads = b->parts[AXIS_KV_HEADS].count,
                                      .key_size = spec->head_size,
                                      .value_size = spec->head_size};
    struct state_origin origin =
        origin_of(b, OP_ATTENTION, b->parts[AXIS_KV_HEADS], spec->n_kv_heads);
    if (spec->is_borrowed)
        origin.layer = b->model->lanes[spec->lane].first_layer - 1;
    op.state = add_state(
        b, (struct state_source){.shape = shape, .origin = origin, .is_copy = spec->is_borrowed});
    return build_op(b, op);
}

/* The window is that of the model's own row at that position, less the row itself. Drafts never
 * take those positions from a ring, since that row may have to run again. */
uint32_t build_lent_attention(struct builder *b, uint32_t queries) {
    const struct attention_spec *spec = &b->spec.attention;
    const struct op *ops = b->lender->segment.ops;
    uint32_t end = b->lender->segment.n_ops;
    while (end > 0 &&
           (ops[end - 1].kind != OP_ATTENTION || ops[end - 1].attention.window != spec->window))
        end--;
    if (end == 0) {
        b->failed =
            b->failed || !fail(b->err, "this share lacks a cache that the nextn head reads");
        return queries;
    }
    struct state_source state = *(const struct state_source *)source_find(
        &b->lender->states, sizeof state, ops[end - 1].state);
    state.is_copy = true; /* and so costs it nothing */
    if (!source_find(&b->subgraph->states, sizeof state, state.handle)) {
        buffer_append(&b->subgraph->states, &state, sizeof state);
        state_sources_sort(&b->subgraph->states);
    }
    return build_op(b, (struct op){.kind = OP_LENT_ATTENTION,
                                   .inputs = {queries},
                                   .state = state.handle,
                                   .attention = {.scale = spec->score_scale,
                                                 .window = spec->window - (spec->window > 1),
                                                 .audience = AUDIENCE_SHARED}});
}

uint32_t build_store(struct builder *b, uint32_t x, struct row_cache cache) {
    uint32_t format = cache.is_of_values ? b->cache.values : b->cache.keys;
    if (!cache.is_coarse && format != FORMAT_F32)
        format = FORMAT_F16;
    const struct state_shape shape = {.kind = kind_of_pages(b, cache.is_windowed),
                                      .formats = CACHE_OF(format),
                                      .n_heads = cache.n_heads ? cache.n_heads : 1,
                                      .key_size = cache.size,
                                      .ratio = cache.ratio ? cache.ratio : 1};
    const struct state_origin origin =
        cache.n_heads
            ? origin_of(b, OP_STORE, b->parts[AXIS_KV_HEADS], b->spec.attention.n_kv_heads)
            : origin_of(b, OP_STORE, (struct range){0, 1}, 1);
    return build_op(b, (struct op){.kind = OP_STORE,
                                   .inputs = {x},
                                   .state = add_state(b, (struct state_source){.shape = shape,
                                                                               .origin = origin})});
}

uint32_t build_row_attention(struct builder *b, const uint32_t inputs[MAX_OP_INPUTS]) {
    const struct attention_spec *spec = &b->spec.attention;
    struct op op = {.kind = OP_ROW_ATTENTION,
                    .weights = {add_sinks(b)},
                    .row_attention = {.scale = spec->score_scale,
                                      .window = spec->window,
                                      .block = spec->indexer.ratio}};
    memcpy(op.inputs, inputs, sizeof op.inputs);
    return build_op(b, op);
}

uint32_t build_index(struct builder *b, uint32_t queries, uint32_t keys, uint32_t weights) {
    return build_op(
        b, (struct op){OP_INDEX,
                       {[INDEX_QUERIES] = queries, [INDEX_KEYS] = keys, [INDEX_WEIGHTS] = weights},
                       .index.top_k = b->spec.attention.indexer.top_k});
}

static uint32_t add_slots(struct builder *b, struct state_origin origin, uint32_t n_heads,
                          uint32_t key_size, uint32_t value_size) {
    return add_state(b, (struct state_source){.shape = {.kind = STATE_RECURRENT,
                                                        .formats = {FORMAT_F32, FORMAT_F32},
                                                        .n_heads = n_heads,
                                                        .key_size = key_size,
                                                        .value_size = value_size},
                                              .origin = origin});
}

uint32_t build_pool(struct builder *b, uint32_t x, uint32_t gates, struct pooling_spec spec) {
    const uint32_t n_means = spec.overlaps ? 2 : 1;
    const struct vector biases = {
        .name = spec.biases, .length = spec.ratio * n_means * spec.size, .n_stacked = spec.ratio};
    return build_op(b, (struct op){OP_POOL,
                                   {x, gates},
                                   {spec.biases ? tensors_add_vector(b, biases) : HANDLE_NONE},
                                   add_slots(b, origin_of(b, OP_POOL, (struct range){0, 1}, 1), 1,
                                             3 * n_means, spec.size),
                                   .pool = {.ratio = spec.ratio, .overlaps = spec.overlaps}});
}

/* The file has each channel's taps together. */
uint32_t build_convolve(struct builder *b, uint32_t x, const char *name, struct channels channels,
                        struct taps taps) {
    const struct vector factors = {.name = name,
                                   .length = channels.total * taps.count,
                                   .own = range_times(channels.own, taps.count),
                                   .n_stacked = channels.total,
                                   .n_interleaved = taps.count};
    const struct range strips = {channels.own.first / HEAD_SIZE_MULTIPLE,
                                 channels.own.count / HEAD_SIZE_MULTIPLE};
    struct state_origin origin =
        origin_of(b, OP_CONVOLVE, strips, channels.total / HEAD_SIZE_MULTIPLE);
    origin.tensor = name;
    return build_op(b, (struct op){OP_CONVOLVE,
                                   {x},
                                   {tensors_add_vector(b, factors)},
                                   add_slots(b, origin, 1, (taps.count - 1) * (taps.gap + 1),
                                             channels.own.count),
                                   .convolve.gap = taps.gap});
}

uint32_t build_delta_net(struct builder *b, const uint32_t inputs[5], struct range heads,
                         bool is_tiled) {
    const struct delta_spec *spec = &b->spec.delta;
    const uint32_t n_each = spec->floor < 0 ? spec->key_size : 1;
    struct op op = {.kind = OP_DELTA_NET,
                    .delta_net = {.is_tiled = is_tiled, .floor = spec->floor}};
    memcpy(op.inputs, inputs, 5 * sizeof *inputs);
    op.weights[DELTA_RATES] = tensors_add_vector(
        b, (struct vector){
               .name = "ssm_a", .suffix = "", .length = spec->n_value_heads, .own = heads});
    op.weights[DELTA_BIASES] =
        tensors_add_vector(b, (struct vector){.name = "ssm_dt",
                                              .suffix = ".bias",
                                              .length = spec->n_value_heads * n_each,
                                              .own = range_times(heads, n_each)});
    op.state = add_slots(b, origin_of(b, OP_DELTA_NET, heads, spec->n_value_heads), heads.count,
                         spec->key_size, spec->value_size);
    return build_op(b, op);
}
