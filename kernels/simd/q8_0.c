#include "kernels/blocks.h"
#include "kernels/simd/simd.h"

#define MULTIPLY TIER(multiply_Q8_0)
enum { BLOCK_BYTES = sizeof(struct block_q8_0), N_BITS = 8, HAS_MINIMUM = 0 };

#include "kernels/simd/small_blocks.h"
