/* Floats into the formats that have no grid. `n_values` is a multiple of the block size. */
#pragma once

#include <stddef.h>

/* Magnitudes from these up do not fit. */
#define LARGEST_HALF 65504.0F
#define F16_LIMIT 65520.0F
#define BF16_LIMIT 0x1.FFp127F
#define Q8_0_LIMIT (LARGEST_HALF * 127)
#define MXFP4_LIMIT 0x1p126F

void encode_f32(const float *values, size_t n_values, void *blocks);
void encode_f16(const float *values, size_t n_values, void *blocks);
void encode_bf16(const float *values, size_t n_values, void *blocks);
void encode_q8_0(const float *values, size_t n_values, void *blocks);
void encode_mxfp4(const float *values, size_t n_values, void *blocks);
