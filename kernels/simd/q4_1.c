#include "kernels/blocks.h"
#include "kernels/simd/simd.h"

#define MULTIPLY TIER(multiply_Q4_1)
enum { BLOCK_BYTES = sizeof(struct block_q4_1), N_BITS = 4, HAS_MINIMUM = 1 };

#include "kernels/simd/small_blocks.h"
