/* check_kernels: checks the scalar kernels against double precision, and every other tier against
 * scalar, bit for bit. `check_kernels --time [NAME]` times them on one core instead. */
#include "tests/kernels/check.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/clock.h"
#include "kernels/half.h"

int expect(bool holds, const struct kernels *tier, const char *format, ...) {
    if (holds)
        return 0;
    va_list arguments;
    va_start(arguments, format);
    printf("FAILED %s: ", tier->name);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
    return 1;
}

bool same_floats(const float *a, const float *b, size_t n) {
    for (size_t i = 0; i < n; i++)
        if (float_bits(a[i]) != float_bits(b[i]) && !(isnan(a[i]) && isnan(b[i])))
            return false;
    return true;
}

double best_seconds(void (*call)(void *context), void *context) {
    const double deadline = clock_seconds() + 0.2;
    double best = INFINITY, start = clock_seconds();
    while (start < deadline) {
        call(context);
        const double end = clock_seconds();
        best = fmin(best, end - start);
        start = end;
    }
    return best;
}

void *allocate(size_t bytes) {
    void *memory;
    if (posix_memalign(&memory, 64, bytes) != 0) {
        fputs("check_kernels: out of memory\n", stderr);
        exit(1);
    }
    return memset(memory, 0, bytes);
}

int main(int argc, char **argv) {
    const bool timing = argc > 1 && strcmp(argv[1], "--time") == 0;
    if (argc > (timing ? 3 : 1)) {
        fputs("usage: check_kernels [--time [NAME]]\n", stderr);
        return 2;
    }
    struct kernels scalar, tier;
    kernels_init_tier(&scalar, 0);
    int n_failures = 0;
    for (size_t i = 0; kernels_tier_name(i); i++) {
        if (!kernels_init_tier(&tier, i)) {
            printf("%s: skipped, not in this build or on this processor\n", kernels_tier_name(i));
        } else if (timing) {
            time_products(&tier, argc > 2 ? argv[2] : "");
            time_rows(&tier, argc > 2 ? argv[2] : "");
        } else {
            const int n = check_products(&tier, &scalar) + check_rows(&tier, &scalar);
            printf("%s: %d failures\n", tier.name, n);
            n_failures += n;
        }
    }
    return n_failures != 0;
}
