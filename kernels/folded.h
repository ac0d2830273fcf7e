/* How packed Q5_K and Q6_K blocks hold their quants, so that few instructions unpack them.
 *
 * A quad is four consecutive quants, a byte each. A sub-block of n-bit quants takes n_words words,
 * and its first n_words quads are those words' low n bits. Each further quad is folded into the
 * bits that are left: it is the low n bits of the XOR of a few words, each shifted right. Packing
 * chooses the spare bits so that whatever else the shifts bring along cancels. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct fold_term {
    uint8_t word, shift;
    uint8_t bits; /* of the quant, which this word's spare bits settle; 0 ends the list */
};

struct folding {
    int n_bits, n_subs, n_quads, n_words;
    int first_word; /* of the block's quants */
    struct fold_term terms[3][3];
};

static const struct folding folding_q5_k = {5,
                                            8,
                                            8,
                                            5,
                                            3,
                                            {{{0, 5, 0x07}, {3, 2, 0x18}},
                                             {{1, 5, 0x07}, {4, 2, 0x18}},
                                             {{2, 5, 0x07}, {3, 4, 0x08}, {4, 3, 0x10}}}};
static const struct folding folding_q6_k = {6, 16, 4,
                                            3, 0,  {{{0, 6, 0x03}, {1, 4, 0x0C}, {2, 2, 0x30}}}};

/* Rearranges the words of a packed block, all GROUP_ROWS rows of them, from the file's order. */
void fold_block(int n_bits, void *words);

/* The reverse, for the words of one row. */
void unfold_block(int n_bits, void *words);
