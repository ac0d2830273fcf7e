/* The operations on a row that depend on its position. */
#include "engine/exec/cpu/rows.h"
#include "kernels/elementary.h"
#include "kernels/rope.h"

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

static void rotate(const struct rope *rope, const float *turns, const float *x, float *out) {
    (rope->pairing == ROPE_ADJACENT ? rope_rotate_adjacent
                                    : rope_rotate_halves)(turns, rope->n_pairs, x, out);
}

void rope_row(const struct rows_job *job, size_t row, const float *x, float *out) {
    const struct rope *rope = &job->program->source.segment->ropes[job->op->rope.index];
    const bool is_long = job->op->rope.follows_length && job->program->step.step->rows[row].is_long;
    const float *turns = turns_of(job->program, job->op->rope.index + is_long, row);
    if (2 * rope->n_pairs < rope->head_size)
        memcpy(out, x, job->out.width * sizeof *x);
    for (size_t i = 0; i < job->out.width; i += rope->head_size)
        rotate(rope, turns, x + i, out + i);
}

void part_rope_row(const struct rows_job *job, size_t row, const float *x, float *out) {
    const struct part_rope *part = &job->op->part_rope;
    const struct rope *rope = &job->program->source.segment->ropes[part->index];
    const uint32_t position = job->program->step.step->rows[row].position;
    float turns[MAX_HEAD_SIZE];
    if (part->block > 1)
        rope_turns(rope->frequencies, rope->n_pairs, rope->magnitude,
                   position - position % part->block, turns);
    else
        memcpy(turns, turns_of(job->program, part->index, row), sizeof *turns * 2 * rope->n_pairs);
    for (size_t i = 0; part->is_inverse && i < rope->n_pairs; i++)
        turns[rope->n_pairs + i] *= -1;
    memcpy(out, x, job->out.width * sizeof *x);
    for (size_t i = part->first; i < job->out.width; i += part->head_size)
        rotate(rope, turns, x + i, out + i);
}

void temperature_row(const struct rows_job *job, size_t row, const float *x, float *out) {
    const uint32_t n_periods =
        job->program->step.step->rows[row].position / job->op->temperature.period;
    const float factor = 1 + job->op->temperature.slope * elementary_log(1 + (float)n_periods);
    for (size_t i = 0; i < job->out.width; i++)
        out[i] = x[i] * factor;
}
