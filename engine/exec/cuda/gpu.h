/* One GPU as a back end: its state, its weights and caches, and its memory. */
#pragma once

#include "engine/exec/backend.h"
#include "kernels/cuda/cache.h"
#include "kernels/cuda/matrix.h"

/* A weight is a struct gpu_matrix, whose data for a vector are plain floats, and a state is a
 * struct gpu_cache, of which recurrent state uses only the data. */
struct gpu {
    struct backend backend;
    int index;
    struct gpu_queue queue;
};

/* Each call into the back end lies between these two. The first makes the GPU this thread's own.
 * The second waits for the queue, and reports the first failure since. */
struct gpu *gpu_enter(struct backend *backend);
MUST_CHECK bool gpu_leave(struct gpu *gpu, struct error *err);

/* Zeroed device memory. Running out of it leaves the GPU usable. */
void *gpu_allocate(struct gpu *gpu, size_t bytes, struct error *err);
void gpu_release(struct gpu *gpu, void *memory);
