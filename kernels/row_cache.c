#include "kernels/row_cache.h"

#include <string.h>

#include "kernels/half.h"
#include "kernels/nibbles.h"
#include "kernels/numbers.h"
#include "kernels/row_floats.h"

enum { LINE_BYTES = 64 };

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
        kernels->shorts.round(x, side->size, row);
    } else {
        memcpy(row, x, side->size * sizeof *x);
    }
}

static const struct page_side *side_of(const struct row_attention *a, enum row_part part) {
    return part == ROW_KEYS     ? &a->plain.page.keys
           : part == ROW_ROTARY ? &a->rotary
                                : &a->plain.page.values;
}

static bool is_all_floats(const struct row_attention *a) {
    for (enum row_part part = 0; part < ROW_PART_COUNT; part++)
        if (side_of(a, part)->size && format_id(side_of(a, part)->format) != FORMAT_F32)
            return false;
    return true;
}

static size_t count_groups(const struct row_attention *a) {
    return divide_up(a->plain.n_heads, GROUP_ROWS);
}

/* The lanes past the last head repeat it. */
static void take_part(const struct row_attention *a, enum row_part part, const float *queries,
                      struct row_scratch *scratch) {
    const struct page_side *side = side_of(a, part);
    const size_t n_pairs = short_n_pairs(side->size);
    struct short_row *row = (struct short_row *)scratch->shorts.rounded;
    for (size_t head = 0; head < count_groups(a) * GROUP_ROWS; head++) {
        if (head < a->plain.n_heads) {
            float spread[ROW_MAX_SIZE];
            const float *query = queries + head * side->size;
            if (format_is_quantised(side->format)) {
                page_change_basis(side, memcpy(spread, query, side->size * sizeof *query));
                query = spread;
            }
            a->plain.page.kernels->shorts.round(query, side->size, row);
        }
        uint32_t *lane = scratch->shorts.queries[part] + head / GROUP_ROWS * GROUP_ROWS * n_pairs +
                         head % GROUP_ROWS;
        for (size_t first = 0; first < n_pairs; first += 16)
            for (size_t i = 0; i < 16; i++)
                lane[(first + i) * GROUP_ROWS] = row->pairs[first + i];
        scratch->shorts.steps[part][head] = row->step;
    }
}

void row_take_queries(const struct row_attention *a, const float *queries,
                      const float *rotary_queries, struct row_scratch *scratch) {
    if (is_all_floats(a)) {
        row_floats_take_queries(a, queries, rotary_queries, scratch);
        return;
    }
    take_part(a, ROW_KEYS, queries, scratch);
    if (a->rotary.size)
        take_part(a, ROW_ROTARY, rotary_queries, scratch);
}

/* Up to ROW_CHUNK rows of a list, each as a struct short_row. */
struct chunk {
    const void *const *parts[ROW_PART_COUNT];
    size_t n_rows;
    const void *rounded[ROW_PART_COUNT][ROW_CHUNK]; /* for caches of other types */
};

static bool is_repeat(const struct row_list *list, enum row_part part) {
    return part == ROW_VALUES && list->parts[ROW_VALUES][0] == list->parts[ROW_KEYS][0];
}

/* Where one channel dwarfs the others, the peaks leave less room for the weights. A shorter chunk
 * wins that precision back. */
static size_t count_chunk_rows(const struct row_attention *a, const struct row_list *list,
                               size_t first) {
    const struct page_side *values = &a->plain.page.values;
    const size_t n = min_size(ROW_CHUNK, list->n_rows - first);
    if (!values->size || format_id(values->format) != FORMAT_F16)
        return n;
    size_t n_peaked = 0;
    for (size_t i = first; i < first + n; i++) {
        const struct short_row *row = list->parts[ROW_VALUES][i];
        n_peaked += row->peak > SHORT_LENGTH / 2 * row->step;
    }
    return n_peaked > ROW_CHUNK / 2 ? ROW_CHUNK / 2 : n;
}

static void read_chunk(const struct row_attention *a, const struct row_list *list, size_t first,
                       struct row_scratch *scratch, struct chunk *chunk) {
    const struct short_kernels *kernels = &a->plain.page.kernels->shorts;
    chunk->n_rows = count_chunk_rows(a, list, first);
    for (enum row_part part = 0; part < ROW_PART_COUNT; part++) {
        const struct page_side *side = side_of(a, part);
        chunk->parts[part] = list->parts[part] + first;
        if (!side->size || format_id(side->format) == FORMAT_F16)
            continue;
        chunk->parts[part] = chunk->rounded[is_repeat(list, part) ? ROW_KEYS : part];
        for (size_t i = 0; i < chunk->n_rows && !is_repeat(list, part); i++) {
            alignas(LINE_BYTES) float decoded[ROW_MAX_SIZE];
            const void *row = list->parts[part][first + i];
            void *rounded = (char *)scratch->shorts.rounded[part] + i * short_row_bytes(side->size);
            if (format_is_quantised(side->format)) {
                kernels->decode(side->format, row, side->size, decoded);
                row = decoded;
            }
            kernels->round(row, side->size, rounded);
            chunk->rounded[part][i] = rounded;
        }
    }
}

