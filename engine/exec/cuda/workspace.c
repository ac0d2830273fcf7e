#include "engine/exec/cuda/pass.h"
#include "kernels/numbers.h"

struct workspace_sizes {
    size_t quants, floats, halves, spare; /* in bytes */
    size_t routed_quants, routed_floats;
};

static void allow_for_experts(struct workspace_sizes *sizes, const struct op_binding *binding,
                              size_t n_routes) {
    for (size_t i = 0; i < MAX_OP_WEIGHTS; i += 2) {
        const struct weight_shape *shape = binding->weight_shapes[i];
        const bool is_quantised = format_is_quantised(format_get(shape->format));
        size_t *bytes = is_quantised ? &sizes->routed_quants : &sizes->routed_floats;
        *bytes = max_size(*bytes, gpu_input_bytes(n_routes, shape->n_cols, is_quantised));
    }
}

static struct workspace_sizes measure(const struct program_source *source) {
    const struct segment *segment = source->segment;
    struct workspace_sizes sizes = {0};
    for (uint32_t i = 0; i < segment->n_ops; i++) {
        const struct op *op = &segment->ops[i];
        const struct value_layout *in = &source->layout->values[op->inputs[0]];
        const size_t n_rows = layout_max_rows(segment, in);
        if (op->kind == OP_EXPERTS)
            allow_for_experts(&sizes, &source->bindings[i],
                              n_rows *
                                  (source->layout->values[op->inputs[EXPERTS_ROUTES]].width / 2));
        if (op->kind != OP_MATMUL && op->kind != OP_GATE)
            continue;
        const size_t n_few = min_size(n_rows, GPU_FEW_ROWS);
        sizes.quants = max_size(sizes.quants, gpu_input_bytes(n_few, in->width, true));
        sizes.floats = max_size(sizes.floats, gpu_input_bytes(n_few, in->width, false));
        sizes.halves = max_size(sizes.halves, gpu_halves_bytes(n_rows, in->width));
        if (op->kind == OP_GATE)
            sizes.spare =
                max_size(sizes.spare, n_rows * source->layout->values[i + 1].width * sizeof(float));
    }
    return sizes;
}

static bool allocate_for_experts(struct gpu_experts_work *work, struct gpu *gpu,
                                 const struct layout *layout, const struct workspace_sizes *sizes,
                                 struct error *err) {
    return (work->routes = gpu_allocate(gpu, layout->max_routes * sizeof *work->routes, err)) &&
           (work->batches = gpu_allocate(gpu, layout->max_routes * sizeof *work->batches, err)) &&
           (work->rows = gpu_allocate(gpu, layout->max_routed_floats * sizeof(float), err)) &&
           (work->quants = gpu_allocate(gpu, sizes->routed_quants, err)) &&
           (work->floats = gpu_allocate(gpu, sizes->routed_floats, err));
}

bool workspace_init(struct workspace *work, struct gpu *gpu, const struct program_source *source,
                    struct error *err) {
    const struct segment *segment = source->segment;
    const struct workspace_sizes sizes = measure(source);
    const size_t rope_bytes = sizeof segment->ropes->frequencies;
    const size_t n_rows = max_size(segment->limits.n_rows, segment->limits.n_outputs);
    *work = (struct workspace){0};
    if (!(work->arena = gpu_allocate(gpu, source->layout->arena_floats * sizeof(float), err)) ||
        !(work->frequencies = gpu_allocate(gpu, MAX_ROPES * rope_bytes, err)) ||
        !(work->input.quants = gpu_allocate(gpu, sizes.quants, err)) ||
        !(work->input.floats = gpu_allocate(gpu, sizes.floats, err)) ||
        !(work->halves.halves = gpu_allocate(gpu, sizes.halves, err)) ||
        !(work->halves.scales = gpu_allocate(gpu, n_rows * sizeof(float), err)) ||
        !(work->spare = gpu_allocate(gpu, sizes.spare, err)) ||
        !allocate_for_experts(&work->experts, gpu, source->layout, &sizes, err))
        return false;
    for (uint32_t i = 0; i < segment->n_ropes; i++)
        gpu_copy(&gpu->queue, (char *)work->frequencies + i * rope_bytes,
                 segment->ropes[i].frequencies, rope_bytes);
    return gpu_leave(gpu, err);
}

void workspace_clear(struct workspace *work, struct gpu *gpu) {
    void *buffers[] = {work->arena,        work->frequencies,    work->input.quants,
                       work->input.floats, work->halves.halves,  work->halves.scales,
                       work->spare,        work->experts.routes, work->experts.batches,
                       work->experts.rows, work->experts.quants, work->experts.floats};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        gpu_release(gpu, buffers[i]);
    *work = (struct workspace){0};
}
