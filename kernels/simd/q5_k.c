#include "kernels/blocks.h"
#include "kernels/simd/simd.h"

#define MULTIPLY TIER(multiply_Q5_K)
enum { BLOCK_BYTES = sizeof(struct block_q5_k), N_BITS = 5 };

#include "kernels/simd/k_blocks.h"
