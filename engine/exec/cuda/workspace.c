#include "engine/base/numbers.h"
#include "engine/exec/cuda/pass.h"

struct workspace_sizes {
    size_t quants, floats, halves, spare; /* in bytes */
};

static struct workspace_sizes measure(const struct program_source *source) {
    const struct segment *segment = source->segment;
    struct workspace_sizes sizes = {0};
    for (uint32_t i = 0; i < segment->n_ops; i++) {
        const struct op *op = &segment->ops[i];
        if (op->kind != OP_MATMUL && op->kind != OP_GATE)
            continue;
        const struct value_layout *in = &source->layout->values[op->inputs[0]];
        const size_t n_rows = in->is_picked ? segment->limits.n_outputs : segment->limits.n_rows;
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
        !(work->spare = gpu_allocate(gpu, sizes.spare, err)))
        return false;
    for (uint32_t i = 0; i < segment->n_ropes; i++)
        gpu_copy(&gpu->queue, (char *)work->frequencies + i * rope_bytes,
                 segment->ropes[i].frequencies, rope_bytes);
    return gpu_leave(gpu, err);
}

void workspace_clear(struct workspace *work, struct gpu *gpu) {
    void *buffers[] = {work->arena,        work->frequencies,   work->input.quants,
                       work->input.floats, work->halves.halves, work->halves.scales,
                       work->spare};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        gpu_release(gpu, buffers[i]);
    *work = (struct workspace){0};
}
