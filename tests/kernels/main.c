/* check_kernels: checks the scalar kernels against double precision, and every other tier against
 * scalar, bit for bit. `check_kernels TIER` checks that tier alone, and fails without it.
 * `check_kernels --time [NAME]` times the kernels on one core instead. */
#include <stdio.h>
#include <string.h>

#include "tests/kernels/check.h"

int main(int argc, char **argv) {
    const bool timing = argc > 1 && strcmp(argv[1], "--time") == 0;
    const char *only = argc > 1 && !timing ? argv[1] : NULL;
    struct kernels tier;
    if (argc > (timing ? 3 : 2) || !kernels_init(&tier, only)) {
        fputs("usage: check_kernels [TIER | --time [NAME]]\n", stderr);
        return 2;
    }
    int n_failures = 0;
    for (size_t i = 0; kernels_tier_name(i); i++) {
        if (only && strcmp(only, kernels_tier_name(i)) != 0)
            continue;
        if (!kernels_init_tier(&tier, i)) {
            printf("%s: skipped, not in this build or on this processor\n", kernels_tier_name(i));
            n_failures += only != NULL;
        } else if (timing) {
            time_products(&tier, argc > 2 ? argv[2] : "");
            time_rows(&tier, argc > 2 ? argv[2] : "");
            time_row_cache(&tier, argc > 2 ? argv[2] : "");
        } else {
            n_failures += check_tier(&tier);
        }
    }
    return n_failures != 0;
}
