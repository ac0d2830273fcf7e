/* A pass: a range of a segment's operations as kernels, with neighbours fused where they can be. */
#pragma once

#include "engine/exec/cuda/gpu.h"
#include "engine/exec/cuda/tables.h"
#include "kernels/cuda/experts.h"

/* A program's device memory. */
struct workspace {
    float *arena;
    float *frequencies;       /* [rope][MAX_HEAD_SIZE / 2] */
    struct gpu_input input;   /* of the current product, for a few rows */
    struct gpu_halves halves; /* the same for many */
    float *spare;             /* a gate's second product */
    struct gpu_experts_work experts;
};

/* On failure, what was taken is still to be cleared. */
MUST_CHECK bool workspace_init(struct workspace *work, struct gpu *gpu,
                               const struct program_source *source, struct error *err);
void workspace_clear(struct workspace *work, struct gpu *gpu);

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

static inline float *pass_value(const struct pass *pass, uint32_t value) {
    return pass->work->arena + pass->source->layout->values[value].offset;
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
