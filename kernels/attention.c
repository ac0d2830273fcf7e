#include "kernels/attention.h"

#include <string.h>

#include "kernels/elementary.h"
#include "kernels/numbers.h"

/* The positions of the span that a row sees. */
static size_t start_of(const struct attention *a, const struct attention_span *span, size_t row) {
    return attention_n_passed(a, span->n_visible + row);
}

static size_t end_of(const struct attention_span *span, size_t row) {
    return min_size(span->n_visible + row, SPAN_TOKENS);
}

/* Scores, for every query, the pages that any sees. Other slots give scores that nothing reads. */
static void score(const struct attention *a, const struct attention_span *span) {
    const size_t first_page = start_of(a, span, 0) / KV_PAGE_TOKENS;
    const size_t end = end_of(span, span->n_rows - 1);
    for (size_t first = first_page * KV_PAGE_TOKENS; first < end; first += KV_PAGE_TOKENS) {
        const void *const *page = &span->pages[first / KV_PAGE_TOKENS];
        const struct page_read read = {
            .page = *page,
            .n_slots = min_size(end - first, KV_PAGE_TOKENS),
            .next = first + KV_PAGE_TOKENS < end ? page[1]
                                                 : page_values(&a->page, span->pages[first_page]),
            .scratch = span->widened,
        };
        page_multiply_keys(&a->page, &read,
                           (struct product){
                               .inputs = span->queries,
                               .input_stride = a->page.keys.size * sizeof(float),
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
        read.n_slots = min_size(end - first, KV_PAGE_TOKENS - read.first_slot);
        read.next = first + read.n_slots < end ? page_values(&a->page, page[1]) : span->next_page;
        page_multiply_values(
            &a->page, &read,
            (struct product){
                .inputs = span->scores + row * a->n_heads * SPAN_TOKENS + first,
                .input_stride = SPAN_TOKENS * sizeof(float),
                .n_tokens = n_rows * a->n_heads,
                .out = span->partials + row * a->n_heads * attention_partial_floats(a),
                .out_stride = attention_partial_floats(a),
                .accumulate = true,
            });
        first += read.n_slots;
    }
}

void attention_weigh(const struct attention *a, float *scores, size_t n, float *partial) {
    float *totals = partial + a->page.values.size;
    memset(partial, 0, a->page.values.size * sizeof *partial);
    totals[LARGEST_SCORE] = a->page.kernels->largest(scores, n);
    totals[TOTAL_WEIGHT] =
        a->page.kernels->sum_exp(scores, n, totals[LARGEST_SCORE], a->scale, scores);
}

void attention_run_span(const struct attention *a, const struct attention_span *span) {
    score(a, span);
    for (size_t query = 0; query < span->n_rows * a->n_heads; query++) {
        const size_t start = start_of(a, span, query / a->n_heads);
        attention_weigh(a, span->scores + query * SPAN_TOKENS + start,
                        end_of(span, query / a->n_heads) - start,
                        span->partials + query * attention_partial_floats(a));
    }
    /* A masked slot may hold anything, so it is skipped, not given a weight of zero. The rows take
     * together what all of them see. */
    const size_t common_start = start_of(a, span, span->n_rows - 1);
    const size_t common_end = common_start > end_of(span, 0) ? common_start : end_of(span, 0);
    for (size_t row = 0; row < span->n_rows; row++)
        add_values(a, span, row, 1, start_of(a, span, row),
                   min_size(common_start, end_of(span, row)));
    add_values(a, span, 0, span->n_rows, common_start, common_end);
    for (size_t row = 1; row < span->n_rows; row++)
        add_values(a, span, row, 1, common_end, end_of(span, row));
}

void attention_merge(const struct attention *a, float *partial, const float *next) {
    float *totals = partial + a->page.values.size;
    const float *next_totals = next + a->page.values.size;
    const float gap = (next_totals[LARGEST_SCORE] - totals[LARGEST_SCORE]) * a->scale;
    const float decay = elementary_exp(-fabsf(gap));
    const float keep = gap > 0 ? decay : 1, take = gap > 0 ? 1 : decay;
    a->page.kernels->blend(partial, keep, next, take, a->page.values.size);
    totals[TOTAL_WEIGHT] = totals[TOTAL_WEIGHT] * keep + next_totals[TOTAL_WEIGHT] * take;
    if (gap > 0)
        totals[LARGEST_SCORE] = next_totals[LARGEST_SCORE];
}

void attention_finish(const struct attention *a, const float *partial, float sink, float *out) {
    const float *totals = partial + a->page.values.size;
    const float sunk = elementary_exp(sink - totals[LARGEST_SCORE] * a->scale);
    const float share = 1 / (totals[TOTAL_WEIGHT] + sunk);
    for (size_t i = 0; i < a->page.values.size; i++)
        out[i] = partial[i] * share;
    page_change_basis(&a->page.values, out);
}
