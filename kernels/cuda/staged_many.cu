/* This kernel takes long to compile, so it has a file to itself. */
#include "kernels/cuda/staged.cuh"

void launch_many_rows(gpu_queue *queue, const staged_args &a, uint32_t n_warps) {
    launch_staged<MANY_STAGED_ROWS>(queue, a, n_warps);
}
