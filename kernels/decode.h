/* Each format's blocks as floats: the definition of what its bytes mean. Reach these through
 * `struct format`. */
#pragma once

#include <stddef.h>

void decode_f32(const void *blocks, size_t n_blocks, float *out);
void decode_f16(const void *blocks, size_t n_blocks, float *out);
void decode_bf16(const void *blocks, size_t n_blocks, float *out);
void decode_q4_0(const void *blocks, size_t n_blocks, float *out);
void decode_q4_1(const void *blocks, size_t n_blocks, float *out);
void decode_q5_0(const void *blocks, size_t n_blocks, float *out);
void decode_q5_1(const void *blocks, size_t n_blocks, float *out);
void decode_q8_0(const void *blocks, size_t n_blocks, float *out);
void decode_q4_k(const void *blocks, size_t n_blocks, float *out);
void decode_q5_k(const void *blocks, size_t n_blocks, float *out);
void decode_q6_k(const void *blocks, size_t n_blocks, float *out);
