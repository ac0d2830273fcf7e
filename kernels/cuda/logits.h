/* Cuts rows of logits down to what was asked of each, so that they need not cross the bus. */
#pragma once

#include "kernels/cuda/queue.h"

enum { GPU_MAX_TOP_K = 1024 };

/* With k = 0, the row is copied to `values`. Otherwise `values` gets log(sum(exp(logits))), the k
 * largest and the named ones, and `ids` the former's ids: largest first, ties to the lower id, NaN
 * as -infinity. */
struct gpu_request {
    uint32_t k, n_named;
    uint32_t first_named, first_id; /* in named_ids and ids */
    size_t first_value;
};

struct gpu_selection {
    const float *logits;
    uint32_t n_rows, n_logits;
    uint32_t first_token;               /* the id of each row's first logit */
    const struct gpu_request *requests; /* one for each row */
    const int32_t *named_ids;
    float *values;
    int32_t *ids;
};

void gpu_select(struct gpu_queue *queue, const struct gpu_selection *selection);
