/* Attention of one position's query heads to a list of cached rows, which may lie anywhere.
 *
 * This serves where many heads share each row, as in latent attention, and where each position
 * sees rows of its own. A lane is a head, and a head's result does not depend on the others.
 *
 * A cache of the type F16 holds the 16-bit integers of kernels/short_rows.h, which are as precise
 * and ready to multiply. The other types are as in a GGUF file, with Q4_0 spread first
 * (kernels/page.h), and are rounded to such integers as they are read. Only where all the caches
 * are F32 does the arithmetic stay in floats. */
#pragma once

#include <stdalign.h>

#include "kernels/attention.h"

enum {
    ROW_MAX_SIZE = 512,
    ROW_MAX_HEADS = 128,
    ROW_CHUNK = SHORT_CHUNK,
    ROW_SPAN = 4 * ROW_CHUNK, /* the rows of one partial result */
};

static inline size_t row_bytes_of(const struct format *format, size_t size) {
    return format_id(format) == FORMAT_F16 ? short_row_bytes(size) : format_bytes(format, size);
}

void row_store(const struct kernels *kernels, const struct page_side *side, const float *x,
               void *row);

struct row_attention {
    struct attention plain;  /* without a window; its results merge and finish as those do */
    struct page_side rotary; /* a second part of the keys, or of size 0 */
};

enum row_part { ROW_KEYS, ROW_ROTARY, ROW_VALUES, ROW_PART_COUNT };

/* Where the parts of some rows lie. */
struct row_list {
    const void *parts[ROW_PART_COUNT][ROW_SPAN + ROW_CHUNK];
    size_t n_rows;  /* from 1 to ROW_SPAN */
    size_t n_ahead; /* up to ROW_CHUNK more, which are only fetched for the next call */
};

struct row_scratch {
    union {
        struct {
            alignas(64) uint32_t queries[2][ROW_MAX_HEADS * ROW_MAX_SIZE / 2];
            float steps[2][ROW_MAX_HEADS];
            short_scores scores[ROW_MAX_HEADS / GROUP_ROWS];
            struct short_softmax softmax[ROW_MAX_HEADS / GROUP_ROWS];
            const void *ahead[ROW_PART_COUNT * ROW_CHUNK * (ROW_MAX_SIZE / 16 + 1)];
            uint32_t rounded[ROW_PART_COUNT][ROW_CHUNK * (ROW_MAX_SIZE / 2 + 2)];
        } shorts;
        struct {
            float queries[ROW_MAX_HEADS * 2 * ROW_MAX_SIZE];
            float rows[ROW_CHUNK * 2 * ROW_MAX_SIZE];
            float by_row[ROW_CHUNK * ROW_MAX_HEADS], by_head[ROW_MAX_HEADS * ROW_SPAN];
        } floats;
    };
};

/* Readies the scratch for these queries, which lie head after head. */
void row_take_queries(const struct row_attention *attention, const float *queries,
                      const float *rotary_queries, struct row_scratch *scratch);

/* Each head's partial result. */
void row_attend(const struct row_attention *attention, const struct row_list *list,
                struct row_scratch *scratch, float *partials);

/* For each of up to ROW_CHUNK keys, the sum over the heads of relu(query . key), with the optional
 * weights. The attention has only keys. */
void row_rank(const struct row_attention *attention, const struct row_list *list,
              const float *weights, struct row_scratch *scratch, float *ranks);
