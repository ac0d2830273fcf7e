#include "engine/exec/cpu/rows.h"

#include "kernels/lanes.h"
#include "kernels/numbers.h"
#include "kernels/top.h"

static void norm_row(const struct rows_job *job, size_t row, const float *x, float *out) {
    (void)row;
    const struct cpu_weight *weight = job->binding->weights[0];
    for (size_t i = 0; i < job->out.width; i += weight->shape.n_cols)
        job->program->cpu->kernels.norm(x + i, weight->data, weight->shape.n_cols,
                                        job->op->norm.epsilon, out + i);
}

/* The part of an optional vector that belongs to the run from that column on. */
static const float *run_of(const struct cpu_weight *vector, size_t first) {
    return vector ? (const float *)vector->data + first % vector->shape.n_cols : NULL;
}

static void group_norm_row(const struct rows_job *job, size_t row, const float *x, float *out) {
    (void)row;
    const size_t size = job->op->group_norm.size;
    const bool is_centred = job->op->group_norm.is_centred;
    for (size_t first = 0; first < job->out.width; first += size, x += size, out += size) {
        const float mean = is_centred ? lanes_dot(x, NULL, size) / (float)size : 0;
        for (size_t i = 0; is_centred && i < size; i++)
            out[i] = x[i] - mean;
        job->program->cpu->kernels.norm(is_centred ? out : x,
                                        run_of(job->binding->weights[0], first), size,
                                        job->op->group_norm.epsilon, out);
        const float *bias = run_of(job->binding->weights[1], first);
        for (size_t i = 0; bias && i < size; i++)
            out[i] += bias[i];
    }
}

static void scale_row(const struct rows_job *job, size_t row, const float *x, float *out) {
    (void)row;
    const struct cpu_weight *weight = job->binding->weights[0];
    const float *factors = cpu_vector(job->binding, 0);
    const bool has_row = weight && weight->shape.n_cols > 1;
    const float factor = job->op->scale.factor * (weight && !has_row ? *factors : 1);
    for (size_t i = 0; i < job->out.width; i++)
        out[i] = x[i] * factor * (has_row ? factors[i] : 1);
}

static void activate_row(const struct rows_job *job, size_t row, const float *x, float *out) {
    const float *factors = rows_input(job, 1, row);
    function_apply(&job->program->cpu->kernels, job->op->activate, x, job->out.width, out);
    for (size_t i = 0; factors && i < job->out.width; i++)
        out[i] *= factors[i];
}

static void dot_row(const struct rows_job *job, size_t row, const float *x, float *out) {
    const size_t size = job->op->dot.size;
    for (size_t i = 0; i < job->out.width; i++)
        out[i] = lanes_dot(x + i * size, rows_input(job, 1, row) + i * size, size);
}

static void join_row(const struct rows_job *job, size_t row, const float *x, float *out) {
    const size_t n_first = job->x.width;
    memcpy(out, x, n_first * sizeof *out);
    memcpy(out + n_first, rows_input(job, 1, row), (job->out.width - n_first) * sizeof *out);
}

static void add_row(const struct rows_job *job, size_t row, const float *x, float *out) {
    const size_t width = job->out.width;
    const float *other = rows_input(job, 1, row);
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
        out[i] = 2 * x[i] / cap;
    job->program->cpu->kernels.sum_exp(out, job->out.width, 0, 1, out);
    for (size_t i = 0; i < job->out.width; i++)
        out[i] = cap - 2 * cap / (out[i] + 1);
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

static void biased_route_row(const struct rows_job *job, size_t row, const float *x, float *out) {
    const struct router_row scored = {.scores = x,
                                      .n_experts = job->x.width,
                                      .bias = cpu_vector(job->binding, 0),
                                      .named = rows_input(job, 1, row)};
    routing_choose(&job->program->cpu->kernels, &job->op->biased_route, &scored, out);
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
    const uint32_t kind = job->op->kind;
    if (kind == OP_ROUTE || kind == OP_BIASED_ROUTE || kind == OP_STREAM_WEIGHTS)
        return cpu_rows_per_task(8 * job->x.width);
    return cpu_rows_per_task(kind == OP_DOT ? job->x.width : job->out.width);
}

static void run_rows(const void *context, size_t index, void *scratch) {
    (void)scratch;
    const struct rows_job *job = context;
    const size_t width = job->out.width, n_rows = rows_per_task(job);
    for (size_t row = index * n_rows; row < min_size((index + 1) * n_rows, job->out.n_rows); row++)
        job->run_row(job, row, job->x.data + row * job->x.width, job->out.data + row * width);
}

uint32_t cpu_run_by_rows(struct cpu_program *program, uint32_t index) {
    static row_function *const row_runners[OP_KIND_COUNT] = {
        [OP_NORM] = norm_row,
        [OP_GROUP_NORM] = group_norm_row,
        [OP_ROPE] = rope_row,
        [OP_PART_ROPE] = part_rope_row,
        [OP_TEMPERATURE] = temperature_row,
        [OP_ADD] = add_row,
        [OP_PICK] = pick_row,
        [OP_PAD] = pad_row,
        [OP_CAP] = cap_row,
        [OP_SCALE] = scale_row,
        [OP_ACTIVATE] = activate_row,
        [OP_DOT] = dot_row,
        [OP_JOIN] = join_row,
        [OP_ROUTE] = route_row,
        [OP_BIASED_ROUTE] = biased_route_row,
        [OP_SLICE] = slice_row,
        [OP_MODULATE] = modulate_row,
        [OP_STREAM_WEIGHTS] = stream_weights_row,
        [OP_COLLAPSE] = collapse_row,
        [OP_EXPAND] = expand_row,
    };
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
