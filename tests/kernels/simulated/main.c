/* check_simulated NAME: check_kernels' checks, on kernels that were built through SIMDe. */
#include <stdio.h>
#include <string.h>

#include "kernels/numbers.h"
#include "kernels/tiers.h"
#include "tests/kernels/check.h"

enum { SKIPPED = 77 };

static const struct {
    const char *name;
    void (*add)(struct kernels *kernels), (*add_prompts)(struct kernels *kernels);
} sets[] = {
    {"avxvnni", avxvnni_add_kernels, avxvnni_add_shorts},
    {"avx512", avx512_add_kernels, avx512_add_shorts},
};

int main(int argc, char **argv) {
    struct kernels tier;
    kernels_init(&tier, "avx2");
    if (strcmp(tier.name, "avx2") != 0) {
        puts("skipped: the simulation needs AVX2");
        return SKIPPED;
    }
    for (size_t i = 0; argc == 2 && i < COUNT_OF(sets); i++)
        if (strcmp(argv[1], sets[i].name) == 0) {
            sets[i].add(&tier);
            sets[i].add_prompts(&tier);
            tier.name = sets[i].name;
            return check_tier(&tier) != 0;
        }
    fputs("usage: check_simulated avxvnni|avx512\n", stderr);
    return 2;
}
