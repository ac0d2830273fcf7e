/* One task of a product: some rows of a matrix, or of a gate's two, times some tokens. */
#pragma once

#include "engine/exec/cpu/program.h"

struct factor {
    const struct cpu_weight *matrix, *bias, *scale; /* the last two are optional */
    const char *inputs;  /* from token 0 on, in the form that the kernel takes */
    size_t n_input_cols; /* from one token to the next, if that is more than the matrix has */
    const struct prompt_kernel *prompt; /* optional */
    size_t n_skipped_rows;              /* of the matrix and the bias, for all tiles */
};

/* The matrix at a place among an operation's weights, with its bias and its scale. */
static inline struct factor factor_at(void *const *weights, size_t place) {
    return (struct factor){
        .matrix = weights[place], .bias = weights[place + 1], .scale = weights[SCALE_OF(place)]};
}

struct tile {
    const struct factor *factors; /* two; the second has a matrix only in a gate */
    struct activation activation;
    size_t first_row, n_rows;     /* up to PROMPT_MAX_GROUPS groups, from the start of one */
    size_t first_token, n_tokens; /* up to PROMPT_MAX_TOKENS */
    float *out;                   /* for its first row, and token 0 */
    size_t out_stride;
};

/* With an operation's own limit, if it has one. */
static inline struct activation tile_activation(uint32_t id, float limit) {
    struct activation activation = activation_get(id);
    activation.limit = limit > 0 ? limit : activation.limit;
    return activation;
}

void tile_run(const struct cpu_program *program, const struct tile *tile, void *scratch);

/* The rows for each tile, if all tiles together cover `n_groups` groups for about `n_tokens`. */
size_t tile_choose_rows(const struct cpu_program *program, const struct factor *factor,
                        size_t n_groups, size_t n_tokens);
