/* OP_MATMUL, OP_GROUPED_MATMUL and OP_GATE. Consecutive products of one input round it once and run
 * as one job. */
#include "engine/exec/cpu/tile.h"
#include "kernels/numbers.h"

enum { MAX_PARTS = 6, PROMPT_MIN_TOKENS = 32 };

/* One operation. Its tasks are tiles of `tile_rows` rows by `block_tokens` tokens. */
struct part {
    struct factor factors[2];
    struct activation activation;
    struct cpu_value out;
    size_t group_rows, group_tiles; /* of each matrix that a grouped product stacks, or of all */
    size_t tile_rows, block_tokens, n_tiles, n_tasks;
};

struct products_job {
    const struct cpu_program *program;
    struct cpu_value x;
    bool needs[INPUT_FLOAT + 1];
    struct prompt_kernel prompt; /* perhaps none; for the matrices in `prompt_format` */
    const struct format *prompt_format;
    struct part parts[MAX_PARTS];
};

static void quantise_rows(const void *context, size_t index, void *scratch) {
    (void)scratch;
    const struct products_job *job = context;
    const size_t width = job->x.width, first = index * cpu_rows_per_task(width);
    const size_t n_rows = min_size(cpu_rows_per_task(width), job->x.n_rows - first);
    for (int kind = 0; kind < N_QUANTISED_INPUTS; kind++)
        if (job->needs[kind])
            job->program->cpu->kernels.quantise[kind](job->x.data + first * width, n_rows * width,
                                                      (char *)job->program->quantised[kind] +
                                                          first * input_row_bytes(kind, width));
    for (size_t row = first; job->prompt.round && row < first + n_rows; row++)
        job->prompt.round(
            job->x.data + row * width, width,
            (void *)((char *)job->program->pairs + row * input_pairs_row_bytes(width)));
}

static void run_tile(const void *context, size_t index, void *scratch) {
    const struct products_job *job = context;
    const struct part *part = job->parts;
    for (; index >= part->n_tasks; part++)
        index -= part->n_tasks;
    const size_t group = index % part->n_tiles / part->group_tiles;
    const size_t first = index % part->group_tiles * part->tile_rows;
    struct factor factors[2] = {part->factors[0], part->factors[1]};
    factors->inputs += input_row_bytes(input_kind_for(factors->matrix->format),
                                       group * factors->matrix->shape.n_cols);
    struct tile tile = {factors, part->activation, .first_row = group * part->group_rows + first,
                        .first_token = index / part->n_tiles * part->block_tokens,
                        .out_stride = part->out.width};
    tile.n_rows = min_size(part->tile_rows, part->group_rows - first);
    tile.n_tokens = min_size(part->block_tokens, part->out.n_rows - tile.first_token);
    tile.out = part->out.data + tile.first_row;
    tile_run(job->program, &tile, scratch);
}

static struct factor find_factor(struct products_job *job, void *const *weights, size_t place,
                                 bool is_exact) {
    struct factor factor = factor_at(weights, place);
    if (!factor.matrix)
        return factor;
    const enum input_kind kind = input_kind_for(factor.matrix->format);
    job->needs[kind] = true;
    factor.n_input_cols = job->x.width;
    factor.inputs = kind == INPUT_FLOAT ? (void *)job->x.data : job->program->quantised[kind];
    if (job->prompt.multiply && factor.matrix->format == job->prompt_format && !is_exact) {
        factor.prompt = &job->prompt;
        factor.inputs = job->prompt.round ? job->program->pairs : factor.inputs;
    }
    return factor;
}

static struct part find_part(struct products_job *job, uint32_t index) {
    const struct op *op = &job->program->source.segment->ops[index];
    void *const *weights = job->program->source.bindings[index].weights;
    const size_t n_groups = op->kind == OP_GROUPED_MATMUL ? op->grouped.n_groups : 1;
    const bool is_exact = op->kind == OP_MATMUL ? op->matmul.is_exact : op->kind != OP_GATE;
    struct part part = {{find_factor(job, weights, GATE_MATRIX, is_exact),
                         find_factor(job, weights, UP_MATRIX, is_exact)},
                        .out = cpu_value(job->program, index + 1)};
    if (op->kind == OP_GATE)
        part.activation = tile_activation(op->gate.activation, op->gate.limit);
    const size_t n_tokens = part.out.n_rows, n_blocks = divide_up(n_tokens, PROMPT_MAX_TOKENS);
    part.block_tokens = divide_up(n_tokens, n_blocks);
    part.tile_rows = tile_choose_rows(job->program, part.factors,
                                      divide_up(part.out.width, GROUP_ROWS) * n_blocks, n_tokens);
    part.group_rows = part.out.width / n_groups;
    part.group_tiles = divide_up(part.group_rows, part.tile_rows);
    part.n_tiles = n_groups * part.group_tiles;
    part.n_tasks = part.n_tiles * divide_up(n_tokens, part.block_tokens);
    return part;
}

/* The products of a job write at the same time, so each result must outlive all of them. */
static bool can_join(const struct cpu_program *program, uint32_t first, uint32_t index) {
    const struct segment *segment = program->source.segment;
    if (index == program->step.last_value || index == first + MAX_PARTS)
        return false;
    for (uint32_t earlier = first; earlier < index; earlier++)
        if (program->source.layout->values[earlier + 1].last_use < index)
            return false;
    const struct op *op = &segment->ops[index];
    return (op->kind == OP_MATMUL || op->kind == OP_GROUPED_MATMUL || op->kind == OP_GATE) &&
           op->inputs[0] == segment->ops[first].inputs[0];
}

uint32_t cpu_run_products(struct cpu_program *program, uint32_t index) {
    struct products_job job = {
        .program = program, .x = cpu_value(program, program->source.segment->ops[index].inputs[0])};
    const struct weight_shape *shape = program->source.bindings[index].weight_shapes[0];
    if (program->source.segment->allows_prompt_kernels && job.x.n_rows >= PROMPT_MIN_TOKENS) {
        job.prompt = program->cpu->kernels.prompts[shape->format];
        job.prompt_format = format_get(shape->format);
    }
    uint32_t n_parts = 0;
    size_t n_tasks = 0;
    for (; can_join(program, index, index + n_parts); n_parts++) {
        job.parts[n_parts] = find_part(&job, index + n_parts);
        n_tasks += job.parts[n_parts].n_tasks;
    }
    if (job.needs[INPUT_32] || job.needs[INPUT_256] || job.prompt.round)
        cpu_run_tasks(program, divide_up(job.x.n_rows, cpu_rows_per_task(job.x.width)),
                      quantise_rows, &job);
    cpu_run_tasks(program, n_tasks, run_tile, &job);
    return n_parts;
}
