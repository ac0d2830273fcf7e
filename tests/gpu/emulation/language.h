/* CUDA C++ and kernels/cuda/instructions.cuh, for a host compiler. */
#pragma once

#include <cuda_fp16.h>
#include <math.h>

#include <cstring>

#include "tests/gpu/emulation/emulation.h"

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static /* one block runs at a time */
#define UNROLL
#define NO_UNROLL
#define SHARED_FLOATS(name) float *const name = emulation::dynamic_shared()

template <typename T> struct alignas(16) four { T x, y, z, w; };
using int4 = four<int>;
using uint4 = four<unsigned>;
using float4 = four<float>;

template <typename T> struct alignas(8) two { T x, y; };
using uint2 = two<unsigned>;
using float2 = two<float>;

template <typename T> T min(T a, T b) {
    return b < a ? b : a;
}

template <typename T> T max(T a, T b) {
    return a < b ? b : a;
}

#define __expf expf
#define __fdividef(a, b) ((a) / (b))
#define __fmul_rn(a, b) ((a) * (b))
#define __float2int_rn(x) ((int)lrintf(x))
#define __float_as_int(x) __builtin_bit_cast(int, x)
#define __float_as_uint(x) __builtin_bit_cast(unsigned, x)
#define __int_as_float(x) __builtin_bit_cast(float, x)
#define __uint_as_float(x) __builtin_bit_cast(float, x)
#define __ldcs(address) (*(address))
#define __ldcg(address) (*(address))
#define __syncthreads emulation::await_block
#define __syncwarp emulation::await_warp

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
    unsigned bytes = 0;
    for (unsigned i = 0; i < 4; i++)
        bytes |= (uint8_t)(((uint64_t)high << 32 | low) >> (choices >> 4 * i & 7) * 8) << 8 * i;
    return bytes;
}

inline unsigned atomicAdd(unsigned *counter, unsigned more) {
    return (*counter += more) - more;
}

template <typename T> T from_lane(T value, unsigned lane) {
    *(T *)emulation::own_slot() = value;
    return *(const T *)&emulation::await_warp()[lane];
}

template <typename T> T __shfl_sync(unsigned, T value, unsigned lane) {
    return from_lane(value, lane);
}

template <typename T> T __shfl_xor_sync(unsigned, T value, unsigned distance) {
    return from_lane(value, emulation::lane() ^ distance);
}

template <typename T> T __shfl_up_sync(unsigned, T value, unsigned distance) {
    return from_lane(value, emulation::lane() - (emulation::lane() < distance ? 0 : distance));
}

inline void let_next_start() {}
inline void await_earlier() {}

inline void prefetch_line(const void *address) {
    if (!emulation::is_on_device(address))
        emulation::fault("a prefetch is outside the device's allocations");
}

inline void prefetch(const void *start, uint32_t bytes) {
    if (((uintptr_t)start | bytes) % 16)
        emulation::fault("a prefetch is not aligned");
    prefetch_line(start);
    prefetch_line((const char *)start + bytes - 1);
}

void multiply_halves(uint4 upper, uint4 lower, uint4 right, float2 &upper_sums, float2 &lower_sums);
uint32_t scale_halves(uint32_t x, uint32_t centre, uint32_t scale, uint32_t offset);

inline uint32_t lane_here() {
    return emulation::lane();
}

inline uint32_t masked_or(uint32_t x, uint32_t mask, uint32_t rest) {
    return (x & mask) | rest;
}

template <typename T> const T *in_global_memory(const T *address) {
    return address;
}

inline void init_arrival(uint64_t *) {}

inline void start_copy(uint4 *to, const uint4 *from, uint32_t count, uint64_t *) {
    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x)
        to[i] = from[i];
}

template <int n_later> void await_copy(uint64_t *, uint32_t) {}
template <typename Sums> void await_products(Sums &) {}

enum { cudaLaunchAttributeProgrammaticStreamSerialization };
enum { cudaFuncAttributeMaxDynamicSharedMemorySize };

template <typename Kernel> cudaError_t cudaFuncSetAttribute(Kernel kernel, int, int bytes) {
    return emulation::allow_shared_bytes((const void *)kernel, bytes) ? cudaSuccess
                                                                      : cudaErrorInvalidValue;
}

struct cudaLaunchAttribute {
    int id;
    struct {
        int programmaticStreamSerializationAllowed;
    } val;
};

struct cudaLaunchConfig_t {
    dim3 blocks, threads;
    size_t shared_bytes;
    cudaStream_t stream;
    cudaLaunchAttribute *attributes;
    unsigned n_attributes;
};

struct cudaFuncAttributes {
    int ptxVersion;
};

template <typename Kernel> cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *found, Kernel) {
    found->ptxVersion = emulation::ptx_version();
    return cudaSuccess;
}

template <typename T> void check_argument([[maybe_unused]] T argument) {
#if __has_builtin(__builtin_clear_padding) /* which may hold old pointers */
    __builtin_clear_padding(&argument);
    emulation::check_pointers(&argument, sizeof argument);
#endif
}

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                               Arguments... arguments) {
    if (!emulation::is_launchable((const void *)kernel, config->blocks, config->threads,
                                  config->shared_bytes))
        return cudaErrorInvalidValue;
    (check_argument<Parameters>(arguments), ...);
    return emulation::enqueue(config->stream, [=, shape = *config] {
        emulation::run_grid(shape.blocks, shape.threads, shape.shared_bytes,
                            [&] { kernel(arguments...); });
    });
}
