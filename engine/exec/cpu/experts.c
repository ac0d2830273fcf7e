/* OP_EXPERTS. Rows are copied into the order of their experts, so that each expert's weights are
 * read once for all of its rows. Each row then adds its experts' results up, the best first. */
#include <string.h>

#include "engine/exec/cpu/tile.h"
#include "kernels/numbers.h"

/* A product for every batch, with `width` outputs. */
struct layer {
    struct factor factors[2];
    float *out;
    size_t width, tile_rows, n_tiles;
    size_t expert_rows; /* from one expert to the next, in its matrices */
};

struct experts_job {
    const struct cpu_program *program;
    const struct op *op;
    struct cpu_value x, choices, out;
    size_t n_used, n_held, n_places, n_batches;
    size_t most_places; /* of an expert */
    struct layer gate, down;
    const struct layer *running;
};

static struct route *routes_of(const struct experts_job *job, size_t row) {
    return job->program->routes + row * job->n_used;
}

static bool is_held(const struct experts_job *job, const struct route *route) {
    return route->expert < job->n_held;
}

static void read_routes(const struct experts_job *job) {
    for (size_t row = 0; row < job->x.n_rows; row++) {
        const float *weights = job->choices.data + row * job->choices.width;
        const float *numbers = weights + job->n_used;
        for (size_t i = 0; i < job->n_used; i++)
            routes_of(job, row)[i] = (struct route){
                .expert = (uint32_t)numbers[i] - job->op->experts.first, .weight = weights[i]};
    }
}

static void give_places(struct experts_job *job) {
    struct route *routes = job->program->routes, *end = routes_of(job, job->x.n_rows);
    uint32_t next[MAX_EXPERTS]; /* at first, how many each has */
    memset(next, 0, job->n_held * sizeof *next);
    for (const struct route *route = routes; route < end; route++)
        if (is_held(job, route))
            next[route->expert]++;
    for (uint32_t expert = 0; expert < job->n_held; expert++) {
        const uint32_t count = next[expert];
        next[expert] = (uint32_t)job->n_places;
        for (uint32_t done = 0; done < count; done += PROMPT_MAX_TOKENS)
            job->program->batches[job->n_batches++] = (struct expert_batch){
                expert, next[expert] + done, (uint32_t)min_size(count - done, PROMPT_MAX_TOKENS)};
        job->n_places += count;
        job->most_places = max_size(job->most_places, count);
    }
    for (struct route *route = routes; route < end; route++)
        route->place = is_held(job, route) ? next[route->expert]++ : 0;
}

/* Fills a place of a factor's inputs from `x`, or from a place that has it already. */
static const void *fill_place(const struct experts_job *job, const struct factor *factor,
                              size_t place, const float *x, const void *filled) {
    const enum input_kind kind = input_kind_for(factor->matrix->format);
    const size_t n_cols = factor->matrix->shape.n_cols, bytes = input_row_bytes(kind, n_cols);
    char *out = (char *)factor->inputs + place * bytes;
    if (filled || kind == INPUT_FLOAT)
        memcpy(out, filled ? filled : x, bytes);
    else
        job->program->cpu->kernels.quantise[kind](x, n_cols, out);
    return out;
}

static void spread_row(const struct experts_job *job, size_t row) {
    const struct factor *factors = job->gate.factors;
    for (size_t which = factors[0].inputs == factors[1].inputs; which < 2; which++) {
        const void *filled = NULL;
        for (const struct route *route = routes_of(job, row); route < routes_of(job, row + 1);
             route++)
            if (is_held(job, route))
                filled = fill_place(job, &factors[which], route->place,
                                    job->x.data + row * job->x.width, filled);
    }
}

static void round_hidden(const struct experts_job *job, size_t place) {
    fill_place(job, job->down.factors, place, job->gate.out + place * job->gate.width, NULL);
}

static void gather_row(const struct experts_job *job, size_t row) {
    const size_t width = job->out.width;
    float *restrict out = job->out.data + row * width;
    memset(out, 0, width * sizeof *out);
    for (const struct route *route = routes_of(job, row); route < routes_of(job, row + 1);
         route++) {
        const float *restrict result = job->down.out + route->place * width, weight = route->weight;
        for (size_t i = 0, n = is_held(job, route) ? width : 0; i < n; i++)
            out[i] += weight * result[i];
    }
}

struct rows_job {
    const struct experts_job *job;
    void (*run_row)(const struct experts_job *job, size_t row);
    size_t n_rows, rows_per_task;
};

