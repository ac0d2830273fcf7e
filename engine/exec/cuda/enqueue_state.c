/* The operations that keep state, and the rotations and norms of heads before attention. */
#include "engine/exec/cuda/enqueue.h"
#include "kernels/numbers.h"

enum { WARP = 32 };

static struct gpu_rows rows_of(const struct pass *pass, bool is_in_rings) {
    return (struct gpu_rows){pass->tables.rows, pass->tables.lists, pass->shape.n_rows,
                             is_in_rings ? pass->source->segment->limits.n_ring_pages : 0};
}

static const struct rope *rope_at(const struct pass *pass, uint32_t i) {
    return &pass->source->segment->ropes[op_at(pass, i)->rope.index];
}

bool is_norm_of_rope(const struct pass *pass, uint32_t i) {
    return pass_can_defer(pass, i, OP_NORM, OP_ROPE) && norm_length(pass, i) % WARP == 0 &&
           norm_length(pass, i) == rope_at(pass, last_use(pass, i + 1))->head_size;
}

static bool is_rope_of_attention(const struct pass *pass, uint32_t i) {
    return pass_can_defer(pass, i, OP_ROPE, OP_ATTENTION) &&
           op_at(pass, last_use(pass, i + 1))->inputs[ATTENTION_VALUES] != i + 1 &&
           pass_width(pass, op_at(pass, last_use(pass, i + 1))->inputs[ATTENTION_KEYS]) % WARP == 0;
}

static struct gpu_rotation rotation_at(const struct pass *pass, uint32_t i) {
    const struct op *op = op_at(pass, i);
    const struct rope *rope = rope_at(pass, i);
    const float *frequencies = pass->work->frequencies + op->rope.index * (MAX_HEAD_SIZE / 2);
    struct gpu_rotation rotation = {
        .x = input_at(pass, i, 0),
        .out = pass_value(pass, i + 1),
        .width = pass_width(pass, i + 1),
        .rope = {.frequencies = frequencies,
                 .long_frequencies =
                     frequencies + (op->rope.follows_length ? MAX_HEAD_SIZE / 2 : 0),
                 .head_size = rope->head_size,
                 .n_pairs = rope->n_pairs,
                 .pairs_are_adjacent = rope->pairing == ROPE_ADJACENT,
                 .magnitude = rope->magnitude}};
    const uint32_t before = op->inputs[0] - 1;
    if (is_norm_of_rope(pass, before)) {
        rotation.x = input_at(pass, before, 0);
        rotation.norm = norm_at(pass, before);
    }
    return rotation;
}

uint32_t enqueue_rope(const struct pass *pass, uint32_t i) {
    if (!is_rope_of_attention(pass, i)) {
        const struct gpu_rows rows = rows_of(pass, false);
        const struct gpu_rotation rotation = rotation_at(pass, i);
        gpu_rotate(&pass->gpu->queue, &rows, &rotation);
    }
    return i + 1;
}

uint32_t enqueue_attention(const struct pass *pass, uint32_t i) {
    const struct op *op = op_at(pass, i);
    const struct gpu_cache *cache = pass->source->bindings[i].state;
    const uint32_t queries = op->inputs[ATTENTION_QUERIES], keys = op->inputs[ATTENTION_KEYS];
    struct gpu_store_args store = {
        .cache = *cache,
        .keys = {.x = pass_value(pass, keys), .width = pass_width(pass, keys)},
        .values = input_at(pass, i, ATTENTION_VALUES)};
    if (is_rope_of_attention(pass, keys - 1))
        store.keys = rotation_at(pass, keys - 1);
    if (is_rope_of_attention(pass, queries - 1))
        store.queries = rotation_at(pass, queries - 1);
    const struct gpu_attention attention = {
        .cache = *cache,
        .rows = rows_of(pass, pass->source->bindings[i].state_shape->kind == STATE_RING),
        .runs = pass->tables.runs,
        .n_runs = pass->shape.n_runs,
        .longest_run = pass->shape.longest_run,
        .queries = pass_value(pass, queries),
        .out = pass_value(pass, i + 1),
        .n_heads = pass_width(pass, i + 1) / cache->head_size,
        .scale = op->attention.scale,
        .window = op->attention.window ? min_size(op->attention.window, INT32_MAX) : INT32_MAX,
        .sinks = vector_at(pass, i, 0)};
    gpu_store(&pass->gpu->queue, &attention.rows, &store);
    gpu_attend(&pass->gpu->queue, &attention);
    return i + 1;
}

static struct gpu_chains chains_of(const struct pass *pass) {
    return (struct gpu_chains){pass->tables.chains, pass->tables.links, pass->shape.n_chains,
                               pass->shape.n_rows};
}

static float *slots_at(const struct pass *pass, uint32_t i) {
    return ((const struct gpu_cache *)pass->source->bindings[i].state)->data;
}

uint32_t enqueue_convolutions(const struct pass *pass, uint32_t i) {
    const uint32_t first = i, most = pass_has_few_rows(pass) ? GPU_MAX_CONVOLUTIONS : 1;
    struct gpu_convolutions group = {0};
    for (;
         group.count < most && is_kind(pass, i, OP_CONVOLVE) && op_at(pass, i)->inputs[0] <= first;
         i++)
        group.items[group.count++] =
            (struct gpu_convolution){.x = input_at(pass, i, 0),
                                     .factors = vector_at(pass, i, 0),
                                     .slots = slots_at(pass, i),
                                     .out = pass_value(pass, i + 1),
                                     .width = pass_width(pass, i + 1),
                                     .n_taps = pass->source->bindings[i].state_shape->key_size + 1};
    const struct gpu_chains chains = chains_of(pass);
    gpu_convolve(&pass->gpu->queue, &chains, &group);
    return i;
}

uint32_t enqueue_delta_net(const struct pass *pass, uint32_t i) {
    const struct op *op = op_at(pass, i);
    const struct state_shape *shape = pass->source->bindings[i].state_shape;
    const struct gpu_delta_net net = {.queries = input_at(pass, i, DELTA_QUERIES),
                                      .keys = input_at(pass, i, DELTA_KEYS),
                                      .values = input_at(pass, i, DELTA_VALUES),
                                      .betas = input_at(pass, i, DELTA_BETAS),
                                      .alphas = input_at(pass, i, DELTA_ALPHAS),
                                      .rates = vector_at(pass, i, DELTA_RATES),
                                      .biases = vector_at(pass, i, DELTA_BIASES),
                                      .slots = slots_at(pass, i),
                                      .out = pass_value(pass, i + 1),
                                      .n_heads = shape->n_heads,
                                      .n_key_heads = pass_width(pass, op->inputs[DELTA_KEYS]) /
                                                     shape->key_size,
                                      .key_size = shape->key_size,
                                      .value_size = shape->value_size,
                                      .is_tiled = op->delta_net.is_tiled};
    const struct gpu_chains chains = chains_of(pass);
    gpu_run_delta_net(&pass->gpu->queue, &chains, &net);
    return i + 1;
}
