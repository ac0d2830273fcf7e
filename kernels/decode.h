/* What each format's bytes mean. Reach these through `struct format`. */
#pragma once

#include "kernels/format.h"

void decode_f32(const void *blocks, size_t n_blocks, float *out);
void decode_f16(const void *blocks, size_t n_blocks, float *out);
void decode_bf16(const void *blocks, size_t n_blocks, float *out);

#define DECLARE_QUANTISED(name)                                          \
    void decode_##name(const void *blocks, size_t n_blocks, float *out); \
    void expand_##name(const void *block, struct expanded_block *out)

DECLARE_QUANTISED(q4_0);
DECLARE_QUANTISED(q4_1);
DECLARE_QUANTISED(q5_0);
DECLARE_QUANTISED(q5_1);
DECLARE_QUANTISED(q8_0);
DECLARE_QUANTISED(iq4_nl);
DECLARE_QUANTISED(mxfp4);
DECLARE_QUANTISED(q2_k);
DECLARE_QUANTISED(q3_k);
DECLARE_QUANTISED(iq4_xs);
DECLARE_QUANTISED(q4_k);
DECLARE_QUANTISED(q5_k);
DECLARE_QUANTISED(q6_k);
DECLARE_QUANTISED(iq1_s);
DECLARE_QUANTISED(iq1_m);
DECLARE_QUANTISED(iq2_xxs);
DECLARE_QUANTISED(iq2_xs);
DECLARE_QUANTISED(iq2_s);
DECLARE_QUANTISED(iq3_xxs);
DECLARE_QUANTISED(iq3_s);
DECLARE_QUANTISED(nvfp4);
