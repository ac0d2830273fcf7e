#include "engine/sampling/candidates.h"

#include <math.h>
#include <string.h>

#include "kernels/numbers.h"

/* Top-p's quicksort hands short runs, and those that split badly, to the heap sort. */
enum { SHORT_RUN = 8, MAX_SPLITS = 48 };

struct nucleus {
    float top_p, max_logit, total_weight;
    float reached;
    size_t count;
};

static bool is_better(struct token_candidate a, struct token_candidate b) {
    return a.logit == b.logit ? a.id < b.id : a.logit > b.logit;
}

static void swap(struct token_candidate *a, struct token_candidate *b) {
    const struct token_candidate held = *a;
    *a = *b;
    *b = held;
}

/* The heap has its worst item on top. */
static void sift_down(struct token_candidate *heap, size_t count, size_t parent) {
    for (size_t child; (child = 2 * parent + 1) < count; parent = child) {
        if (child + 1 < count && is_better(heap[child], heap[child + 1]))
            child++;
        if (!is_better(heap[parent], heap[child]))
            return;
        swap(&heap[parent], &heap[child]);
    }
}

/* Moves the best `k`, or all if there are fewer, to the front, best first, and returns how many. */
static size_t sort_best(struct token_candidate *items, size_t count, size_t k) {
    k = min_size(k, count);
    for (size_t i = k / 2; i-- > 0;)
        sift_down(items, k, i);
    for (size_t i = k; i < count; i++) {
        if (is_better(items[i], items[0])) {
            swap(&items[i], &items[0]);
            sift_down(items, k, 0);
        }
    }
    for (size_t n_left = k; n_left > 1; n_left--) {
        swap(&items[0], &items[n_left - 1]);
        sift_down(items, n_left - 1, 0);
    }
    return k;
}

static struct token_candidate best_of(const struct token_candidates *candidates) {
    struct token_candidate best = candidates->items[0];
    for (size_t i = 1; i < candidates->count; i++)
        if (is_better(candidates->items[i], best))
            best = candidates->items[i];
    return best;
}

/* The test spares an infinite maximum from becoming NaN. */
static float weight(float logit, float max_logit) {
    return logit == max_logit ? 1 : expf(logit - max_logit);
}

static float total_weight(const struct token_candidates *candidates, float max_logit) {
    float total = 0;
    for (size_t i = 0; i < candidates->count; i++)
        total += weight(candidates->items[i].logit, max_logit);
    return total;
}

static void keep_at_least(struct token_candidates *candidates, float least_logit) {
    size_t n_kept = 0;
    for (size_t i = 0; i < candidates->count; i++)
        if (candidates->items[i].logit >= least_logit)
            candidates->items[n_kept++] = candidates->items[i];
    candidates->count = n_kept;
}

/* Moves the better part to the front and returns its size. Neither part is empty. */
static size_t split(struct token_candidate *items, size_t count) {
    struct token_candidate samples[] = {items[0], items[count / 2], items[count - 1]};
    sort_best(samples, COUNT_OF(samples), COUNT_OF(samples));
    size_t n_better = 0;
    for (size_t i = 0; i < count; i++) {
        const bool better = is_better(items[i], samples[1]);
        swap(&items[i], &items[n_better]); /* needless if not better, but cheaper than a branch */
        n_better += better;
    }
    return n_better;
}

/* Sorts only as far as the nucleus goes, and returns whether it ended among these items. */
static bool fill_nucleus(struct nucleus *nucleus, struct token_candidate *items, size_t count,
                         unsigned n_splits) {
    if (count > SHORT_RUN && n_splits < MAX_SPLITS) {
        const size_t n_better = split(items, count);
        return fill_nucleus(nucleus, items, n_better, n_splits + 1) ||
               fill_nucleus(nucleus, items + n_better, count - n_better, n_splits + 1);
    }
    sort_best(items, count, count);
    for (size_t i = 0; i < count; i++) {
        nucleus->count++;
        nucleus->reached += weight(items[i].logit, nucleus->max_logit) / nucleus->total_weight;
        if (nucleus->reached >= nucleus->top_p)
            return true;
    }
    return false;
}

