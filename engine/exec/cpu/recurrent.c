/* OP_CONVOLVE and OP_DELTA_NET. A task is some columns or one head, and takes the step's runs in
 * order, so a run may start from the slot that an earlier one wrote. */
#include <assert.h>
#include <string.h>

#include "engine/exec/cpu/program.h"
#include "kernels/elementary.h"
#include "kernels/numbers.h"

enum { CONVOLVED_COLS = 512, CHUNK_TOKENS = 64 };
/* Under the root, as in the publishers' code, whatever the model's own epsilon is. */
#define LENGTH_EPSILON 1e-6F

static_assert((int)HEAD_SIZE_MULTIPLE == DELTA_STRIP, "a state's rows are whole strips");

struct recurrent_job {
    const struct cpu_program *program;
    const struct op *op;
    const struct op_binding *binding;
    const struct cpu_state *state;
    struct cpu_value inputs[MAX_OP_INPUTS], out;
};

/* Input `index` of a run, counted from the oldest one that its slot remembers. */
static const float *convolved_input(const struct recurrent_job *job, const struct state_run *run,
                                    size_t first_row, size_t index, size_t first_col) {
    static const float zeros[CONVOLVED_COLS];
    const size_t n_kept = job->state->shape.key_size, width = job->out.width;
    if (index >= n_kept)
        return job->inputs->data + (first_row + index - n_kept) * width + first_col;
    return run->from == SLOT_NONE ? zeros
                                  : cpu_slot(job->state, run->from) + index * width + first_col;
}

static void convolve_columns(const void *context, size_t index, void *scratch) {
    (void)scratch;
    const struct recurrent_job *job = context;
    const struct step *step = job->program->step.step;
    const size_t width = job->out.width, col = index * CONVOLVED_COLS;
    const size_t n_kept = job->state->shape.key_size, dilation = (size_t)job->op->convolve.gap + 1;
    struct convolution c = {.n_taps = n_kept / dilation + 1,
                            .n = min_size(CONVOLVED_COLS, width - col)};
    for (size_t tap = 0; tap < c.n_taps; tap++)
        c.factors[tap] = cpu_vector(job->binding, 0) + tap * width + col;
    for (size_t r = 0, first_row = 0; r < step->n_runs; first_row += step->runs[r++].n_rows) {
        const struct state_run *run = &step->runs[r];
        for (size_t row = 0; row < run->n_rows; row++) {
            for (size_t tap = 0; tap < c.n_taps; tap++)
                c.inputs[tap] = convolved_input(job, run, first_row, row + tap * dilation, col);
            c.out = job->out.data + (first_row + row) * width + col;
            job->program->cpu->kernels.convolve(&c);
        }
        for (size_t kept = 0; kept < n_kept; kept++)
            memcpy(cpu_slot(job->state, run->to) + kept * width + col,
                   convolved_input(job, run, first_row, run->n_rows + kept, col),
                   c.n * sizeof(float));
    }
}

struct chunk {
    float queries[CHUNK_TOKENS * MAX_HEAD_SIZE], keys[CHUNK_TOKENS * MAX_HEAD_SIZE];
    float row_decays[CHUNK_TOKENS * MAX_HEAD_SIZE], decayed_keys[CHUNK_TOKENS * MAX_HEAD_SIZE];
    float decays[CHUNK_TOKENS], betas[CHUNK_TOKENS];
    float query_scales[MAX_HEAD_SIZE], key_scales[MAX_HEAD_SIZE];
};
static_assert(sizeof(struct chunk) <= CPU_SCRATCH_BYTES, "a chunk fits a thread's scratch");

static float softplus(float x) {
    return x > 20 ? x : elementary_log(1 + elementary_exp(x));
}

static void find_row_decays(const struct recurrent_job *job, size_t head, size_t row,
                            struct chunk *chunk, size_t token) {
    const size_t n = job->state->shape.key_size;
    const struct kernels *kernels = &job->program->cpu->kernels;
    const float *alphas = cpu_input_row(job->program, job->op, DELTA_ALPHAS, row) + head * n;
    const float *biases = cpu_vector(job->binding, DELTA_BIASES) + head * n;
    float *decays = chunk->row_decays + token * n;
    for (size_t i = 0; i < n; i++)
        decays[i] = alphas[i] + biases[i];
    function_apply(kernels,
                   (struct activating){.function = FUNCTION_SIGMOID,
                                       .scale = -cpu_vector(job->binding, DELTA_RATES)[head],
                                       .gain = job->op->delta_net.floor},
                   decays, n, decays);
    function_apply(kernels, function_alone(FUNCTION_EXP), decays, n, decays);
    for (size_t i = 0; i < n; i++)
        chunk->decayed_keys[token * n + i] = chunk->keys[token * n + i] * decays[i];
    chunk->decays[token] = 1;
}

