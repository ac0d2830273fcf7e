/* Attention of some queries to one span of one KV head.
 *
 * A span is SPAN_TOKENS positions that start at a multiple of that. A query's result is its spans'
 * results merged in order, so it does not depend on how the work is divided. */
#pragma once

#include "kernels/page.h"

enum { SPAN_PAGES = 4, SPAN_TOKENS = SPAN_PAGES * KV_PAGE_TOKENS };

struct attention {
    struct page_shape page;
    size_t n_heads; /* the query heads that share a KV head */
    float scale;    /* positive */
    size_t window;  /* the most positions that a query sees; 0: no limit */
};

enum { LARGEST_SCORE, TOTAL_WEIGHT }; /* after a partial's sums */

/* A query's result so far: a weighted sum of values, then its largest score and total weight. */
static inline size_t attention_partial_floats(const struct attention *attention) {
    return attention->page.values.size + GROUP_ROWS; /* padded to whole cache lines */
}

/* Of `n` positions that end at a query's own, those that lie before its window. */
static inline size_t attention_n_passed(const struct attention *attention, size_t n) {
    return attention->window && n > attention->window ? n - attention->window : 0;
}

/* Every row sees some of it. */
struct attention_span {
    const void *pages[SPAN_PAGES]; /* those that hold visible positions */
    const void *next_page;         /* optional: the first of the span that will be run next */
    const float *queries;          /* [n_rows][n_heads], in the keys' basis */
    size_t n_rows;
    size_t n_visible; /* to the first row, but for the window; perhaps past the span. It rises. */
    float *scores;    /* scratch: [n_rows][n_heads][SPAN_TOKENS] */
    float *widened;   /* scratch: KV_PAGE_TOKENS keys, or as many values */
    float *partials;  /* the result: [n_rows][n_heads] */
};

void attention_run_span(const struct attention *attention, const struct attention_span *span);

/* Turns a query's n > 0 scores into weights, and starts its partial result with no values. */
void attention_weigh(const struct attention *attention, float *scores, size_t n, float *partial);
/* Adds the next span's result to a query's. */
void attention_merge(const struct attention *attention, float *partial, const float *next);
/* `sink` is a scaled score that has no value, or -infinity. */
void attention_finish(const struct attention *attention, const float *partial, float sink,
                      float *out);
