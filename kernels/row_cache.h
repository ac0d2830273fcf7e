/* Attention of one position's query heads to a list of cached rows, which may lie anywhere.
 *
 * This serves where many heads share each row, as in latent attention, and where each position
 * sees rows of its own. A row is stored as a GGUF file would hold it, and in Q4_0 it is spread
 * first (kernels/page.h). The queries take the place of packed weights, so a lane is a head. A
 * head's result does not depend on the other heads. */
#pragma once

#include "kernels/attention.h"

enum { ROW_MAX_SIZE = 512, ROW_MAX_HEADS = 128, ROW_CHUNK = 64 };

void row_store(const struct kernels *kernels, const struct page_side *side, const float *x,
               void *row);

struct row_attention {
    struct attention plain;  /* without a window; its results merge and finish as those do */
    struct page_side rotary; /* a second part of the keys, or of size 0 */
};

struct row_places {
    const void *key, *rotary, *value;
};

struct row_scratch {
    float queries[ROW_MAX_HEADS * 2 * ROW_MAX_SIZE];
    float rows[ROW_CHUNK * 2 * ROW_MAX_SIZE];
    float by_row[ROW_CHUNK * ROW_MAX_HEADS], by_head[ROW_MAX_HEADS * SPAN_TOKENS];
};

/* Readies the scratch for these queries, which lie head after head. */
void row_take_queries(const struct row_attention *attention, const float *queries,
                      const float *rotary_queries, struct row_scratch *scratch);

/* Each head's partial result, for 1 to SPAN_TOKENS rows. */
void row_attend(const struct row_attention *attention, const struct row_places *places, size_t n,
                struct row_scratch *scratch, float *partials);

/* For each of up to ROW_CHUNK keys, the sum over the heads of relu(query . key), with the optional
 * weights. */
void row_rank(const struct row_attention *attention, const struct row_places *places, size_t n,
              const float *weights, struct row_scratch *scratch, float *ranks);
