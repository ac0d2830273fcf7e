/* These run on the float products. For the scores, the queries take the place of the weights. */
#include "kernels/row_floats.h"

#include <string.h>

#include "kernels/lanes.h"
#include "kernels/numbers.h"

static size_t key_size_of(const struct row_attention *a) {
    return a->plain.page.keys.size + a->rotary.size;
}

static size_t padded_heads(const struct row_attention *a) {
    return round_up(a->plain.n_heads, GROUP_ROWS);
}

void row_floats_take_queries(const struct row_attention *a, const float *queries,
                             const float *rotary_queries, struct row_scratch *scratch) {
    const size_t size = key_size_of(a), n_plain = a->plain.page.keys.size;
    memset(scratch->floats.queries, 0, padded_heads(a) * size * sizeof(float));
    for (size_t head = 0; head < a->plain.n_heads; head++) {
        float *lane =
            scratch->floats.queries + head / GROUP_ROWS * GROUP_ROWS * size + head % GROUP_ROWS;
        for (size_t i = 0; i < n_plain; i++)
            lane[i * GROUP_ROWS] = queries[head * n_plain + i];
        for (size_t i = 0; i < a->rotary.size; i++)
            lane[(n_plain + i) * GROUP_ROWS] = rotary_queries[head * a->rotary.size + i];
    }
}

/* Fills `by_row`, for up to ROW_CHUNK rows. */
static void score(const struct row_attention *a, const struct row_list *list, size_t first,
                  size_t n, struct row_scratch *scratch) {
    const struct page_shape *page = &a->plain.page;
    const size_t size = key_size_of(a);
    for (size_t i = 0; i < n; i++) {
        float *row = scratch->floats.rows + i * size;
        memcpy(row, list->parts[ROW_KEYS][first + i], page->keys.size * sizeof *row);
        if (a->rotary.size)
            memcpy(row + page->keys.size, list->parts[ROW_ROTARY][first + i],
                   a->rotary.size * sizeof *row);
    }
    page->kernels->multiply[FORMAT_F32](
        &(struct product){.weights = scratch->floats.queries,
                          .group_stride = GROUP_ROWS * size * sizeof(float),
                          .n_groups = padded_heads(a) / GROUP_ROWS,
                          .n_cols = size,
                          .inputs = scratch->floats.rows,
                          .input_stride = size * sizeof(float),
                          .n_tokens = n,
                          .out = scratch->floats.by_row,
                          .out_stride = padded_heads(a)});
}

/* Adds up to ROW_CHUNK values, whose weights start at that column of `by_head`. */
static void add_values(const struct attention *a, const struct row_list *list, size_t first,
                       size_t n, struct row_scratch *scratch, float *partials) {
    const size_t n_groups = a->page.values.size / GROUP_ROWS;
    for (size_t i = 0; i < n; i++)
        a->page.kernels->widen[FORMAT_F32](list->parts[ROW_VALUES][first + i], n_groups,
                                           scratch->floats.rows + i * GROUP_ROWS,
                                           (size_t)ROW_CHUNK * GROUP_ROWS);
    a->page.kernels->multiply[FORMAT_F32](
        &(struct product){.weights = scratch->floats.rows,
                          .group_stride = sizeof(float) * ROW_CHUNK * GROUP_ROWS,
                          .n_groups = n_groups,
                          .n_cols = n,
                          .inputs = scratch->floats.by_head + first,
                          .input_stride = ROW_SPAN * sizeof(float),
                          .n_tokens = a->n_heads,
                          .out = partials,
                          .out_stride = attention_partial_floats(a),
                          .accumulate = true});
}

void row_floats_attend(const struct row_attention *attention, const struct row_list *list,
                       struct row_scratch *scratch, float *partials) {
    const struct attention *a = &attention->plain;
    const size_t stride = padded_heads(attention), n = list->n_rows;
    for (size_t first = 0; first < n; first += ROW_CHUNK) {
        const size_t count = min_size(ROW_CHUNK, n - first);
        score(attention, list, first, count, scratch);
        for (size_t head = 0; head < a->n_heads; head++)
            for (size_t i = 0; i < count; i++)
                scratch->floats.by_head[head * ROW_SPAN + first + i] =
                    scratch->floats.by_row[i * stride + head];
    }
    for (size_t head = 0; head < a->n_heads; head++)
        attention_weigh(a, scratch->floats.by_head + head * ROW_SPAN, n,
                        partials + head * attention_partial_floats(a));
    for (size_t first = 0; first < n; first += ROW_CHUNK)
        add_values(a, list, first, min_size(ROW_CHUNK, n - first), scratch, partials);
}

void row_floats_rank(const struct row_attention *attention, const struct row_list *list,
                     const float *weights, struct row_scratch *scratch, float *ranks) {
    const size_t stride = padded_heads(attention);
    float *scores = scratch->floats.by_row;
    score(attention, list, 0, list->n_rows, scratch);
    for (size_t i = 0; i < list->n_rows * stride; i++)
        scores[i] = scores[i] < 0 ? 0 : scores[i];
    for (size_t i = 0; i < list->n_rows; i++)
        ranks[i] = lanes_dot(scores + i * stride, weights, attention->plain.n_heads);
}
