/* OP_STORE. */
#include "engine/exec/cpu/row_cache.h"

#include <assert.h>

#include "kernels/numbers.h"

static_assert((int)ROW_MAX_SIZE == MAX_HEAD_SIZE && (int)ROW_MAX_HEADS == MAX_SHARING_HEADS,
              "the kernels take all that is valid");

struct store_job {
    const struct cpu_program *program;
    const struct cpu_state *cache;
    struct cpu_value x;
};

static void store_rows(const void *context, size_t index, void *scratch) {
    (void)scratch;
    const struct store_job *job = context;
    const struct page_side side = cpu_row_side(job->cache);
    const size_t n_rows = cpu_rows_per_task(job->x.width), ratio = job->cache->shape.ratio;
    for (size_t i = index * n_rows; i < min_size((index + 1) * n_rows, job->x.n_rows); i++) {
        const struct step_row row = job->program->step.step->rows[i];
        if ((row.position + 1) % ratio != 0)
            continue;
        for (size_t head = 0; head < job->cache->shape.n_heads; head++)
            row_store(
                &job->program->cpu->kernels, &side,
                job->x.data + i * job->x.width + head * side.size,
                cpu_cached_row(job->program, job->cache, row.sequence, row.position / ratio, head));
    }
}

uint32_t cpu_run_store(struct cpu_program *program, uint32_t index) {
    const struct store_job job = {
        .program = program,
        .cache = program->source.bindings[index].state,
        .x = cpu_value(program, program->source.segment->ops[index].inputs[0])};
    /* A trace of a NaN looks at every value. */
    memset(cpu_value(program, index + 1).data, 0, job.x.n_rows * sizeof(float));
    cpu_run_tasks(program, divide_up(job.x.n_rows, cpu_rows_per_task(job.x.width)), store_rows,
                  &job);
    return 1;
}
