#include "engine/exec/cuda/gpu.h"

#include "kernels/numbers.h"

enum { MEBIBYTE = 1 << 20 };

struct gpu *gpu_enter(struct backend *backend) {
    struct gpu *gpu = (struct gpu *)backend;
    gpu->queue.failure = NULL;
    gpu_check(&gpu->queue, cudaSetDevice(gpu->index));
    return gpu;
}

bool gpu_leave(struct gpu *gpu, struct error *err) {
    return gpu_check(&gpu->queue, cudaStreamSynchronize(gpu->queue.stream)) ||
           fail(err, "the GPU failed: %s", gpu->queue.failure);
}

static bool fail_to_allocate(size_t bytes, cudaError_t status, struct error *err) {
    size_t free_bytes, total_bytes;
    (void)cudaGetLastError(); /* or a later call would take it for its own */
    if (status != cudaErrorMemoryAllocation ||
        cudaMemGetInfo(&free_bytes, &total_bytes) != cudaSuccess)
        return fail(err, "the GPU failed: %s", cudaGetErrorString(status));
    return fail(err, "out of GPU memory: %zu MiB more are needed, and %zu of %zu MiB are free",
                divide_up(bytes, MEBIBYTE), free_bytes / MEBIBYTE, total_bytes / MEBIBYTE);
}

void *gpu_allocate(struct gpu *gpu, size_t bytes, struct error *err) {
    void *memory = NULL;
    const cudaError_t status = cudaMalloc(&memory, max_size(bytes, 1));
    if (status != cudaSuccess) {
        fail_to_allocate(bytes, status, err);
        return NULL;
    }
    gpu_check(&gpu->queue, cudaMemsetAsync(memory, 0, bytes, gpu->queue.stream));
    if (gpu_leave(gpu, err))
        return memory;
    gpu_release(gpu, memory);
    return NULL;
}

void gpu_release(struct gpu *gpu, void *memory) {
    gpu_check(&gpu->queue, cudaFree(memory));
}
