/* What all kernels share: launching and reductions. */
#pragma once

#include <cuda_fp16.h>
#include <math.h>

extern "C" {
#include "kernels/cuda/queue.h"
#include "kernels/numbers.h"
}

#define DEVICE static __device__ __forceinline__

#ifdef __CUDACC__
#include "kernels/cuda/instructions.cuh"
#endif

constexpr size_t FREE_SHARED_BYTES = 46 << 10; /* a launch must ask for more beforehand */
constexpr uint32_t WARP = 32, QUAD = 4, ALL_LANES = 0xFFFFFFFF, EACH_BYTE = 0x01010101;

struct launch_shape {
    dim3 blocks, threads;
    size_t shared_bytes = 0;
};

template <typename... Parameters, typename... Arguments>
static void launch(gpu_queue *queue, void (*kernel)(Parameters...), launch_shape shape,
                   Arguments... arguments) {
    cudaLaunchAttribute overlap = {};
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config = {shape.blocks,  shape.threads, shape.shared_bytes,
                                       queue->stream, &overlap,      queue->overlaps};
    if (shape.shared_bytes > FREE_SHARED_BYTES)
        gpu_check(queue, cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                              (int)queue->shared_bytes));
    if (!queue->failure && shape.blocks.x && shape.blocks.y)
        gpu_check(queue, cudaLaunchKernelEx(&config, kernel, arguments...));
}

DEVICE void take_turn() {
    let_next_start();
    await_earlier();
}

DEVICE uint32_t grid_thread() {
    return blockIdx.x * blockDim.x + threadIdx.x;
}

/* Through a shuffle, the compiler knows that all lanes agree, and saves their registers. */
DEVICE uint32_t block_warp() {
    return __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
}

struct add_values {
    template <typename T> __device__ T operator()(T a, T b) const { return a + b; }
};

struct keep_larger {
    __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
    __device__ int operator()(int a, int b) const { return max(a, b); }
};

/* All threads of the warp, or of the block, take part and get the result. The first has one result
 * for every `n_lanes`. */
template <uint32_t n_lanes, typename T, typename Combine>
DEVICE T reduce_lanes(T value, Combine combine) {
    UNROLL
    for (uint32_t distance = n_lanes / 2; distance; distance /= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

template <typename T, typename Combine> DEVICE T warp_reduce(T value, Combine combine) {
    return reduce_lanes<WARP>(value, combine);
}

#if __CUDA_ARCH__ >= 800
DEVICE int warp_reduce(int value, keep_larger) {
    return __reduce_max_sync(ALL_LANES, value);
}
#endif

template <typename Combine> DEVICE float block_reduce(float value, Combine combine) {
    __shared__ float of_warp[WARP];
    value = warp_reduce(value, combine);
    if (threadIdx.x % WARP == 0)
        of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warp[0];
    for (uint32_t i = 1; i < blockDim.x / WARP; i++)
        value = combine(value, of_warp[i]);
    __syncthreads();
    return value;
}

DEVICE float from_half_bits(uint32_t bits) {
    return __half2float(__ushort_as_half((unsigned short)bits));
}

DEVICE uint32_t to_half_pair(float low, float high) {
    const __half2_raw pair = __floats2half2_rn(low, high);
    return pair.x | (uint32_t)pair.y << 16;
}

constexpr uint32_t OCTET = 8;

struct __align__(16) octet {
    float values[OCTET];
};

DEVICE uint4 to_half_octet(const float *x, float factor) {
    return {to_half_pair(x[0] * factor, x[1] * factor), to_half_pair(x[2] * factor, x[3] * factor),
            to_half_pair(x[4] * factor, x[5] * factor), to_half_pair(x[6] * factor, x[7] * factor)};
}

DEVICE float sigmoid(float x) {
    return 1 / (1 + expf(-x));
}
