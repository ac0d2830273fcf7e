/* What is not plain CUDA C++, or needs a GPU newer than sm_61. The host emulation has its own. */
#pragma once

#include <stdint.h>

#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define SHARED_FLOATS(name) extern __shared__ __align__(1024) float name[]

/* From sm_90 on, kernels overlap. Each lets the next one start early. A thread awaits the earlier
 * ones before it writes anything, or reads what a kernel may have written. Some thread of every
 * kernel must, since the next one awaits only that kernel. */
DEVICE void let_next_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE void await_earlier() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* A hint to bring memory into L2, which is coherent, so it may come before await_earlier. Both
 * arguments are multiples of 16. */
DEVICE void prefetch([[maybe_unused]] const void *start, [[maybe_unused]] uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes));
#endif
}

/* A hint to bring one line into L1. */
DEVICE void prefetch_line(const void *address) {
    asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

/* A warp adds the product of 16 by 32 and 32 by 8 halves to its sums, from sm_75 on. Lane 4 g + t
 * has terms 8 t to 8 t + 7 of rows g and g + 8 on the left and of column g on the right, and
 * columns 2 t and 2 t + 1 of those rows' sums. */
DEVICE void multiply_halves(uint4 upper, uint4 lower, uint4 right,
                            [[maybe_unused]] float2 &upper_sums,
                            [[maybe_unused]] float2 &lower_sums) {
    [[maybe_unused]] const uint32_t a[] = {upper.x, lower.x, upper.y, lower.y,
                                           upper.z, lower.z, upper.w, lower.w};
    [[maybe_unused]] const uint32_t b[] = {right.x, right.y, right.z, right.w};
#if __CUDA_ARCH__ >= 800
    UNROLL
    for (uint32_t i = 0; i < 4; i += 2)
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                     : "+f"(upper_sums.x), "+f"(upper_sums.y), "+f"(lower_sums.x),
                       "+f"(lower_sums.y)
                     : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(a[2 * i + 2]), "r"(a[2 * i + 3]),
                       "r"(b[i]), "r"(b[i + 1]));
#elif __CUDA_ARCH__ >= 750
    UNROLL
    for (uint32_t i = 0; i < 4; i++)
        asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
                     "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                     : "+f"(upper_sums.x), "+f"(upper_sums.y), "+f"(lower_sums.x),
                       "+f"(lower_sums.y)
                     : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(b[i]));
#endif
}

/* (x - centre) * scale + offset, on pairs of halves. */
DEVICE uint32_t scale_halves(uint32_t x, uint32_t centre, uint32_t scale, uint32_t offset) {
    asm("sub.f16x2 %0, %0, %1;" : "+r"(x) : "r"(centre));
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(scale), "r"(offset));
    return x;
}

/* (x & mask) | rest, in one instruction, which the compiler misses if two of them are constants. */
DEVICE uint32_t masked_or(uint32_t x, uint32_t mask, uint32_t rest) {
    asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(x) : "r"(x), "r"(mask), "r"(rest));
    return x;
}

/* threadIdx.x % 32, which the compiler cannot find ahead. It would otherwise keep what every case
 * of a switch makes of it in registers, throughout the loop around that switch. */
DEVICE uint32_t lane_here() {
    uint32_t lane;
    asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
    __builtin_assume(lane < 32);
    return lane;
}

/* Tells the compiler so, which saves each load a test. */
template <typename T> DEVICE const T *in_global_memory(const T *address) {
    __builtin_assume(__isGlobal(address));
    return address;
}

DEVICE uint32_t shared_address(const void *pointer) {
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* A whole block copies to shared memory in the background. A place there has an `arrival`, and its
 * copies count from 0. A barrier follows init_arrival, and another await_copy, at which `n_later`
 * further copies must have been started. */
DEVICE void init_arrival([[maybe_unused]] uint64_t *arrival) {
#if __CUDA_ARCH__ >= 900
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async.shared::cta;" ::"r"(
                     shared_address(arrival))
                 : "memory");
#endif
}

DEVICE void start_copy(uint4 *to, const uint4 *from, uint32_t count,
                       [[maybe_unused]] uint64_t *arrival) {
#if __CUDA_ARCH__ >= 900
    if (threadIdx.x == 0 && count)
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%3], %2;"
                     "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                     "[%0], [%1], %2, [%3];" ::"r"(shared_address(to)),
                     "l"(from), "r"(count * 16), "r"(shared_address(arrival)));
#elif __CUDA_ARCH__ >= 800
    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to + i)),
                     "l"(from + i));
    asm volatile("cp.async.commit_group;");
#else
    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x)
        to[i] = from[i];
#endif
}

template <int n_later>
DEVICE void await_copy([[maybe_unused]] uint64_t *arrival, [[maybe_unused]] uint32_t number) {
#if __CUDA_ARCH__ >= 900
    asm volatile("{ .reg .pred is_there; again: mbarrier.try_wait.parity.shared.b64 is_there, "
                 "[%0], %1; @!is_there bra again; }" ::"r"(shared_address(arrival)),
                 "r"(number % 2)
                 : "memory");
#elif __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(n_later) : "memory");
#endif
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define SUMS_OF_8(i) "+f"(sums[i][0].x), "+f"(sums[i][0].y), "+f"(sums[i][1].x), "+f"(sums[i][1].y)
#define SUMS_OF_32(i) SUMS_OF_8(i), SUMS_OF_8(i + 1), SUMS_OF_8(i + 2), SUMS_OF_8(i + 3)
#define FACTORS "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "l"(right)

DEVICE void start_product(uint4 left, uint64_t right, float2 (&sums)[4][2]) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 "
                 "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}, "
                 "{%16, %17, %18, %19}, %20, 1, 1, 1, 0;"
                 : SUMS_OF_32(0)
                 : FACTORS);
}

DEVICE void start_product(uint4 left, uint64_t right, float2 (&sums)[16][2]) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 "
                 "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
                 "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
                 "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
                 "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "
                 "{%64, %65, %66, %67}, %68, 1, 1, 1, 0;"
                 : SUMS_OF_32(0), SUMS_OF_32(4), SUMS_OF_32(8), SUMS_OF_32(12)
                 : FACTORS);
}

/* As multiply_halves, on sm_90 alone, by four warps together and for many columns. Those lie in
 * shared memory, 128 bytes apart, with each piece of 16 bytes at its number xor the column's mod 8.
 * It returns when the product before it is done. */
template <typename Sums>
DEVICE void multiply_together(uint4 upper, uint4 lower, const uint4 *right, Sums &sums) {
    /* A swizzle of 128 bytes, 64 pieces from 8 columns to the next, and an unused offset. */
    constexpr uint64_t layout = 1ULL << 62 | 64ULL << 32 | 1 << 16;
    const uint64_t descriptor = layout | shared_address(right) / 16 % (1 << 14);
    asm volatile(""
                 : "+r"(upper.x), "+r"(upper.y), "+r"(upper.z), "+r"(upper.w), "+r"(lower.x),
                   "+r"(lower.y), "+r"(lower.z), "+r"(lower.w));
    asm volatile("wgmma.fence.sync.aligned;");
    start_product({upper.x, lower.x, upper.y, lower.y}, descriptor, sums);
    start_product({upper.z, lower.z, upper.w, lower.w}, descriptor + 2, sums);
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;");
}
#endif

/* After this, the sums of multiply_together may be read. */
template <uint32_t n> DEVICE void await_products([[maybe_unused]] float2 (&sums)[n][2]) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    UNROLL
    for (uint32_t i = 0; i < n; i++)
        asm volatile("" : SUMS_OF_8(i));
#endif
}
