#include "kernels/selection.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/half.h"

#define SIGN UINT32_C(0x80000000)

candidate candidate_of(float score, uint32_t number) {
    const uint32_t bits = float_bits(isnan(score) ? -INFINITY : score + 0); /* -0 becomes 0 */
    return (candidate)(bits & SIGN ? ~bits : bits | SIGN) << 32 | ~number;
}

/* Hoare's selection. No two items are equal. */
static void put_best_first(candidate *items, size_t count, size_t k) {
    const ptrdiff_t wanted = (ptrdiff_t)k - 1;
    for (ptrdiff_t low = 0, high = (ptrdiff_t)count - 1; low < high;) {
        const candidate pivot = items[low + (high - low) / 2];
        ptrdiff_t i = low, j = high;
        while (i <= j) {
            while (items[i] > pivot)
                i++;
            while (items[j] < pivot)
                j--;
            if (i > j)
                break;
            const candidate swapped = items[i];
            items[i++] = items[j];
            items[j--] = swapped;
        }
        high = wanted < i ? j : high;
        low = wanted > j ? i : low;
    }
}

void best_cut(struct best_candidates *best) {
    if (best->count <= best->k)
        return;
    put_best_first(best->items, best->count, best->k);
    best->count = best->k;
    best->bar = best->items[best->k - 1];
}

void best_offer(struct best_candidates *best, candidate offered) {
    if (offered > best->bar)
        best->items[best->count++] = offered;
    if (best->count == 2 * best->k)
        best_cut(best);
}

static int compare_numbers(const void *a, const void *b) {
    const uint32_t first = ~(uint32_t) * (const candidate *)a,
                   second = ~(uint32_t) * (const candidate *)b;
    return (first > second) - (first < second);
}

void best_write(struct best_candidates *best, float *out) {
    best_cut(best);
    qsort(best->items, best->count, sizeof *best->items, compare_numbers);
    for (size_t i = 0; i < best->k; i++)
        out[i] = i < best->count ? (float)~(uint32_t)best->items[i] : -1;
}
