/* A queue of work on one GPU. The gpu_ functions only add to it, on the current device, and their
 * pointers are to device memory unless they say otherwise. */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct gpu_queue {
    cudaStream_t stream;
    uint32_t n_multiprocessors;
    size_t l2_bytes;
    size_t shared_bytes; /* the most that a launch may ask for */
    bool overlaps; /* a kernel may start, and fetch its weights, while the one before it runs */
    bool has_tensor_cores;
    void *scratch; /* for use within one gpu_ call */
    size_t scratch_bytes;
    const char *failure; /* the first since this was last cleared, or NULL */
};

/* Records a runtime call's failure. True while nothing has failed. */
static inline bool gpu_check(struct gpu_queue *queue, cudaError_t status) {
    if (status != cudaSuccess && !queue->failure)
        queue->failure = cudaGetErrorString(status);
    return !queue->failure;
}

/* Either side may be host memory, which is in use until the queue is empty. */
static inline void gpu_copy(struct gpu_queue *queue, void *to, const void *from, size_t bytes) {
    if (bytes && !queue->failure)
        gpu_check(queue, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, queue->stream));
}

/* Sets `overlaps` and `has_tensor_cores`. Fails if the kernels were not built for this GPU. */
bool gpu_probe(struct gpu_queue *queue);
