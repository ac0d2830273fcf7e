#include "kernels/kernels.h"

#include <string.h>

#include "kernels/tiers.h"

static bool add_scalar(struct kernels *kernels) {
    scalar_add_kernels(kernels);
    return true;
}

#if defined(__x86_64__)
#include <cpuid.h>

static bool add_avx2(struct kernels *kernels) {
    unsigned eax, ebx, ecx, edx;
    const bool has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
    if (!has_f16c || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return false;
    avx2_add_kernels(kernels);
    return true;
}
#else
#define add_avx2 NULL
#endif

static const struct {
    const char *name;
    bool (*add)(struct kernels *kernels); /* NULL where this build has none */
} tiers[] = {{"scalar", add_scalar}, {"avx2", add_avx2}, {"avx512", NULL}, {"neon", NULL}};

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
