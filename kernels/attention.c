#include "kernels/attention.h"

#include "kernels/elementary.h"

enum { LARGEST_SCORE, TOTAL_WEIGHT }; /* after a partial's sums */

static size_t at_most(size_t n, size_t limit) {
    return n < limit ? n : limit;
}

/* Scores positions [0, end) for every query. Slots past `end` give scores that nothing reads. */
static void score(const struct attention *a, const struct attention_span *span, size_t end) {
    for (size_t first = 0; first < end; first += KV_PAGE_TOKENS) {
        const void *const *page = &span->pages[first / KV_PAGE_TOKENS];
        const struct page_read read = {
            .page = *page,
            .n_slots = at_most(end - first, KV_PAGE_TOKENS),
            .next = first + KV_PAGE_TOKENS < end ? page[1] : page_values(&a->page, span->pages[0]),
            .scratch = span->widened,
        };
        page_multiply_keys(&a->page, &read,
                           (struct product){
                               .inputs = span->queries,
                               .input_stride = a->page.head_size * sizeof(float),
                               .n_tokens = span->n_rows * a->n_heads,
                               .out = span->scores + first,
                               .out_stride = SPAN_TOKENS,
                           });
    }
}

/* Adds the values at positions [first, end), times their weights, for some of the rows. */
static void add_values(const struct attention *a, const struct attention_span *span, size_t row,
                       size_t n_rows, size_t first, size_t end) {
    while (first < end) {
        const void *const *page = &span->pages[first / KV_PAGE_TOKENS];
        struct page_read read = {*page, first % KV_PAGE_TOKENS, .scratch = span->widened};
        read.n_slots = at_most(end - first, KV_PAGE_TOKENS - read.first_slot);
        read.next = first + read.n_slots < end ? page_values(&a->page, page[1]) : span->next_page;
        page_multiply_values(
            &a->page, &read,
            (struct product){
                .inputs = span->scores + row * a->n_heads * SPAN_TOKENS + first,
                .input_stride = SPAN_TOKENS * sizeof(float),
                .n_tokens = n_rows * a->n_heads,
                .out = span->partials + row * a->n_heads * attention_partial_floats(a),
                .out_stride = attention_partial_floats(a),
                .accumulate = first > 0,
            });
        first += read.n_slots;
    }
}

void attention_run_span(const struct attention *a, const struct attention_span *span) {
    score(a, span, at_most(span->n_visible + span->n_rows - 1, SPAN_TOKENS));
    for (size_t query = 0; query < span->n_rows * a->n_heads; query++) {
        const size_t n = at_most(span->n_visible + query / a->n_heads, SPAN_TOKENS);
        float *scores = span->scores + query * SPAN_TOKENS;
        float *totals = span->partials + query * attention_partial_floats(a) + a->page.head_size;
        totals[LARGEST_SCORE] = a->page.kernels->largest(scores, n);
        totals[TOTAL_WEIGHT] =
            a->page.kernels->sum_exp(scores, n, totals[LARGEST_SCORE], a->scale, scores);
    }
    /* A masked slot may hold anything, so it is skipped, not given a weight of zero. */
    const size_t common = at_most(span->n_visible, SPAN_TOKENS);
    add_values(a, span, 0, span->n_rows, 0, common);
    for (size_t row = 1; row < span->n_rows; row++)
        add_values(a, span, row, 1, common, at_most(span->n_visible + row, SPAN_TOKENS));
}

void attention_merge(const struct attention *a, float *partial, const float *next) {
    float *totals = partial + a->page.head_size;
    const float *next_totals = next + a->page.head_size;
    const float gap = (next_totals[LARGEST_SCORE] - totals[LARGEST_SCORE]) * a->scale;
    const float decay = elementary_exp(-fabsf(gap));
    const float keep = gap > 0 ? decay : 1, take = gap > 0 ? 1 : decay;
    for (size_t i = 0; i < a->page.head_size; i++)
        partial[i] = partial[i] * keep + next[i] * take;
    totals[TOTAL_WEIGHT] = totals[TOTAL_WEIGHT] * keep + next_totals[TOTAL_WEIGHT] * take;
    if (gap > 0)
        totals[LARGEST_SCORE] = next_totals[LARGEST_SCORE];
}

void attention_finish(const struct attention *a, const float *partial, float *out) {
    const float share = 1 / partial[a->page.head_size + TOTAL_WEIGHT];
    for (size_t i = 0; i < a->page.head_size; i++)
        out[i] = partial[i] * share;
}
