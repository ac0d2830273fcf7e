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

int check_tier(const struct kernels *tier) {
    struct kernels scalar;
    kernels_init_tier(&scalar, 0);
    const int n_failures = check_products(tier, &scalar) + check_rows(tier, &scalar) +
                           check_functions(tier, &scalar) + check_delta(tier, &scalar) +
                           check_row_cache(tier, &scalar) + check_selection(tier);
    printf("%s: %d failures\n", tier->name, n_failures);
    return n_failures;
}
