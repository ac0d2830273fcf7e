/* Attention over a paged cache. */
#pragma once

#include "kernels/cuda/cache.h"

enum { GPU_RUN_ROWS = 32 };

/* Neighbouring rows of one sequence, which share their passes over its pages. */
struct gpu_run {
    uint32_t first_row, n_rows;
    uint32_t first_position, last_position; /* the lowest and the highest among them */
    uint32_t sequence, table;               /* as in gpu_row */
};

struct gpu_attention {
    struct gpu_cache cache;
    struct gpu_rows rows;
    const struct gpu_run *runs; /* they cover the rows; no kernel writes them */
    uint32_t n_runs, longest_run;
    const float *queries;
    float *out;
    uint32_t n_heads;
    float scale;
    uint32_t window;    /* the most positions that a query sees */
    const float *sinks; /* optional: for each head, a score that has no value */
};

/* Each query attends up to its own position. What is queued does not depend on positions, so a
 * captured graph serves at any depth. */
void gpu_attend(struct gpu_queue *queue, const struct gpu_attention *attention);
