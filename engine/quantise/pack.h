/* Expanded blocks into a file's bytes: the inverses of kernels/decode.c. `out` is aligned for
 * halves. Of a run of 32 only the first scale and minimum are read, and in a block of 32 neither.
 */
#pragma once

#include "kernels/format.h"

typedef void block_packer(const struct expanded_block *block, void *out);

block_packer pack_q4_0, pack_q4_1, pack_q5_0, pack_q5_1, pack_q2_k, pack_q3_k, pack_q4_k, pack_q5_k,
    pack_q6_k;