void candidates_mask_far(struct token_candidates *candidates, float n) {
    struct token_candidate *items = candidates->items;
    float sum = 0, squares = 0;
    size_t count = 0;
    for (size_t i = 0; i < candidates->count; i++)
        if (items[i].logit != -INFINITY) {
            sum += items[i].logit;
            count++;
        }
    if (count == 0)
        return;
    const float mean = sum / (float)count;
    for (size_t i = 0; i < candidates->count; i++)
        if (items[i].logit != -INFINITY)
            squares = (float)(squares + (double)(items[i].logit - mean) * (items[i].logit - mean));
    const float least = best_of(candidates).logit - n * sqrtf(squares / (float)count);
    for (size_t i = 0; i < candidates->count; i++)
        if (items[i].logit < least)
            items[i].logit = -INFINITY;
}

/* The softmax of candidates, which this sorts best first. */
struct softmax {
    float max_logit, total_weight;
};

static struct softmax sorted_softmax(struct token_candidates *candidates) {
    sort_best(candidates->items, candidates->count, candidates->count);
    const float max_logit = candidates->items[0].logit;
    return (struct softmax){.max_logit = max_logit,
                            .total_weight = total_weight(candidates, max_logit)};
}

static float probability(struct softmax softmax, struct token_candidate candidate) {
    return weight(candidate.logit, softmax.max_logit) / softmax.total_weight;
}

static float entropy_of(const struct token_candidates *candidates, struct softmax softmax) {
    float entropy = 0;
    for (size_t i = 0; i < candidates->count; i++) {
        const float p = probability(softmax, candidates->items[i]);
        entropy -= p > 0 ? p * logf(p) : 0;
    }
    return entropy;
}

/* The spare items rank the places of the others, with a distance in place of a logit. */
void candidates_keep_typical(struct token_candidates *candidates, float typical_p,
                             struct token_candidate *spare) {
    struct token_candidate *items = candidates->items;
    const struct softmax softmax = sorted_softmax(candidates);
    const float entropy = entropy_of(candidates, softmax);
    for (size_t i = 0; i < candidates->count; i++)
        spare[i] = (struct token_candidate){
            .id = (int32_t)i, .logit = -fabsf(logf(probability(softmax, items[i])) + entropy)};
    sort_best(spare, candidates->count, candidates->count);
    size_t n_kept = 0;
    for (float reached = 0; n_kept < candidates->count && reached <= typical_p; n_kept++) {
        spare[n_kept] = items[spare[n_kept].id];
        reached += probability(softmax, spare[n_kept]);
    }
    memcpy(items, spare, n_kept * sizeof *items);
    candidates->count = n_kept;
}

void candidates_drop_top(struct token_candidates *candidates, float threshold) {
    const struct softmax softmax = sorted_softmax(candidates);
    while (candidates->count > 1 && probability(softmax, candidates->items[1]) >= threshold) {
        candidates->items++;
        candidates->count--;
    }
}

float candidates_spread(struct token_candidates *candidates) {
    return entropy_of(candidates, sorted_softmax(candidates)) / -logf(1 / (float)candidates->count);
}

void candidates_keep_top_k(struct token_candidates *candidates, size_t k) {
    candidates->count = sort_best(candidates->items, candidates->count, k);
}

void candidates_keep_likely(struct token_candidates *candidates, float top_p, float min_p) {
    if (candidates->count < 2)
        return;
    /* Each filter keeps a run of the best, so once top-p has its denominator the cheap one can go
     * first and leave little to sort. */
    const float max_logit = best_of(candidates).logit;
    const float total = top_p < 1 ? total_weight(candidates, max_logit) : 0;
    if (min_p > 0)
        keep_at_least(candidates, max_logit + logf(min_p));
    struct nucleus nucleus = {.top_p = top_p, .max_logit = max_logit, .total_weight = total};
    if (top_p < 1 && fill_nucleus(&nucleus, candidates->items, candidates->count, 0))
        candidates->count = nucleus.count;
}

int32_t candidates_draw(const struct token_candidates *candidates, float temperature,
                        double uniform) {
    const struct token_candidate *items = candidates->items;
    const struct token_candidate best = best_of(candidates);
    const float max_logit = best.logit / temperature;
    if (!isfinite(max_logit))
        return best.id;
    double total = 0, reached = 0;
    for (size_t i = 0; i < candidates->count; i++)
        total += weight(items[i].logit / temperature, max_logit);
    for (size_t i = 0; i < candidates->count; i++) {
        reached += weight(items[i].logit / temperature, max_logit);
        if (reached > 0 && reached >= total * uniform)
            return items[i].id;
    }
    return best.id;
}
