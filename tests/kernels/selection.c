/* The best k of many scores, against counting the scores that beat each one. */
#include "kernels/selection.h"

#include "kernels/numbers.h"
#include "tests/kernels/check.h"
#include "tests/random.h"

enum { N_SCORES = 700, MOST_KEPT = 300 };

static bool is_among_best(const float *scores, size_t own, size_t k) {
    const float score = fmaxf(scores[own], -INFINITY); /* which NaN becomes */
    size_t n_better = 0;
    for (size_t i = 0; i < N_SCORES; i++) {
        const float other = fmaxf(scores[i], -INFINITY);
        n_better += other > score || (other == score && i < own);
    }
    return n_better < k;
}

static bool selects_the_best(const float *scores, size_t k, size_t n_parts) {
    struct candidate items[2][2 * MOST_KEPT];
    struct best_candidates all = {.items = items[0], .k = k};
    for (size_t i = 0; i < n_parts; i++) {
        const size_t first = N_SCORES * i / n_parts, end = N_SCORES * (i + 1) / n_parts;
        struct best_candidates part = {.items = items[1], .k = k};
        best_offer_scores(&part, scores + first, end - first, (uint32_t)first);
        best_cut(&part);
        best_offer(&all, part.items, part.count);
        best_offer(&all, &(struct candidate){0}, 1);
    }
    float numbers[MOST_KEPT];
    best_write(&all, numbers);
    bool holds = true;
    for (size_t i = 0, n_seen = 0; i < N_SCORES; i++)
        if (is_among_best(scores, i, k))
            holds &= numbers[n_seen++] == (float)i;
    return holds;
}

int check_selection(const struct kernels *tier) {
    static const float oddities[] = {0, -0.0F, 0.5F, 1e-40F, INFINITY, -INFINITY, NAN};
    static const size_t ks[] = {1, 16, 150, MOST_KEPT};
    uint64_t seed = 1;
    int n_failures = 0;
    for (uint32_t n_odd = 0; n_odd <= 4; n_odd += 2) {
        float scores[N_SCORES];
        for (size_t i = 0; i < N_SCORES; i++)
            scores[i] = random_below(&seed, 4) < n_odd
                            ? oddities[random_below(&seed, COUNT_OF(oddities))]
                            : random_float(&seed);
        for (size_t i = 0; i < COUNT_OF(ks); i++)
            n_failures += expect(
                selects_the_best(scores, ks[i], 1) && selects_the_best(scores, ks[i], 3), tier,
                "the best %zu scores, where %u in 4 are ties or not finite", ks[i], n_odd);
    }
    return n_failures;
}