static void run_rows(const void *context, size_t index, void *scratch) {
    (void)scratch;
    const struct rows_job *rows = context;
    const size_t first = index * rows->rows_per_task;
    for (size_t row = first; row < min_size(first + rows->rows_per_task, rows->n_rows); row++)
        rows->run_row(rows->job, row);
}

static void for_each_row(const struct experts_job *job, size_t n_rows, size_t width,
                         void (*run_row)(const struct experts_job *job, size_t row)) {
    const struct rows_job rows = {job, run_row, n_rows, cpu_rows_per_task(width)};
    cpu_run_tasks(job->program, divide_up(n_rows, rows.rows_per_task), run_rows, &rows);
}

static void run_tile(const void *context, size_t index, void *scratch) {
    const struct experts_job *job = context;
    const struct layer *layer = job->running;
    const struct expert_batch *batch = &job->program->batches[index / layer->n_tiles];
    const size_t first = index % layer->n_tiles * layer->tile_rows;
    const struct tile tile = {layer->factors,
                              tile_activation(job->op->experts.activation, job->op->experts.limit),
                              batch->expert * layer->expert_rows + first,
                              min_size(layer->tile_rows, layer->width - first),
                              batch->first_place,
                              batch->n_places,
                              layer->out + first,
                              layer->width};
    tile_run(job->program, &tile, scratch);
}

static void multiply(struct experts_job *job, struct layer *layer) {
    layer->tile_rows = tile_choose_rows(
        job->program, layer->factors, job->n_batches * layer->width / GROUP_ROWS, job->most_places);
    /* Where the busiest expert unpacks panels, others still stream, so a tile should suit both. */
    const struct kernels *kernels = &job->program->cpu->kernels;
    const size_t both = GROUP_ROWS * kernels->stream_groups * kernels->panel_groups;
    if (format_is_quantised(layer->factors->matrix->format) && layer->tile_rows > both &&
        layer->tile_rows / GROUP_ROWS % kernels->stream_groups)
        layer->tile_rows -= layer->tile_rows % both;
    layer->n_tiles = divide_up(layer->width, layer->tile_rows);
    job->running = layer;
    cpu_run_tasks(job->program, job->n_batches * layer->n_tiles, run_tile, job);
}

/* The first two buffers hold the gate's inputs, and later the input and the result of `down`. */
static void find_layers(struct experts_job *job, void *const *weights) {
    const bool is_fused = job->op->experts.is_fused;
    struct factor gate = factor_at(weights, GATE_MATRIX), down = factor_at(weights, DOWN_MATRIX);
    struct factor up = is_fused ? gate : factor_at(weights, UP_MATRIX);
    char *const *buffers = job->program->routed;
    const bool shares_inputs =
        input_kind_for(gate.matrix->format) == input_kind_for(up.matrix->format);
    const size_t width = down.matrix->shape.n_cols;
    gate.inputs = buffers[1];
    up.inputs = buffers[shares_inputs];
    up.n_skipped_rows = is_fused ? width : 0;
    down.inputs = buffers[0];
    job->gate = (struct layer){.factors = {gate, up},
                               .out = (float *)buffers[2],
                               .width = width,
                               .expert_rows = is_fused ? 2 * width : width};
    job->down = (struct layer){.factors = {down},
                               .out = (float *)buffers[1],
                               .width = job->x.width,
                               .expert_rows = job->x.width};
    job->n_held = down.matrix->shape.n_rows / job->x.width;
}

uint32_t cpu_run_experts(struct cpu_program *program, uint32_t index) {
    const struct op *op = &program->source.segment->ops[index];
    struct experts_job job = {.program = program,
                              .op = op,
                              .x = cpu_value(program, op->inputs[EXPERTS_X]),
                              .choices = cpu_value(program, op->inputs[EXPERTS_ROUTES]),
                              .out = cpu_value(program, index + 1)};
    job.n_used = job.choices.width / 2;
    find_layers(&job, program->source.bindings[index].weights);
    read_routes(&job);
    give_places(&job);
    if (job.n_places) {
        for_each_row(&job, job.x.n_rows, job.x.width, spread_row);
        multiply(&job, &job.gate);
        for_each_row(&job, job.n_places, job.gate.width, round_hidden);
        multiply(&job, &job.down);
    }
    for_each_row(&job, job.x.n_rows, job.x.width, gather_row);
    return 1;
}
