/* The functions of kernels/row_cache.h, for caches that are all F32. */
#pragma once

#include "kernels/row_cache.h"

void row_floats_take_queries(const struct row_attention *attention, const float *queries,
                             const float *rotary_queries, struct row_scratch *scratch);
void row_floats_attend(const struct row_attention *attention, const struct row_list *list,
                       struct row_scratch *scratch, float *partials);
void row_floats_rank(const struct row_attention *attention, const struct row_list *list,
                     const float *weights, struct row_scratch *scratch, float *ranks);
