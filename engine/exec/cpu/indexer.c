/* OP_INDEX. A task is one row. When those are too few to keep the threads busy, it is a part of a
 * row's keys, and a second job takes the best of the parts' best. */
#include <assert.h>

#include "engine/exec/cpu/row_cache.h"
#include "kernels/numbers.h"
#include "kernels/selection.h"

struct scratch {
    struct row_scratch kernel;
    struct candidate candidates[2 * MAX_SELECTED];
};
static_assert(sizeof(struct scratch) <= CPU_SCRATCH_BYTES, "a row fits a thread's scratch");

struct index_job {
    const struct cpu_program *program;
    const struct op *op;
    const struct cpu_state *keys;
    struct row_attention scoring;
    struct cpu_value out;
    size_t n_parts; /* of each row */
};

static size_t count_keys(const struct index_job *job, size_t row) {
    return ((size_t)job->program->step.step->rows[row].position + 1) / job->keys->shape.ratio;
}

static struct best_candidates none_yet(const struct index_job *job, struct scratch *scratch) {
    return (struct best_candidates){.items = scratch->candidates, .k = job->out.width};
}

static void offer_keys(const struct index_job *job, size_t row, size_t first, size_t end,
                       struct row_scratch *scratch, struct best_candidates *best) {
    const size_t sequence = job->program->step.step->rows[row].sequence;
    row_take_queries(&job->scoring, cpu_input_row(job->program, job->op, INDEX_QUERIES, row), NULL,
                     scratch);
    for (; first < end; first += ROW_CHUNK) {
        struct row_list list;
        float ranks[ROW_CHUNK];
        list.n_rows = min_size(ROW_CHUNK, end - first);
        cpu_list_rows(job->program, job->keys, sequence, 0,
                      (struct row_run){.first = first, .count = list.n_rows}, list.parts[ROW_KEYS]);
        row_rank(&job->scoring, &list, cpu_input_row(job->program, job->op, INDEX_WEIGHTS, row),
                 scratch, ranks);
        best_offer_scores(best, ranks, list.n_rows, (uint32_t)first);
    }
}

static struct candidate *part_at(const struct index_job *job, size_t index) {
    return (struct candidate *)job->program->cpu->partials + index * job->out.width;
}

static void run_part(const void *context, size_t index, void *memory) {
    const struct index_job *job = context;
    struct scratch *scratch = memory;
    const size_t row = index / job->n_parts, part = index % job->n_parts, n = count_keys(job, row);
    if (n <= job->out.width)
        return;
    struct best_candidates best = none_yet(job, scratch);
    offer_keys(job, row, n * part / job->n_parts, n * (part + 1) / job->n_parts, &scratch->kernel,
               &best);
    best_cut(&best);
    for (size_t i = 0; i < best.k; i++)
        part_at(job, index)[i] = i < best.count ? best.items[i] : (struct candidate){0};
}

static void run_row(const void *context, size_t row, void *memory) {
    const struct index_job *job = context;
    struct scratch *scratch = memory;
    struct best_candidates best = none_yet(job, scratch);
    const size_t n = count_keys(job, row);
    float *out = job->out.data + row * job->out.width;
    if (n <= best.k) {
        for (size_t i = 0; i < best.k; i++)
            out[i] = i < n ? (float)i : -1;
        return;
    }
    if (job->n_parts == 1)
        offer_keys(job, row, 0, n, &scratch->kernel, &best);
    else
        best_offer(&best, part_at(job, row * job->n_parts), job->n_parts * best.k);
    best_write(&best, out);
}

uint32_t cpu_run_index(struct cpu_program *program, uint32_t index) {
    const struct op *op = &program->source.segment->ops[index];
    struct index_job job = {.program = program,
                            .op = op,
                            .keys = cpu_cache_of(program, op->inputs[INDEX_KEYS]),
                            .out = cpu_value(program, index + 1)};
    assert(job.keys);
    job.scoring.plain = (struct attention){
        .page = {.kernels = &program->cpu->kernels, .keys = cpu_row_side(job.keys)},
        .n_heads = cpu_value(program, op->inputs[INDEX_QUERIES]).width / job.keys->shape.key_size};
    const size_t n_fitting =
        CPU_PARTIALS_FLOATS * sizeof(float) / sizeof(struct candidate) / job.out.width;
    job.n_parts = max_size(min_size(program->n_threads, n_fitting) / job.out.n_rows, 1);
    if (job.n_parts > 1)
        cpu_run_tasks(program, job.out.n_rows * job.n_parts, run_part, &job);
    cpu_run_tasks(program, job.out.n_rows, run_row, &job);
    return 1;
}
