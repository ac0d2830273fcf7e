/* The builder's way from tensors' names to weights, for the words in builder.h and its like. */
#pragma once

#include "engine/arch/builder.h"

enum { HANDLES_PER_LAYER = 120 };

/* Takes one of the layer's handles, from that counter. */
uint32_t tensors_take_handle(struct builder *builder, uint32_t *next);

struct vector {
    const char *name, *suffix; /* the second is ".weight" if NULL */
    uint32_t length;
    struct range own;       /* all, if its count is 0 */
    uint32_t n_stacked;     /* the rows that it has in the file, or 0 for one */
    uint32_t n_interleaved; /* as a weight_source has it */
    bool is_optional;
};

/* Returns its handle, or HANDLE_NONE. */
uint32_t tensors_add_vector(struct builder *builder, struct vector vector);

/* Puts a matrix in that place among an operation's weights, with its bias after it. The second
 * function also takes the scale that files in NVFP4 keep beside a matrix. */
struct weight_source tensors_add_matrix(struct builder *builder, struct matrix matrix,
                                        struct op *op, size_t place);
struct weight_source tensors_add_scaled(struct builder *builder, struct matrix matrix,
                                        struct op *op, size_t place);
