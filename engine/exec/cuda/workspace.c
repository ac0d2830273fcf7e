#include "engine/exec/cuda/workspace.h"

#include <stdlib.h>

#include "kernels/numbers.h"

struct workspace_sizes {
    size_t input_bytes, n_inputs; /* the most rows that a product has */
    size_t routed_floats;
};

static void allow_for_input(struct workspace_sizes *sizes, size_t n_rows, size_t n_cols) {
    sizes->input_bytes = max_size(sizes->input_bytes, gpu_input_bytes(n_rows, n_cols));
    sizes->n_inputs = max_size(sizes->n_inputs, n_rows);
}

static struct workspace_sizes measure(const struct program_source *source) {
    const struct segment *segment = source->segment;
    struct workspace_sizes sizes = {0};
    for (uint32_t i = 0; i < segment->n_ops; i++) {
        const struct op *op = &segment->ops[i];
        const struct value_layout *x = &source->layout->values[op->inputs[0]];
        const size_t n_rows = layout_max_rows(segment, x);
        if (op->kind == OP_MATMUL || op->kind == OP_GATE || op->kind == OP_EXPERTS)
            allow_for_input(&sizes, n_rows, x->width);
        if (op->kind != OP_EXPERTS)
            continue;
        const size_t n_routes =
            n_rows * (source->layout->values[op->inputs[EXPERTS_ROUTES]].width / 2);
        const struct weight_shape *down = source->bindings[i].weight_shapes[DOWN_MATRIX];
        const size_t n_places = n_rows > GPU_BATCH_ROWS
                                    ? gpu_count_places(n_routes, down->n_rows / x->width)
                                    : n_routes;
        const size_t width = round_up(max_size(down->n_cols, x->width), GPU_UNIT_COLS);
        allow_for_input(&sizes, n_routes, down->n_cols);
        sizes.input_bytes = max_size(sizes.input_bytes, gpu_input_bytes(n_places, width) / 2);
        sizes.n_inputs = max_size(sizes.n_inputs, n_places);
        sizes.routed_floats = max_size(sizes.routed_floats, n_places * width);
    }
    return sizes;
}

static bool make_arena(struct workspace *work, struct gpu *gpu, const struct program_source *source,
                       struct error *err) {
    const size_t bytes = (source->segment->n_ops + 1) * sizeof *work->lingering;
    if (!(work->lingering = malloc(bytes)))
        return fail_no_memory(err);
    memcpy(work->lingering, source->layout->values, bytes);
    size_t n_floats;
    return arena_place(work->lingering, source->segment, GPU_BATCH_ROWS, LINGER, &n_floats, err) &&
           (work->arena = gpu_allocate(
                gpu, max_size(n_floats, source->layout->arena_floats) * sizeof(float), err));
}

bool workspace_init(struct workspace *work, struct gpu *gpu, const struct program_source *source,
                    struct error *err) {
    const struct segment *segment = source->segment;
    const struct workspace_sizes sizes = measure(source);
    const size_t rope_bytes = sizeof segment->ropes->frequencies;
    const size_t n_routes = source->layout->max_routes;
    *work = (struct workspace){0};
    if (!make_arena(work, gpu, source, err) ||
        !(work->frequencies = gpu_allocate(gpu, MAX_ROPES * rope_bytes, err)) ||
        !(work->input.values = gpu_allocate(gpu, sizes.input_bytes, err)) ||
        !(work->input.scales = gpu_allocate(gpu, sizes.n_inputs * sizeof(float), err)) ||
        !(work->experts.places = gpu_allocate(gpu, n_routes * sizeof(uint32_t), err)) ||
        !(work->experts.batches = gpu_allocate(gpu, n_routes * GPU_BATCH_BYTES, err)) ||
        !(work->experts.rows = gpu_allocate(gpu, sizes.routed_floats * sizeof(float), err)))
        return false;
    for (uint32_t i = 0; i < segment->n_ropes; i++)
        gpu_copy(&gpu->queue, (char *)work->frequencies + i * rope_bytes,
                 segment->ropes[i].frequencies, rope_bytes);
    return gpu_leave(gpu, err);
}

void workspace_clear(struct workspace *work, struct gpu *gpu) {
    void *buffers[] = {work->arena,        work->frequencies,    work->input.values,
                       work->input.scales, work->experts.places, work->experts.batches,
                       work->experts.rows};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        gpu_release(gpu, buffers[i]);
    free(work->lingering);
    *work = (struct workspace){0};
}
