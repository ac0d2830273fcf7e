/* The operations that make each row by itself. */
#include <string.h>

#include "engine/exec/cpu/program.h"
#include "kernels/elementary.h"
#include "kernels/numbers.h"
#include "kernels/rope.h"
#include "kernels/top.h"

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
        job->program->cpu->kernels.norm(x + i, weight->data, weight->shape.n_cols,
                                        job->op->norm.epsilon, out + i);
}

static void rope_row(const struct rows_job *job, size_t row, const float *x, float *out) {
    const struct rope *rope = &job->program->source.segment->ropes[job->op->rope.index];
    const bool is_long = job->op->rope.follows_length && job->program->step.step->rows[row].is_long;
    const float *turns = turns_of(job->program, job->op->rope.index + is_long, row);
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
    memcpy(out + job->op->pad.n_before, x, job->x.width * sizeof *out);
}

static void cap_row(const struct rows_job *job, size_t row, const float *x, float *out) {
    (void)row;
    const float cap = job->op->cap.limit;
    for (size_t i = 0; i < job->out.width; i++)
        out[i] = cap - 2 * cap / (elementary_exp(2 * x[i] / cap) + 1);
}

static void route_row(const struct rows_job *job, size_t row, const float *x, float *out) {
    (void)row;
    const struct kernels *kernels = &job->program->cpu->kernels;
    const size_t n_used = job->op->route.n_used;
    int32_t ids[MAX_USED_EXPERTS];
    top_k(kernels, x, job->x.width, n_used, out, ids);
    const float total = kernels->sum_exp(out, n_used, out[0], 1, out);
    for (size_t i = 0; i < n_used; i++) {
        out[i] /= total;
        out[n_used + i] = (float)ids[i];
    }
}

static void slice_row(const struct rows_job *job, size_t row, const float *x, float *out) {
    (void)row;
    const size_t count = job->op->slice.count;
    for (size_t i = 0; i < job->out.width / count; i++)
        memcpy(out + i * count, x + i * job->op->slice.period + job->op->slice.first,
               count * sizeof *out);
}

static void modulate(const struct rows_job *job, const float *gates, const float *x, size_t n,
                     float *out) {
    const struct kernels *kernels = &job->program->cpu->kernels;
    if (job->op->modulate.function == MODULATE_SILU)
        kernels->gate(activation_get(ACTIVATION_SILU), gates, x, n, out);
    else
        kernels->sigmoid_gate(gates, x, n, out);
}

static void modulate_row(const struct rows_job *job, size_t row, const float *x, float *out) {
    const struct cpu_value gate = cpu_value(job->program, job->op->inputs[MODULATE_GATE]);
    if (gate.width > 1) {
        modulate(job, gate.data + row * gate.width, x, gate.width, out);
        return;
    }
    float factor;
    modulate(job, gate.data + row, &(float){1}, 1, &factor);
    for (size_t i = 0; i < job->out.width; i++)
        out[i] = x[i] * factor;
}

static size_t rows_per_task(const struct rows_job *job) {
    return cpu_rows_per_task(job->op->kind == OP_ROUTE ? 8 * job->x.width : job->out.width);
}

static void run_rows(const void *context, size_t index, void *scratch) {
    (void)scratch;
    const struct rows_job *job = context;
    const size_t width = job->out.width, n_rows = rows_per_task(job);
    for (size_t row = index * n_rows; row < min_size((index + 1) * n_rows, job->out.n_rows); row++)
        job->run_row(job, row, job->x.data + row * job->x.width, job->out.data + row * width);
}

uint32_t cpu_run_by_rows(struct cpu_program *program, uint32_t index) {
    static void (*const row_runners[OP_KIND_COUNT])(const struct rows_job *, size_t, const float *,
                                                    float *) = {
        [OP_NORM] = norm_row,   [OP_ROPE] = rope_row,   [OP_ADD] = add_row,
        [OP_PICK] = pick_row,   [OP_PAD] = pad_row,     [OP_CAP] = cap_row,
        [OP_ROUTE] = route_row, [OP_SLICE] = slice_row, [OP_MODULATE] = modulate_row};
    const struct op *op = &program->source.segment->ops[index];
    const struct rows_job job = {program,
                                 op,
                                 &program->source.bindings[index],
                                 cpu_value(program, op->inputs[0]),
                                 cpu_value(program, index + 1),
                                 row_runners[op->kind]};
    cpu_run_tasks(program, divide_up(job.out.n_rows, rows_per_task(&job)), run_rows, &job);
    return 1;
}
