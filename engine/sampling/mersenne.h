/* MT19937. Its outputs are std::mt19937's, so a seed means what it does in llama.cpp. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { MERSENNE_N_WORDS = 624 };

struct mersenne {
    uint32_t words[MERSENNE_N_WORDS];
    size_t position;
};

void mersenne_seed(struct mersenne *random, uint32_t seed);
uint32_t mersenne_next(struct mersenne *random);

/* In [0, 1], from two outputs, the first being the low half. */
double mersenne_uniform(struct mersenne *random);
float mersenne_uniform_float(struct mersenne *random); /* in [0, 1], from one output */
