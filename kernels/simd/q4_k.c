#include "kernels/blocks.h"
#include "kernels/simd/simd.h"

#define MULTIPLY TIER(multiply_Q4_K)
enum { BLOCK_BYTES = sizeof(struct block_q4_k), N_BITS = 4 };

#include "kernels/simd/k_blocks.h"
