#include "kernels/kernels.h"

#include <string.h>

#include "kernels/tiers.h"

static bool add_scalar(struct kernels *kernels) {
    scalar_add_kernels(kernels);
    blas_add_kernels(kernels);
    return true;
}

#if defined(__x86_64__)
#include <cpuid.h>

enum { AVX_VNNI_BIT = 1 << 4 };

static bool add_avx2(struct kernels *kernels) {
    unsigned eax, ebx, ecx, edx;
    const bool has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
    if (!has_f16c || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return false;
    avx2_add_kernels(kernels);
    avx2_add_quantisers(kernels);
    /* Our float products run at the peak rate of these processors, which OpenBLAS cannot pass. */
    kernels->prompts[FORMAT_F32] = (struct prompt_kernel){0};
    avx2_add_shorts(kernels);
    return true;
}

static bool add_avxvnni(struct kernels *kernels) {
    unsigned eax, ebx, ecx, edx;
    if (!__get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) || !(eax & AVX_VNNI_BIT) ||
        !__builtin_cpu_supports("avx2"))
        return false;
    avxvnni_add_kernels(kernels);
    avxvnni_add_shorts(kernels);
    return true;
}

static bool add_avx512(struct kernels *kernels) {
    if (!__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512vl") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vnni"))
        return false;
    avx512_add_kernels(kernels);
    avx512_add_shorts(kernels);
    return true;
}
#else
#define add_avx2 NULL
#define add_avxvnni NULL
#define add_avx512 NULL
#endif

#if defined(__aarch64__)
#ifdef __linux__
#include <sys/auxv.h>
#define HAS_DOT_PRODUCT (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)
#elif defined(__ARM_FEATURE_DOTPROD)
#define HAS_DOT_PRODUCT true
#else
#define HAS_DOT_PRODUCT false
#endif

static bool add_neon(struct kernels *kernels) {
    if (!HAS_DOT_PRODUCT)
        return false;
    neon_add_kernels(kernels);
    neon_add_quantisers(kernels);
    return true;
}
#else
#define add_neon NULL
#endif

static const struct {
    const char *name;
    bool (*add)(struct kernels *kernels); /* NULL where this build has none */
} tiers[] = {
    {"scalar", add_scalar}, {"avx2", add_avx2}, {"avxvnni", add_avxvnni},
    {"avx512", add_avx512}, {"neon", add_neon},
};

enum { N_TIERS = sizeof tiers / sizeof *tiers };

const char *kernels_tier_name(size_t tier) {
    return tier < N_TIERS ? tiers[tier].name : NULL;
}

bool kernels_init_tier(struct kernels *kernels, size_t tier) {
    *kernels = (struct kernels){0};
    bool added = false;
    for (size_t i = 0; i <= tier; i++) {
        added = tiers[i].add && tiers[i].add(kernels);
        if (added)
            kernels->name = tiers[i].name;
    }
    return added;
}

bool kernels_init(struct kernels *kernels, const char *cap) {
    size_t tier = 0;
    while (tier < N_TIERS && !(cap && strcmp(cap, tiers[tier].name) == 0))
        tier++;
    kernels_init_tier(kernels, tier < N_TIERS ? tier : N_TIERS - 1);
    return !cap || tier < N_TIERS;
}
