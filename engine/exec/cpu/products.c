/* OP_MATMUL and OP_GATE. Consecutive products of one input round it once and run as one job. */
#include <assert.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/exec/cpu/state.h"

enum {
    MAX_PARTS = 4,
    STREAMED_BYTES = 32 << 10, /* a task's weights when there are few tokens */
    TASKS_PER_THREAD = 8,
    PROMPT_MIN_TOKENS = 32,
    TILE_FLOATS = PROMPT_MAX_TOKENS * PROMPT_MAX_GROUPS * GROUP_ROWS,
};

struct scratch {
    float sums[2][TILE_FLOATS];
    char prompt[PROMPT_SCRATCH_BYTES];
};
static_assert(sizeof(struct scratch) <= CPU_SCRATCH_BYTES, "a tile fits a thread's scratch");

/* One operation. Its tasks are tiles of `tile_groups` groups by `block_tokens` tokens. */
struct part {
    const struct cpu_weight *matrices[2], *biases[2]; /* the second of each is a gate's `up` */
    struct cpu_value out;
    size_t tile_groups, block_tokens, n_tiles, n_tasks;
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

struct tile {
    size_t first_row, n_rows, first_token, n_tokens;
    size_t stride; /* of its sums */
};

static void multiply(const struct products_job *job, const struct part *part, size_t which,
                     const struct tile *tile, struct scratch *scratch) {
    const struct kernels *kernels = &job->program->cpu->kernels;
    const struct cpu_weight *matrix = part->matrices[which];
    const enum input_kind kind = input_kind_for(matrix->format);
    const char *inputs = kind == INPUT_FLOAT ? (void *)job->x.data : job->program->quantised[kind];
    size_t input_stride = input_row_bytes(kind, job->x.width);
    if (job->prompt.round && matrix->format == job->prompt_format) {
        inputs = job->program->pairs;
        input_stride = input_pairs_row_bytes(job->x.width);
    }
    const size_t group_stride = packed_group_bytes(matrix->format, job->x.width);
    const struct product product = {
        .weights = (const char *)matrix->data + tile->first_row / GROUP_ROWS * group_stride,
        .group_stride = group_stride,
        .n_groups = tile->stride / GROUP_ROWS,
        .n_cols = job->x.width,
        .inputs = inputs + tile->first_token * input_stride,
        .input_stride = input_stride,
        .n_tokens = tile->n_tokens,
        .out = scratch->sums[which],
        .out_stride = tile->stride,
    };
    if (job->prompt.multiply && matrix->format == job->prompt_format)
        job->prompt.multiply(kernels, matrix->format, &product, scratch->prompt);
    else
        kernels->multiply[matrix->shape.format](&product);

    if (!part->biases[which])
        return;
    const float *bias = (const float *)part->biases[which]->data + tile->first_row;
    for (size_t token = 0; token < tile->n_tokens; token++)
        for (size_t row = 0; row < tile->n_rows; row++)
            product.out[token * tile->stride + row] += bias[row];
}

static void run_tile(const void *context, size_t index, void *memory) {
    const struct products_job *job = context;
    const struct part *part = job->parts;
    for (; index >= part->n_tasks; part++)
        index -= part->n_tasks;
    struct tile tile = {.first_row = index % part->n_tiles * part->tile_groups * GROUP_ROWS,
                        .first_token = index / part->n_tiles * part->block_tokens};
    tile.n_rows = min_size(part->tile_groups * GROUP_ROWS, part->out.width - tile.first_row);
    tile.n_tokens = min_size(part->block_tokens, part->out.n_rows - tile.first_token);
    tile.stride = round_up(tile.n_rows, GROUP_ROWS);

    struct scratch *scratch = memory;
    for (size_t which = 0; which < 2 && part->matrices[which]; which++)
        multiply(job, part, which, &tile, scratch);
    for (size_t token = 0; token < tile.n_tokens; token++) {
        float *out = part->out.data + (tile.first_token + token) * part->out.width + tile.first_row;
        const size_t at = token * tile.stride;
        if (part->matrices[1])
            job->program->cpu->kernels.gate(scratch->sums[0] + at, scratch->sums[1] + at,
                                            tile.n_rows, out);
        else
            memcpy(out, scratch->sums[0] + at, tile.n_rows * sizeof *out);
    }
}

/* A prompt kernel's results depend on the tiles, so its tiles must not depend on the threads. */
static void cut_into_tiles(const struct products_job *job, struct part *part) {
    const struct cpu_weight *matrix = part->matrices[0];
    const size_t n_groups = divide_up(part->out.width, GROUP_ROWS), n_tokens = part->out.n_rows;
    const size_t n_blocks = divide_up(n_tokens, PROMPT_MAX_TOKENS);
    part->block_tokens = divide_up(n_tokens, n_blocks);

    size_t wanted = n_groups * n_blocks / ((size_t)TASKS_PER_THREAD * job->program->n_threads);
    size_t multiple =
        format_is_quantised(matrix->format) ? 2 : 4; /* that the kernels run at once */
    if (job->prompt.multiply) {
        wanted = PROMPT_MAX_GROUPS;
    } else if (n_tokens <= FEW_TOKENS) {
        wanted = STREAMED_BYTES / packed_group_bytes(matrix->format, matrix->shape.n_cols);
        multiple = format_is_quantised(matrix->format) ? 1 : multiple;
    }
    part->tile_groups = round_up(max_size(1, min_size(wanted, PROMPT_MAX_GROUPS)), multiple);
    part->n_tiles = divide_up(n_groups, part->tile_groups);
    part->n_tasks = part->n_tiles * divide_up(n_tokens, part->block_tokens);
}

/* The products of a job write at the same time, so each result must outlive all of them. */
static bool can_join(const struct cpu_program *program, uint32_t first, uint32_t index) {
    const struct segment *segment = program->source.segment;
    if (index == segment->n_ops || index == first + MAX_PARTS)
        return false;
    for (uint32_t earlier = first; earlier < index; earlier++)
        if (program->source.layout->values[earlier + 1].last_use < index)
            return false;
    const struct op *op = &segment->ops[index];
    return (op->kind == OP_MATMUL || op->kind == OP_GATE) &&
           op->inputs[0] == segment->ops[first].inputs[0];
}

uint32_t cpu_run_products(struct cpu_program *program, uint32_t index) {
    struct products_job job = {
        .program = program, .x = cpu_value(program, program->source.segment->ops[index].inputs[0])};
    const struct weight_shape *shape = program->source.bindings[index].weight_shapes[0];
    if (program->source.segment->allows_blas && job.x.n_rows >= PROMPT_MIN_TOKENS) {
        job.prompt = program->cpu->kernels.prompts[shape->format];
        job.prompt_format = format_get(shape->format);
    }
    uint32_t n_parts = 0;
    size_t n_tasks = 0;
    for (; can_join(program, index, index + n_parts); n_parts++) {
        void *const *weights = program->source.bindings[index + n_parts].weights;
        struct part *part = &job.parts[n_parts];
        *part = (struct part){.matrices = {weights[0], weights[2]},
                              .biases = {weights[1], weights[3]},
                              .out = cpu_value(program, index + n_parts + 1)};
        cut_into_tiles(&job, part);
        n_tasks += part->n_tasks;
        for (size_t which = 0; which < 2 && part->matrices[which]; which++)
            job.needs[input_kind_for(part->matrices[which]->format)] = true;
    }
    if (job.needs[INPUT_32] || job.needs[INPUT_256] || job.prompt.round)
        cpu_run_tasks(program, divide_up(job.x.n_rows, cpu_rows_per_task(job.x.width)),
                      quantise_rows, &job);
    cpu_run_tasks(program, n_tasks, run_tile, &job);
    return n_parts;
}
