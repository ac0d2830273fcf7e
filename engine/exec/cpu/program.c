/* A segment's buffers, and the walk through its operations. */
#include <stdlib.h>
#include <string.h>

#include "engine/base/platform.h"
#include "engine/base/units.h"
#include "engine/exec/cpu/program.h"
#include "kernels/numbers.h"

/* The other kinds make each row by itself. */
static uint32_t (*const runners[OP_KIND_COUNT])(struct cpu_program *program, uint32_t index) = {
    [OP_MATMUL] = cpu_run_products,
    [OP_GROUPED_MATMUL] = cpu_run_products,
    [OP_GATE] = cpu_run_products,
    [OP_EXPERTS] = cpu_run_experts,
    [OP_ATTENTION] = cpu_run_attention,
    [OP_SHARED_ATTENTION] = cpu_run_attention,
    [OP_LENT_ATTENTION] = cpu_run_attention,
    [OP_STORE] = cpu_run_store,
    [OP_INDEX] = cpu_run_index,
    [OP_ROW_ATTENTION] = cpu_run_row_attention,
    [OP_CONVOLVE] = cpu_run_convolve,
    [OP_DELTA_NET] = cpu_run_delta_net,
    [OP_POOL] = cpu_run_pool,
};

static void *carve(struct cpu_program *program, size_t bytes) {
    const size_t offset = program->memory_bytes;
    program->memory_bytes += round_up(bytes, 64) + FENCE_BYTES;
    if (!program->memory)
        return NULL;
    platform_fence((char *)program->memory + offset + bytes, FENCE_BYTES);
    return (char *)program->memory + offset;
}

/* Before there is memory, this only counts it. */
static void carve_buffers(struct cpu_program *program) {
    const struct segment *segment = program->source.segment;
    const struct layout *layout = program->source.layout;
    const size_t n_rows = segment->limits.n_rows;
    const size_t n_outputs = segment->outputs[PORT_LOGITS] ? segment->limits.n_outputs : 0;
    program->memory_bytes = 0;
    program->arena = carve(program, layout->arena_floats * sizeof(float));
    for (int kind = 0; kind < N_QUANTISED_INPUTS; kind++)
        program->quantised[kind] =
            carve(program, input_row_bytes(kind, layout->max_product_input_floats));
    if (segment->allows_prompt_kernels)
        program->pairs = carve(program, input_pairs_row_bytes(layout->max_product_input_floats +
                                                              n_rows * PAIR_BLOCK_SIZE));
    program->turns = carve(program, segment->n_ropes * n_rows * MAX_HEAD_SIZE * sizeof(float));
    program->tiles = carve(program, (n_rows + 1) * sizeof *program->tiles);
    program->routes = carve(program, layout->max_routes * sizeof *program->routes);
    program->batches = carve(program, layout->max_routes * sizeof *program->batches);
    for (size_t i = 0; i < COUNT_OF(program->routed); i++)
        program->routed[i] = carve(program, layout->max_routed_floats * sizeof(float));
    program->output_values =
        carve(program,
              n_outputs * layout_output_floats(layout_n_logits(layout, segment)) * sizeof(float));
    program->output_ids = carve(program, n_outputs * STEP_MAX_TOP_K * sizeof(int32_t));
}

void *cpu_program_new(struct backend *backend, const struct program_source *source,
                      struct error *err) {
    struct cpu_program *program = calloc(1, sizeof *program);
    if (!program) {
        error_set(err, "out of memory");
        return NULL;
    }
    program->cpu = (struct cpu *)backend;
    program->source = *source;
    program->n_threads = backend->info.n_threads;
    if (source->max_threads && source->max_threads < program->n_threads)
        program->n_threads = source->max_threads;
    carve_buffers(program);
    program->memory = platform_map(program->memory_bytes, PAGES_HUGE);
    if (!program->memory) {
        error_set(err, "the system refused %s of memory", units_size(program->memory_bytes).text);
        free(program);
        return NULL;
    }
    carve_buffers(program);
    return program;
}

void cpu_program_free(struct backend *backend, void *program) {
    (void)backend;
    struct cpu_program *freed = program;
    platform_unmap(freed->memory, freed->memory_bytes);
    free(freed);
}

struct watched_job {
    const struct cpu_program *program;
    pool_task *task;
    const void *job;
};

static void run_if_wanted(const void *context, size_t index, void *scratch) {
    const struct watched_job *watched = context;
    if (!cpu_is_abandoned(watched->program))
        watched->task(watched->job, index, scratch);
}

void cpu_run_tasks(const struct cpu_program *program, size_t n_tasks, pool_task *task,
                   const void *job) {
    pool_run(program->cpu->pool, program->n_threads, n_tasks, run_if_wanted,
             &(struct watched_job){program, task, job});
}

static struct step_result whole_value(const struct cpu_program *program, uint32_t index,
                                      bool suspended) {
    const struct cpu_value value = cpu_value(program, index);
    return (struct step_result){
        .suspended = suspended, .values = value.data, .n_values = value.n_rows * value.width};
}

static struct step_result run_ops(struct cpu_program *program, uint32_t index) {
    const struct segment *segment = program->source.segment;
    while (index < program->step.last_value && !cpu_is_abandoned(program)) {
        const struct op *op = &segment->ops[index];
        if (op->kind == OP_REDUCE)
            return whole_value(program, op->inputs[0], true);
        if (cpu_value(program, index + 1).n_rows == 0)
            index++;
        else
            index += (runners[op->kind] ? runners[op->kind] : cpu_run_by_rows)(program, index);
    }
    return program->step.gives_logits ? cpu_cut_logits(program)
                                      : whole_value(program, program->step.last_value, false);
}

bool cpu_program_run(struct backend *backend, void *program, const struct program_step *step,
                     uint32_t first_op, const float *input, struct step_result *result,
                     struct error *err) {
    (void)backend, (void)err;
    struct cpu_program *running = program;
    running->step = *step;
    if (first_op == 0) {
        cores_bind(running->cpu->cores, 0);
        cpu_copy_pages(running);
        cpu_prepare_turns(running);
    }
    const struct cpu_value first = cpu_value(running, first_op);
    if (first.n_rows)
        memmove(first.data, input, first.n_rows * first.width * sizeof(float));
    *result = run_ops(running, first_op);
    if (cpu_is_abandoned(running))
        *result = (struct step_result){0};
    return true;
}
