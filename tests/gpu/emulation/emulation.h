/* CUDA on the host, so that the back end's own sources can be tested without a GPU. The parts:
 *
 *     language.h    what nvcc gives a .cu file; it is included before each
 *     devices.cpp   two GPUs, and their memory
 *     streams.cpp   queued work, and graphs
 *     threads.cpp   blocks, warps and barriers
 *     halves.cpp    tensor cores
 *
 * What would be undefined on a GPU ends the program. Kernels never overlap here. */
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>

struct dim3 {
    unsigned x, y, z;

    dim3(unsigned width = 1, unsigned height = 1, unsigned depth = 1)
        : x(width), y(height), z(depth) {}
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulation {

constexpr unsigned N_LANES = 32, LANE_BYTES = 96;

[[noreturn]] void fault(const char *what);

int current_device();
int ptx_version();
size_t most_shared_bytes(); /* that a kernel may be allowed */
bool has_tensor_cores();    /* of the device whose work is running */
/* Runs `work` alone, with only that device's memory accessible. */
void on_device(int device, const std::function<void()> &work);
bool is_on_device(const void *address);
/* Faults if a word of this object points to ordinary host memory. Its padding is zero. */
void check_pointers(const void *object, size_t bytes);

/* The work runs when the stream is next synchronised, and no sooner. */
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);

bool allow_shared_bytes(const void *kernel, size_t bytes);
bool is_launchable(const void *kernel, dim3 blocks, dim3 threads, size_t shared_bytes);
void run_grid(dim3 blocks, dim3 threads, size_t shared_bytes, const std::function<void()> &kernel);

/* These are for a kernel's threads. */
unsigned lane();
float *dynamic_shared();
void await_block();
/* Each lane fills its own slot, and then awaits the others for all of theirs. */
struct alignas(16) slot {
    char bytes[LANE_BYTES];
};
slot *own_slot();
const slot *await_warp();

} // namespace emulation