static void prepare_token(const struct recurrent_job *job, size_t head, size_t row,
                          struct chunk *chunk, size_t token) {
    const struct cpu_value *inputs = job->inputs;
    const size_t n = job->state->shape.key_size, n_heads = job->state->shape.n_heads;
    const size_t n_key_heads = inputs[DELTA_KEYS].width / n;
    const size_t key_head =
        job->op->delta_net.is_tiled ? head % n_key_heads : head / (n_heads / n_key_heads);
    const size_t at = (row * n_key_heads + key_head) * n;
    const struct kernels *kernels = &job->program->cpu->kernels;
    kernels->norm(inputs[DELTA_QUERIES].data + at, chunk->query_scales, n,
                  LENGTH_EPSILON / (float)n, chunk->queries + token * n);
    kernels->norm(inputs[DELTA_KEYS].data + at, chunk->key_scales, n, LENGTH_EPSILON / (float)n,
                  chunk->keys + token * n);
    chunk->betas[token] =
        1 / (1 + elementary_exp(0 - inputs[DELTA_BETAS].data[row * n_heads + head]));
    if (job->op->delta_net.floor < 0) {
        find_row_decays(job, head, row, chunk, token);
        return;
    }
    const float alpha = inputs[DELTA_ALPHAS].data[row * n_heads + head];
    chunk->decays[token] =
        elementary_exp(cpu_vector(job->binding, DELTA_RATES)[head] *
                       softplus(alpha + cpu_vector(job->binding, DELTA_BIASES)[head]));
}

static void run_head(const void *context, size_t head, void *scratch) {
    const struct recurrent_job *job = context;
    const struct step *step = job->program->step.step;
    const struct state_shape *shape = &job->state->shape;
    const size_t head_floats = (size_t)shape->key_size * shape->value_size;
    struct chunk *chunk = scratch;
    assert(shape->key_size > 0);
    for (size_t i = 0; i < shape->key_size; i++) { /* an RMS norm leaves the root of the size */
        chunk->key_scales[i] = 1 / sqrtf((float)shape->key_size);
        chunk->query_scales[i] = 1 / (float)shape->key_size;
    }
    struct delta_rule rule = {.key_size = shape->key_size,
                              .value_size = shape->value_size,
                              .queries = chunk->queries,
                              .keys = chunk->keys,
                              .decays = chunk->decays,
                              .betas = chunk->betas,
                              .row_decays = job->op->delta_net.floor < 0 ? chunk->row_decays : NULL,
                              .decayed_keys = chunk->decayed_keys,
                              .stride = job->out.width};
    for (size_t r = 0, row = 0; r < step->n_runs; r++) {
        const struct state_run *run = &step->runs[r];
        rule.to = cpu_slot(job->state, run->to) + head * head_floats;
        rule.from = run->from == SLOT_NONE ? memset(rule.to, 0, head_floats * sizeof(float))
                                           : cpu_slot(job->state, run->from) + head * head_floats;
        for (const size_t end = row + run->n_rows; row < end; row += rule.n_tokens) {
            rule.n_tokens = min_size(CHUNK_TOKENS, end - row);
            for (size_t token = 0; token < rule.n_tokens; token++)
                prepare_token(job, head, row + token, chunk, token);
            const size_t at = row * rule.stride + head * shape->value_size;
            rule.values = job->inputs[DELTA_VALUES].data + at;
            rule.out = job->out.data + at;
            job->program->cpu->kernels.delta_rule(&rule);
            rule.from = rule.to;
        }
    }
}

static struct recurrent_job job_for(const struct cpu_program *program, uint32_t index) {
    struct recurrent_job job = {.program = program,
                                .op = &program->source.segment->ops[index],
                                .binding = &program->source.bindings[index],
                                .state = program->source.bindings[index].state,
                                .out = cpu_value(program, index + 1)};
    for (size_t i = 0; i < MAX_OP_INPUTS; i++)
        job.inputs[i] = cpu_value(program, job.op->inputs[i]);
    return job;
}

uint32_t cpu_run_convolve(struct cpu_program *program, uint32_t index) {
    const struct recurrent_job job = job_for(program, index);
    cpu_run_tasks(program, divide_up(job.out.width, CONVOLVED_COLS), convolve_columns, &job);
    return 1;
}

uint32_t cpu_run_delta_net(struct cpu_program *program, uint32_t index) {
    const struct recurrent_job job = job_for(program, index);
    cpu_run_tasks(program, job.state->shape.n_heads, run_head, &job);
    return 1;
}
