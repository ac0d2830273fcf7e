#include "engine/sampling/mersenne.h"

enum { MIDDLE_WORD = 397 };

void mersenne_seed(struct mersenne *random, uint32_t seed) {
    random->position = 0;
    for (uint32_t i = 0; i < MERSENNE_N_WORDS; i++) {
        random->words[i] = seed;
        seed = 1812433253U * (seed ^ seed >> 30) + i + 1;
    }
}

uint32_t mersenne_next(struct mersenne *random) {
    uint32_t *words = random->words;
    const size_t here = random->position, next = (here + 1) % MERSENNE_N_WORDS;
    const uint32_t joined = (words[here] & 0x80000000U) | (words[next] & 0x7FFFFFFFU);
    uint32_t value = words[(here + MIDDLE_WORD) % MERSENNE_N_WORDS] ^ joined >> 1;
    if (joined & 1)
        value ^= 0x9908B0DFU;
    words[here] = value;
    random->position = next;

    value ^= value >> 11;
    value ^= value << 7 & 0x9D2C5680U;
    value ^= value << 15 & 0xEFC60000U;
    return value ^ value >> 18;
}

double mersenne_uniform(struct mersenne *random) {
    const double low = mersenne_next(random);
    const double high = mersenne_next(random);
    return (low + high * 0x1p32) * 0x1p-64;
}

float mersenne_uniform_float(struct mersenne *random) {
    return (float)mersenne_next(random) * 0x1p-32F;
}
