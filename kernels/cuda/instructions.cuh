/* What is not plain CUDA C++, or needs a GPU newer than sm_61. The host emulation has its own. */
#pragma once

#include <stdint.h>

#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define SHARED_FLOATS(name) extern __shared__ __align__(16) float name[]

/* From sm_90 on, kernels overlap. Each lets the next one start at once, and every thread of it
 * awaits the earlier ones before it writes anything, or reads what a kernel may have written. */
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
