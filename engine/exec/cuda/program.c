/* Runs a segment: sends a step's tables and input, queues a pass, and fetches its result. */
#include "engine/exec/cuda/program.h"

#include <stdlib.h>
#include <string.h>

#include "engine/exec/cuda/graphs.h"
#include "engine/exec/cuda/pass.h"
#include "kernels/numbers.h"

enum { MIN_PINNED_BYTES = 1 << 16 };

/* Host memory that the GPU reaches directly. It grows, since its worst case is vast and rare. */
struct pinned {
    void *data;
    size_t bytes;
};

struct program {
    struct program_source source;
    struct workspace work;
    struct graphs graphs;
    struct pinned tables, input, values, ids;
    void *device_tables; /* as large as `tables` */
    struct pass pass;    /* the latest */
};

static void unpin(struct pinned *pinned, struct gpu *gpu) {
    gpu_check(&gpu->queue, cudaFreeHost(pinned->data));
    *pinned = (struct pinned){0};
}

static bool reserve(struct program *program, struct pinned *pinned, size_t bytes,
                    struct error *err) {
    if (pinned->data && bytes <= pinned->bytes)
        return true;
    struct gpu *gpu = program->pass.gpu;
    graphs_clear(&program->graphs, &gpu->queue); /* they hold the old address */
    bytes = max_size(bytes, max_size(2 * pinned->bytes, MIN_PINNED_BYTES));
    unpin(pinned, gpu);
    const cudaError_t status = cudaMallocHost(&pinned->data, bytes);
    if (status != cudaSuccess) {
        pinned->data = NULL;
        (void)cudaGetLastError();
        return fail(err, "cannot pin %zu bytes for the GPU: %s", bytes, cudaGetErrorString(status));
    }
    pinned->bytes = bytes;
    return true;
}

void gpu_program_free(struct backend *backend, void *state) {
    struct program *program = state;
    if (!program)
        return;
    struct gpu *gpu = gpu_enter(backend);
    graphs_clear(&program->graphs, &gpu->queue);
    workspace_clear(&program->work, gpu);
    gpu_release(gpu, program->device_tables);
    unpin(&program->tables, gpu);
    unpin(&program->input, gpu);
    unpin(&program->values, gpu);
    unpin(&program->ids, gpu);
    free(program);
}

void *gpu_program_new(struct backend *backend, const struct program_source *source,
                      struct error *err) {
    struct program *program = calloc(1, sizeof *program);
    if (!program) {
        (void)fail_no_memory(err);
        return NULL;
    }
    struct gpu *gpu = gpu_enter(backend);
    program->source = *source;
    program->pass = (struct pass){.gpu = gpu, .source = &program->source, .work = &program->work};
    if (workspace_init(&program->work, gpu, source, err))
        return program;
    gpu_program_free(backend, program);
    return NULL;
}

static bool send_tables(struct program *program, const struct program_step *step,
                        struct error *err) {
    struct pass *pass = &program->pass;
    const size_t bytes = tables_measure(step->step, &pass->shape);
    if (!program->device_tables || bytes > program->tables.bytes) {
        gpu_release(pass->gpu, program->device_tables);
        program->device_tables = NULL;
        if (!reserve(program, &program->tables, bytes, err) ||
            !(program->device_tables = gpu_allocate(pass->gpu, program->tables.bytes, err)))
            return false;
    }
    const struct step_tables tables = tables_within(program->tables.data, &pass->shape);
    tables_fill(&tables, step, &program->source);
    gpu_copy(&pass->gpu->queue, program->device_tables, program->tables.data, bytes);
    pass->tables = tables_within(program->device_tables, &pass->shape);
    return true;
}

static void copy_pages(const struct pass *pass, const struct step *step) {
    const struct segment *segment = pass->source->segment;
    for (uint32_t i = 0; step->n_copies && i < segment->n_ops; i++) {
        const struct gpu_cache *cache = pass->source->bindings[i].state;
        for (uint32_t c = 0; cache && c < step->n_copies; c++) {
            const struct page_copy copy = step->copies[c];
            const size_t bytes = gpu_page_bytes(cache);
            if (copy.kind == pass->source->bindings[i].state_shape->kind)
                gpu_copy(&pass->gpu->queue, (char *)cache->data + copy.to * bytes,
                         (char *)cache->data + copy.from * bytes, bytes);
        }
    }
}

