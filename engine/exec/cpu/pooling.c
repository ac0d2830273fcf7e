/* OP_POOL. A task is some columns, and takes the step's runs in order, as in recurrent.c.
 *
 * A softmax is kept as it runs: the largest gate so far, and the total weight and the weighted sum
 * relative to that. With overlap there is a second one, of the first halves, from which the next
 * block starts. */
#include "engine/exec/cpu/program.h"
#include "kernels/numbers.h"

enum { COLS = 128 };
enum { LARGEST, WEIGHT, SUM, N_PARTS };

struct mean {
    float parts[N_PARTS][COLS];
};

struct pool_job {
    const struct cpu_program *program;
    const struct op *op;
    const struct cpu_state *state;
    const float *biases; /* optional */
    struct cpu_value x, out;
};

static void clear(struct mean *mean) {
    *mean = (struct mean){0};
    for (size_t i = 0; i < COLS; i++)
        mean->parts[LARGEST][i] = -INFINITY;
}

/* Adds the `n` columns of a row from `col` on. */
static void add(const struct pool_job *job, size_t row, size_t col, size_t n, struct mean *mean) {
    const size_t place = job->program->step.step->rows[row].position % job->op->pool.ratio;
    const float *x = job->x.data + row * job->x.width + col;
    const float *gates = cpu_input_row(job->program, job->op, 1, row);
    float *largest = mean->parts[LARGEST], own[COLS], gaps[COLS];
    for (size_t i = 0; i < n; i++) {
        own[i] = (gates ? gates[col + i] : 0) +
                 (job->biases ? job->biases[place * job->x.width + col + i] : 0);
        gaps[i] = -fabsf(own[i] - largest[i]);
    }
    function_apply(&job->program->cpu->kernels, function_alone(FUNCTION_EXP), gaps, n, gaps);
    for (size_t i = 0; i < n; i++) {
        const bool is_larger = own[i] > largest[i];
        const float keep = is_larger ? gaps[i] : 1, take = is_larger ? 1 : gaps[i];
        mean->parts[WEIGHT][i] = mean->parts[WEIGHT][i] * keep + take;
        mean->parts[SUM][i] = mean->parts[SUM][i] * keep + x[i] * take;
        largest[i] = is_larger ? own[i] : largest[i];
    }
}

static void pool_row(const struct pool_job *job, size_t row, size_t col, size_t n,
                     struct mean means[2]) {
    const size_t width = job->out.width;
    if (job->program->step.step->rows[row].position % job->op->pool.ratio == 0) {
        means[0] = means[1];
        clear(&means[1]);
    }
    add(job, row, job->x.width - width + col, n, &means[0]);
    if (job->op->pool.overlaps)
        add(job, row, col, n, &means[1]);
    for (size_t i = 0; i < n; i++)
        job->out.data[row * width + col + i] = means->parts[SUM][i] / means->parts[WEIGHT][i];
}

static void pool_columns(const void *context, size_t index, void *scratch) {
    (void)scratch;
    const struct pool_job *job = context;
    const struct step *step = job->program->step.step;
    const size_t width = job->out.width, col = index * COLS, n = min_size(COLS, width - col);
    const size_t n_kept = job->state->shape.key_size;
    for (size_t r = 0, row = 0; r < step->n_runs; r++) {
        const struct state_run *run = &step->runs[r];
        struct mean means[2];
        clear(&means[0]);
        clear(&means[1]);
        for (size_t i = 0; run->from != SLOT_NONE && i < n_kept; i++)
            memcpy(means[i / N_PARTS].parts[i % N_PARTS],
                   cpu_slot(job->state, run->from) + i * width + col, n * sizeof(float));
        for (const size_t end = row + run->n_rows; row < end; row++)
            pool_row(job, row, col, n, means);
        for (size_t i = 0; i < n_kept; i++)
            memcpy(cpu_slot(job->state, run->to) + i * width + col,
                   means[i / N_PARTS].parts[i % N_PARTS], n * sizeof(float));
    }
}

uint32_t cpu_run_pool(struct cpu_program *program, uint32_t index) {
    const struct op *op = &program->source.segment->ops[index];
    const struct op_binding *binding = &program->source.bindings[index];
    const struct pool_job job = {.program = program,
                                 .op = op,
                                 .state = binding->state,
                                 .biases = cpu_vector(binding, 0),
                                 .x = cpu_value(program, op->inputs[0]),
                                 .out = cpu_value(program, index + 1)};
    cpu_run_tasks(program, divide_up(job.out.width, COLS), pool_columns, &job);
    return 1;
}
