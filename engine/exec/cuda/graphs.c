#include "engine/exec/cuda/graphs.h"

#include <string.h>

#include "kernels/numbers.h"

static void forget(cudaGraphExec_t *recorded, struct gpu_queue *queue) {
    if (*recorded)
        gpu_check(queue, cudaGraphExecDestroy(*recorded));
    *recorded = NULL;
}

static cudaGraphExec_t record(struct gpu_queue *queue, void (*enqueue)(const void *context),
                              const void *context) {
    if (queue->failure ||
        !gpu_check(queue, cudaStreamBeginCapture(queue->stream, cudaStreamCaptureModeThreadLocal)))
        return NULL;
    enqueue(context);
    cudaGraph_t graph = NULL;
    cudaGraphExec_t recorded = NULL;
    if (gpu_check(queue, cudaStreamEndCapture(queue->stream, &graph)))
        gpu_check(queue, cudaGraphInstantiateWithFlags(&recorded, graph, 0));
    if (graph)
        gpu_check(queue, cudaGraphDestroy(graph));
    return recorded;
}

void graphs_enqueue(struct graphs *graphs, struct gpu_queue *queue, const struct graph_key *key,
                    void (*enqueue)(const void *context), const void *context) {
    for (size_t i = 0; i < min_size(graphs->n_seen, MAX_GRAPHS); i++) {
        if (memcmp(&graphs->keys[i], key, sizeof *key) != 0)
            continue;
        if (!graphs->recorded[i])
            graphs->recorded[i] = record(queue, enqueue, context);
        if (!queue->failure)
            gpu_check(queue, cudaGraphLaunch(graphs->recorded[i], queue->stream));
        return;
    }
    const size_t slot = graphs->n_seen++ % MAX_GRAPHS;
    forget(&graphs->recorded[slot], queue);
    graphs->keys[slot] = *key;
    enqueue(context);
}

void graphs_clear(struct graphs *graphs, struct gpu_queue *queue) {
    for (size_t i = 0; i < MAX_GRAPHS; i++)
        forget(&graphs->recorded[i], queue);
    graphs->n_seen = 0;
}