/* The cache lines of the chunk that starts there. */
static struct short_lines list_lines(const struct row_attention *a, const struct row_list *list,
                                     size_t first, const void **lines) {
    const size_t end = min_size(first + ROW_CHUNK, list->n_rows + list->n_ahead);
    size_t n_lines = 0;
    for (enum row_part part = 0; part < ROW_PART_COUNT; part++) {
        const struct page_side *side = side_of(a, part);
        if (!side->size || is_repeat(list, part))
            continue;
        const size_t bytes = row_bytes_of(side->format, side->size);
        for (size_t i = first; i < end; i++) {
            const char *row = list->parts[part][i];
            for (size_t at = 0; at < bytes; at += LINE_BYTES)
                lines[n_lines++] = row + at;
        }
    }
    return (struct short_lines){.lines = lines, .count = n_lines};
}

static void score(const struct row_attention *a, const struct chunk *chunk,
                  struct short_lines ahead, struct row_scratch *scratch) {
    for (enum row_part part = ROW_KEYS; part <= ROW_ROTARY && side_of(a, part)->size; part++)
        a->plain.page.kernels->shorts.score(
            &(struct short_scoring){.queries = scratch->shorts.queries[part],
                                    .steps = scratch->shorts.steps[part],
                                    .n_groups = count_groups(a),
                                    .n_pairs = short_n_pairs(side_of(a, part)->size),
                                    .rows = chunk->parts[part],
                                    .n_rows = chunk->n_rows,
                                    .scores = scratch->shorts.scores,
                                    .accumulate = part != ROW_KEYS,
                                    .ahead = part == ROW_KEYS ? ahead : (struct short_lines){0}});
}

void row_attend(const struct row_attention *attention, const struct row_list *list,
                struct row_scratch *scratch, float *partials) {
    if (is_all_floats(attention)) {
        row_floats_attend(attention, list, scratch, partials);
        return;
    }
    const struct attention *a = &attention->plain;
    struct short_softmax *softmax = scratch->shorts.softmax;
    for (size_t head = 0; head < count_groups(attention) * GROUP_ROWS; head++) {
        softmax[head / GROUP_ROWS].largest[head % GROUP_ROWS] = -INFINITY;
        softmax[head / GROUP_ROWS].totals[head % GROUP_ROWS] = 0;
    }
    struct chunk chunk;
    for (size_t first = 0; first < list->n_rows; first += chunk.n_rows) {
        read_chunk(attention, list, first, scratch, &chunk);
        const struct short_lines ahead =
            list_lines(attention, list, first + chunk.n_rows, scratch->shorts.ahead);
        const size_t half = ahead.count / 2;
        score(attention, &chunk, (struct short_lines){.lines = ahead.lines, .count = half},
              scratch);
        a->page.kernels->shorts.weigh(&(struct short_weighing){.scores = scratch->shorts.scores,
                                                               .scale = a->scale,
                                                               .n_groups = count_groups(attention),
                                                               .values = chunk.parts[ROW_VALUES],
                                                               .n_rows = chunk.n_rows,
                                                               .softmax = softmax});
        a->page.kernels->shorts.sum(&(struct short_summing){
            .softmax = softmax,
            .n_heads = a->n_heads,
            .values = chunk.parts[ROW_VALUES],
            .n_rows = chunk.n_rows,
            .size = a->page.values.size,
            .sums = partials,
            .stride = attention_partial_floats(a),
            .accumulate = first > 0,
            .ahead = {.lines = ahead.lines + half, .count = ahead.count - half}});
    }
    for (size_t head = 0; head < a->n_heads; head++) {
        float *totals = partials + head * attention_partial_floats(a) + a->page.values.size;
        totals[LARGEST_SCORE] = softmax[head / GROUP_ROWS].largest[head % GROUP_ROWS];
        totals[TOTAL_WEIGHT] = softmax[head / GROUP_ROWS].totals[head % GROUP_ROWS];
    }
}

void row_rank(const struct row_attention *a, const struct row_list *list, const float *weights,
              struct row_scratch *scratch, float *ranks) {
    if (is_all_floats(a)) {
        row_floats_rank(a, list, weights, scratch, ranks);
        return;
    }
    float padded[ROW_MAX_HEADS] = {0};
    for (size_t head = 0; head < a->plain.n_heads; head++)
        padded[head] = weights ? weights[head] : 1;
    struct chunk chunk;
    read_chunk(a, list, 0, scratch, &chunk);
    score(a, &chunk, (struct short_lines){0}, scratch); /* prefetching these is slower */
    a->plain.page.kernels->shorts.rank(&(struct short_ranking){.scores = scratch->shorts.scores,
                                                               .weights = padded,
                                                               .n_groups = count_groups(a),
                                                               .n_rows = chunk.n_rows,
                                                               .ranks = ranks});
}
