#include "kernels/blocks.h"
#include "kernels/simd/simd.h"

#define MULTIPLY TIER(multiply_MXFP4)
#define VALUES MXFP4_VALUES
enum { BLOCK_BYTES = sizeof(struct block_mxfp4), N_BITS = 5, HAS_MINIMUM = 0 };

#include "kernels/simd/small_blocks.h"