static size_t count_floats(const struct pass *pass, uint32_t value) {
    return (size_t)pass_rows(pass, value) * pass_width(pass, value);
}

static bool is_suspending(const struct pass *pass) {
    return pass->end_op < pass->last_value;
}

static bool gives_logits(const struct pass *pass) {
    return !is_suspending(pass) && pass->ends_in_logits;
}

static uint32_t result_value(const struct pass *pass) {
    return is_suspending(pass) ? pass->source->segment->ops[pass->end_op].inputs[0] : pass->end_op;
}

/* The selection writes straight to host memory, since the size of its result varies. */
static void enqueue_program(const void *context) {
    const struct program *program = context;
    const struct pass *pass = &program->pass;
    pass_enqueue(pass);
    if (!gives_logits(pass))
        return;
    const struct gpu_selection selection = {.logits = pass_value(pass, pass->end_op),
                                            .n_rows = pass->shape.n_outputs,
                                            .n_logits = pass_width(pass, pass->end_op),
                                            .first_token = pass->source->segment->first_token,
                                            .requests = pass->tables.requests,
                                            .named_ids = (const int32_t *)pass->tables.lists,
                                            .values = program->values.data,
                                            .ids = program->ids.data};
    gpu_select(&pass->gpu->queue, &selection);
}

static bool enqueue_step(struct program *program, const struct program_step *step,
                         const float *input, struct step_result *result, struct error *err) {
    const struct pass *pass = &program->pass;
    struct gpu_queue *queue = &pass->gpu->queue;
    if (pass->first_op == 0 && !send_tables(program, step, err))
        return false;
    const size_t input_bytes = count_floats(pass, pass->first_op) * sizeof(float);
    *result = gives_logits(pass)
                  ? step_logits_size(step->step, pass_width(pass, pass->end_op))
                  : (struct step_result){.suspended = is_suspending(pass),
                                         .n_values = count_floats(pass, result_value(pass))};
    if (!reserve(program, &program->input, input_bytes, err) ||
        !reserve(program, &program->values, result->n_values * sizeof(float), err) ||
        !reserve(program, &program->ids, result->n_ids * sizeof(int32_t), err))
        return false;
    result->values = program->values.data;
    result->ids = program->ids.data;

    if (pass->first_op == 0)
        copy_pages(pass, step->step);
    if (input_bytes)
        memcpy(program->input.data, input, input_bytes);
    gpu_copy(queue, pass_value(pass, pass->first_op), program->input.data, input_bytes);
    if (pass_has_few_rows(pass))
        graphs_enqueue(&program->graphs, queue,
                       &(struct graph_key){.shape = pass->shape,
                                           .first_op = pass->first_op,
                                           .end_op = pass->end_op,
                                           .gives_logits = gives_logits(pass)},
                       enqueue_program, program);
    else
        enqueue_program(program);
    if (!gives_logits(pass))
        gpu_copy(queue, program->values.data, pass_value(pass, result_value(pass)),
                 result->n_values * sizeof(float));
    return true;
}

bool gpu_program_run(struct backend *backend, void *state, const struct program_step *step,
                     uint32_t first_op, const float *input, struct step_result *result,
                     struct error *err) {
    struct program *program = state;
    const struct segment *segment = program->source.segment;
    struct gpu *gpu = gpu_enter(backend);
    struct pass *pass = &program->pass;
    pass->first_op = pass->end_op = first_op;
    pass->last_value = step->last_value;
    pass->ends_in_logits = step->gives_logits;
    while (pass->end_op < step->last_value && segment->ops[pass->end_op].kind != OP_REDUCE)
        pass->end_op++;
    const bool is_queued = enqueue_step(program, step, input, result, err);
    return gpu_leave(gpu, err) && is_queued;
}
