#include "kernels/row_cache.h"

#include <string.h>

#include "kernels/half.h"
#include "kernels/lanes.h"
#include "kernels/nibbles.h"
#include "kernels/numbers.h"

static void store_block(const struct kernels *kernels, const struct format *format, const float *x,
                        uint8_t *block) {
    uint8_t *quants = block + sizeof(uint16_t);
    struct input_32 rounded;
    if (format_id(format) == FORMAT_Q8_0) {
        kernels->quantise[INPUT_32](x, NIBBLES_BLOCK, &rounded);
        memcpy(quants, rounded.quants, sizeof rounded.quants);
    } else {
        rounded.d = nibbles_round(x, NULL, quants);
        for (size_t i = 0; i < NIBBLES_BLOCK / 2; i++)
            quants[i] ^= 0x88; /* Q4_0 counts from -8 */
    }
    memcpy(block, &(uint16_t){half_from_float(rounded.d)}, sizeof(uint16_t));
}

void row_store(const struct kernels *kernels, const struct page_side *side, const float *x,
               void *row) {
    const struct format *format = side->format;
    if (format_is_quantised(format)) {
        float spread[ROW_MAX_SIZE];
        page_change_basis(side, memcpy(spread, x, side->size * sizeof *x));
        for (size_t i = 0; i < side->size; i += NIBBLES_BLOCK)
            store_block(kernels, format, spread + i, (uint8_t *)row + format_bytes(format, i));
    } else if (format_id(format) == FORMAT_F16) {
        kernels->to_halves(x, side->size, row);
    } else {
        memcpy(row, x, side->size * sizeof *x);
    }
}

/* As floats, with each GROUP_ROWS of them `stride` after the last. */
static void widen(const struct kernels *kernels, const struct page_side *side, const void *row,
                  float *out, size_t stride) {
    const struct format *format = side->format;
    float decoded[ROW_MAX_SIZE];
    if (format_is_quantised(format)) {
        format->decode(row, side->size / NIBBLES_BLOCK, decoded);
        row = decoded;
        format = format_get(FORMAT_F32);
    }
    kernels->widen[format_id(format)](row, side->size / GROUP_ROWS, out, stride);
}

static size_t key_size_of(const struct row_attention *a) {
    return a->plain.page.keys.size + a->rotary.size;
}

static size_t padded_heads(const struct row_attention *a) {
    return round_up(a->plain.n_heads, GROUP_ROWS);
}

void row_take_queries(const struct row_attention *a, const float *queries,
                      const float *rotary_queries, struct row_scratch *scratch) {
    const struct page_side *keys = &a->plain.page.keys;
    const size_t size = key_size_of(a);
    for (size_t head = 0; head < padded_heads(a); head++) {
        float *query = scratch->rows;
        if (head >= a->plain.n_heads) {
            memset(query, 0, size * sizeof *query);
        } else {
            page_change_basis(
                keys, memcpy(query, queries + head * keys->size, keys->size * sizeof *query));
            for (size_t i = 0; i < a->rotary.size; i++)
                query[keys->size + i] = rotary_queries[head * a->rotary.size + i];
            if (a->rotary.size)
                page_change_basis(&a->rotary, query + keys->size);
        }
        float *lane = scratch->queries + head / GROUP_ROWS * GROUP_ROWS * size + head % GROUP_ROWS;
        for (size_t i = 0; i < size; i++)
            lane[i * GROUP_ROWS] = query[i];
    }
}

/* Fills `by_row`, for up to ROW_CHUNK rows. */
static void score(const struct row_attention *a, const struct row_places *places, size_t n,
                  struct row_scratch *scratch) {
    const struct page_shape *page = &a->plain.page;
    const size_t size = key_size_of(a);
    for (size_t i = 0; i < n; i++) {
        float *row = scratch->rows + i * size;
        widen(page->kernels, &page->keys, places[i].key, row, GROUP_ROWS);
        if (a->rotary.size)
            widen(page->kernels, &a->rotary, places[i].rotary, row + page->keys.size, GROUP_ROWS);
    }
    page->kernels->multiply[FORMAT_F32](
        &(struct product){.weights = scratch->queries,
                          .group_stride = GROUP_ROWS * size * sizeof(float),
                          .n_groups = padded_heads(a) / GROUP_ROWS,
                          .n_cols = size,
                          .inputs = scratch->rows,
                          .input_stride = size * sizeof(float),
                          .n_tokens = n,
                          .out = scratch->by_row,
                          .out_stride = padded_heads(a)});
}

/* Adds up to ROW_CHUNK values, whose weights start at that column of `by_head`. */
static void add_values(const struct attention *a, const struct row_places *places, size_t first,
                       size_t n, struct row_scratch *scratch, float *partials) {
    for (size_t i = 0; i < n; i++)
        widen(a->page.kernels, &a->page.values, places[first + i].value,
              scratch->rows + i * GROUP_ROWS, (size_t)ROW_CHUNK * GROUP_ROWS);
    a->page.kernels->multiply[FORMAT_F32](
        &(struct product){.weights = scratch->rows,
                          .group_stride = sizeof(float) * ROW_CHUNK * GROUP_ROWS,
                          .n_groups = a->page.values.size / GROUP_ROWS,
                          .n_cols = n,
                          .inputs = scratch->by_head + first,
                          .input_stride = SPAN_TOKENS * sizeof(float),
                          .n_tokens = a->n_heads,
                          .out = partials,
                          .out_stride = attention_partial_floats(a),
                          .accumulate = true});
}

void row_attend(const struct row_attention *attention, const struct row_places *places, size_t n,
                struct row_scratch *scratch, float *partials) {
    const struct attention *a = &attention->plain;
    const size_t stride = padded_heads(attention);
    for (size_t first = 0; first < n; first += ROW_CHUNK) {
        const size_t count = min_size(ROW_CHUNK, n - first);
        score(attention, places + first, count, scratch);
        for (size_t head = 0; head < a->n_heads; head++)
            for (size_t i = 0; i < count; i++)
                scratch->by_head[head * SPAN_TOKENS + first + i] =
                    scratch->by_row[i * stride + head];
    }
    for (size_t head = 0; head < a->n_heads; head++)
        attention_weigh(a, scratch->by_head + head * SPAN_TOKENS, n,
                        partials + head * attention_partial_floats(a));
    for (size_t first = 0; first < n; first += ROW_CHUNK)
        add_values(a, places, first, min_size(ROW_CHUNK, n - first), scratch, partials);
}

void row_rank(const struct row_attention *attention, const struct row_places *places, size_t n,
              const float *weights, struct row_scratch *scratch, float *ranks) {
    const size_t stride = padded_heads(attention);
    score(attention, places, n, scratch);
    for (size_t i = 0; i < n * stride; i++)
        scratch->by_row[i] = scratch->by_row[i] < 0 ? 0 : scratch->by_row[i];
    for (size_t i = 0; i < n; i++)
        ranks[i] = lanes_dot(scratch->by_row + i * stride, weights, attention->plain.n_heads);
}
