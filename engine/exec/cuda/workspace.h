/* A program's device memory. */
#pragma once

#include "engine/exec/cuda/gpu.h"
#include "kernels/cuda/experts.h"

/* In a step of few rows, a value stays whole for so many operations after its last use. */
enum { LINGER = MAX_LINGER };

struct workspace {
    float *arena;
    struct value_layout *lingering; /* the values' places in such a step; in host memory */
    float *frequencies;             /* [rope][MAX_HEAD_SIZE / 2] */
    struct gpu_input_room input;
    struct gpu_experts_room experts;
};

/* On failure, what was taken is still to be cleared. */
MUST_CHECK bool workspace_init(struct workspace *work, struct gpu *gpu,
                               const struct program_source *source, struct error *err);
void workspace_clear(struct workspace *work, struct gpu *gpu);
