/* The operations that make each row by itself. */
#include <string.h>

#include "engine/exec/cpu/state.h"
#include "kernels/elementary.h"
#include "kernels/numbers.h"
#include "kernels/rope.h"

struct rows_job {
    const struct cpu_program *program;
    const struct op *op;
    const struct op_binding *binding;
    struct cpu_value x, out;
    void (*run_row)(const struct rows_job *job, size_t row, const float *x, float *out);
};

static float *turns_of(const struct cpu_program *program, size_t rope, size_t row) {
    return program->turns + (rope * program->source.segment->limits.n_rows + row) * MAX_HEAD_SIZE;
}

static void find_turns(const void *job, size_t row, void *scratch) {
    (void)scratch;
    const struct cpu_program *program = job;
    for (size_t i = 0; i < program->source.segment->n_ropes; i++) {
        const struct rope *rope = &program->source.segment->ropes[i];
        rope_turns(rope->frequencies, rope->n_pairs, rope->magnitude,
                   program->step.step->rows[row].position, turns_of(program, i, row));
    }
}

void cpu_prepare_turns(struct cpu_program *program) {
    cpu_run_tasks(program, program->step.step->n_rows, find_turns, program);
}

static void norm_row(const struct rows_job *job, size_t row, const float *x, float *out) {
    (void)row;
    const struct cpu_weight *weight = job->binding->weights[0];
    for (size_t i = 0; i < job->out.width; i += weight->shape.n_cols)
        job->program->cpu->kernels.norm(x + i, weight->data, weight->shape.n_cols, job->op->scalar,
                                        out + i);
}

static void rope_row(const struct rows_job *job, size_t row, const float *x, float *out) {
    const struct rope *rope = &job->program->source.segment->ropes[job->op->resource];
    const bool is_long =
        job->op->variant == ROPE_BY_LENGTH && job->program->step.step->rows[row].is_long;
    const float *turns = turns_of(job->program, job->op->resource + is_long, row);
    if (2 * rope->n_pairs < rope->head_size)
        memcpy(out, x, job->out.width * sizeof *x);
    for (size_t i = 0; i < job->out.width; i += rope->head_size)
        (rope->pairing == ROPE_ADJACENT ? rope_rotate_adjacent
                                        : rope_rotate_halves)(turns, rope->n_pairs, x + i, out + i);
}

static void add_row(const struct rows_job *job, size_t row, const float *x, float *out) {
    const size_t width = job->out.width;
    const float *other = cpu_value(job->program, job->op->inputs[1]).data + row * width;
    for (size_t i = 0; i < width; i++)
        out[i] = x[i] + other[i];
}

static void pick_row(const struct rows_job *job, size_t row, const float *x, float *out) {
    (void)x;
    const size_t picked = job->program->step.step->outputs[row].row;
    memcpy(out, job->x.data + picked * job->x.width, job->x.width * sizeof *out);
}

static void pad_row(const struct rows_job *job, size_t row, const float *x, float *out) {
    (void)row;
    memset(out, 0, job->out.width * sizeof *out);
    memcpy(out + job->op->resource, x, job->x.width * sizeof *out);
}

static void cap_row(const struct rows_job *job, size_t row, const float *x, float *out) {
    (void)row;
    const float cap = job->op->scalar;
    for (size_t i = 0; i < job->out.width; i++)
        out[i] = cap - 2 * cap / (elementary_exp(2 * x[i] / cap) + 1);
}

static void run_rows(const void *context, size_t index, void *scratch) {
    (void)scratch;
    const struct rows_job *job = context;
    const size_t width = job->out.width, n_rows = cpu_rows_per_task(width);
    for (size_t row = index * n_rows; row < min_size((index + 1) * n_rows, job->out.n_rows); row++)
        job->run_row(job, row, job->x.data + row * job->x.width, job->out.data + row * width);
}

uint32_t cpu_run_by_rows(struct cpu_program *program, uint32_t index) {
    static void (*const row_runners[OP_KIND_COUNT])(const struct rows_job *, size_t, const float *,
                                                    float *) = {
        [OP_NORM] = norm_row, [OP_ROPE] = rope_row, [OP_ADD] = add_row,
        [OP_PICK] = pick_row, [OP_PAD] = pad_row,   [OP_CAP] = cap_row};
    const struct op *op = &program->source.segment->ops[index];
    const struct rows_job job = {program,
                                 op,
                                 &program->source.bindings[index],
                                 cpu_value(program, op->inputs[0]),
                                 cpu_value(program, index + 1),
                                 row_runners[op->kind]};
    cpu_run_tasks(program, divide_up(job.out.n_rows, cpu_rows_per_task(job.out.width)), run_rows,
                  &job);
    return 1;
}
