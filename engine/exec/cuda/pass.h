/* A pass: a range of a segment's operations as kernels, with neighbours fused where they can be. */
#pragma once

#include "engine/exec/cuda/tables.h"
#include "engine/exec/cuda/workspace.h"

struct pass {
    struct gpu *gpu;
    const struct program_source *source;
    const struct workspace *work;
    struct step_shape shape;
    struct step_tables tables; /* in device memory */
    uint32_t first_op, end_op; /* with no OP_REDUCE between */
    uint32_t last_value;       /* of the step, which may suspend before it */
    bool ends_in_logits;
};

static inline bool pass_has_few_rows(const struct pass *pass) {
    return pass->shape.n_rows <= GPU_BATCH_ROWS;
}

static inline float *pass_value(const struct pass *pass, uint32_t value) {
    const struct value_layout *values =
        pass_has_few_rows(pass) ? pass->work->lingering : pass->source->layout->values;
    return pass->work->arena + values[value].offset;
}

static inline uint32_t pass_rows(const struct pass *pass, uint32_t value) {
    return pass->source->layout->values[value].is_picked ? pass->shape.n_outputs
                                                         : pass->shape.n_rows;
}

static inline uint32_t pass_width(const struct pass *pass, uint32_t value) {
    return pass->source->layout->values[value].width;
}

uint64_t pass_features(void); /* the operations that have kernels */
void pass_enqueue(const struct pass *pass);
