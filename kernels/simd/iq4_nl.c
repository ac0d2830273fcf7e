#include "kernels/blocks.h"
#include "kernels/simd/simd.h"

#define MULTIPLY TIER(multiply_IQ4_NL)
#define VALUES IQ4_VALUES
enum { BLOCK_BYTES = sizeof(struct block_iq4_nl), N_BITS = 8, HAS_MINIMUM = 0 };

#include "kernels/simd/small_blocks.h"
