/* Recorded launches. A step of a few rows is hundreds of kernels that each take microseconds, so it
 * is replayed as one CUDA graph from the second time that its shape is seen. */
#pragma once

#include "engine/exec/cuda/tables.h"

enum { MAX_GRAPHS = 512 }; /* a tensor split has two for each layer and shape */

struct graph_key {
    struct step_shape shape;
    uint32_t first_op, end_op, gives_logits;
};

/* Starts zeroed. */
struct graphs {
    struct graph_key keys[MAX_GRAPHS];
    cudaGraphExec_t recorded[MAX_GRAPHS]; /* NULL for a key that was seen once */
    size_t n_seen;                        /* a new key replaces the oldest */
};

/* Queues what `enqueue` would, which is the same for equal keys until the graphs are cleared. */
void graphs_enqueue(struct graphs *graphs, struct gpu_queue *queue, const struct graph_key *key,
                    void (*enqueue)(const void *context), const void *context);
void graphs_clear(struct graphs *graphs, struct gpu_queue *queue);
