#include "engine/exec/cpu/tile.h"

#include <assert.h>
#include <string.h>

#include "kernels/numbers.h"

enum {
    STREAMED_BYTES = 32 << 10, /* a task's weights when there are few tokens */
    STREAMED_GROUPS = 8, /* or up to this many groups, where tokens wait for more than memory */
    TASKS_PER_THREAD = 8,
    TILE_FLOATS = PROMPT_MAX_TOKENS * PROMPT_MAX_GROUPS * GROUP_ROWS,
};

struct scratch {
    float sums[2][TILE_FLOATS];
    char prompt[PROMPT_SCRATCH_BYTES];
};
static_assert(sizeof(struct scratch) <= CPU_SCRATCH_BYTES, "a tile fits a thread's scratch");

static void multiply(const struct kernels *kernels, const struct tile *tile, size_t which,
                     struct scratch *scratch) {
    const struct factor *factor = &tile->factors[which];
    const struct cpu_weight *matrix = factor->matrix;
    const size_t n_cols = matrix->shape.n_cols, stride = round_up(tile->n_rows, GROUP_ROWS);
    const size_t group_stride = packed_group_bytes(matrix->format, n_cols);
    const size_t input_stride = factor->prompt && factor->prompt->round
                                    ? input_pairs_row_bytes(n_cols)
                                    : input_row_bytes(input_kind_for(matrix->format),
                                                      max_size(n_cols, factor->n_input_cols));
    const size_t first_row = factor->n_skipped_rows + tile->first_row;
    const struct product product = {
        .weights = (const char *)matrix->data + first_row / GROUP_ROWS * group_stride,
        .group_stride = group_stride,
        .n_groups = stride / GROUP_ROWS,
        .n_cols = n_cols,
        .inputs = factor->inputs + tile->first_token * input_stride,
        .input_stride = input_stride,
        .n_tokens = tile->n_tokens,
        .out = scratch->sums[which],
        .out_stride = stride,
    };
    if (factor->prompt)
        factor->prompt->multiply(kernels, matrix->format, &product, scratch->prompt);
    else
        kernels->multiply[matrix->shape.format](&product);

    if (factor->scale) { /* a tile lies within one expert */
        const size_t rows_of_each = matrix->shape.n_rows / factor->scale->shape.n_cols;
        const float scale = ((const float *)factor->scale->data)[first_row / rows_of_each];
        for (size_t i = 0; i < tile->n_tokens * stride; i++)
            product.out[i] *= scale;
    }
    if (!factor->bias)
        return;
    const float *bias = (const float *)factor->bias->data + first_row;
    for (size_t token = 0; token < tile->n_tokens; token++)
        for (size_t row = 0; row < tile->n_rows; row++)
            product.out[token * stride + row] += bias[row];
}

void tile_run(const struct cpu_program *program, const struct tile *tile, void *scratch) {
    const struct kernels *kernels = &program->cpu->kernels;
    struct scratch *own = scratch;
    for (size_t which = 0; which < 2 && tile->factors[which].matrix; which++)
        multiply(kernels, tile, which, own);
    for (size_t token = 0; token < tile->n_tokens; token++) {
        float *out = tile->out + (tile->first_token + token) * tile->out_stride;
        const size_t at = token * round_up(tile->n_rows, GROUP_ROWS);
        if (tile->factors[1].matrix)
            kernels->gate(tile->activation, own->sums[0] + at, own->sums[1] + at, tile->n_rows,
                          out);
        else
            memcpy(out, own->sums[0] + at, tile->n_rows * sizeof *out);
    }
}

/* A prompt kernel's results depend on the tiles, so its tiles must not depend on the threads. */
size_t tile_choose_rows(const struct cpu_program *program, const struct factor *factor,
                        size_t n_groups, size_t n_tokens) {
    const struct kernels *kernels = &program->cpu->kernels;
    const struct format *format = factor->matrix->format;
    const bool is_quantised = format_is_quantised(format);
    const bool is_streamed = n_tokens <= kernels->most_streamed[factor->matrix->shape.format];
    /* The groups that the kernels run at once. */
    const size_t multiple = !is_quantised ? 4
                            : is_streamed ? kernels->stream_groups
                                          : kernels->panel_groups;
    size_t wanted = n_groups / ((size_t)TASKS_PER_THREAD * program->n_threads);
    if (factor->prompt) {
        wanted = PROMPT_MAX_GROUPS;
    } else if (is_streamed) {
        const size_t least =
            STREAMED_BYTES / packed_group_bytes(format, factor->matrix->shape.n_cols);
        wanted =
            max_size(least, is_quantised && n_tokens > 2 ? min_size(wanted, STREAMED_GROUPS) : 0);
    }
    return GROUP_ROWS * min_size(round_up(max_size(1, wanted), multiple),
                                 PROMPT_MAX_GROUPS / multiple * multiple);
}
