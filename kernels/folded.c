#include "kernels/folded.h"

#include <string.h>

#include "kernels/packed.h"

#define INLINE static inline __attribute__((always_inline))

enum { MAX_WORDS = 48, MAX_QUADS = 8 };

/* A word of each row. */
typedef uint32_t lanes __attribute__((vector_size(PACKED_WORD_BYTES)));

/* Where a file keeps a quad's low four bits, and the rest. Words count from the first quant. */
struct place {
    int low_word, low_shift, high_word, high_shift;
};

INLINE struct place place_in_file(const struct folding *f, int sub, int quad) {
    if (f->n_bits == 5)
        return (struct place){8 + sub / 2 * 8 + quad, sub % 2 * 4, quad, sub};
    const int half = sub / 8, at = sub % 8 * 4 + quad;
    return (struct place){half * 16 + at % 16, at / 16 * 4, 32 + half * 8 + at % 8, at / 8 * 2};
}

INLINE uint32_t in_each_byte(uint32_t bits) {
    return bits * 0x01010101;
}

INLINE uint32_t high_bits(const struct folding *f) {
    return in_each_byte((1U << (f->n_bits - 4)) - 1);
}

INLINE void fold_sub(const struct folding *f, const lanes *file, int sub, char *out) {
    lanes quads[MAX_QUADS];
    for (int quad = 0; quad < f->n_quads; quad++) {
        const struct place at = place_in_file(f, sub, quad);
        quads[quad] = (file[at.low_word] >> at.low_shift & in_each_byte(15)) |
                      (file[at.high_word] >> at.high_shift & high_bits(f)) << 4;
    }
    for (int quad = f->n_words; quad < f->n_quads; quad++) {
        const struct fold_term *terms = f->terms[quad - f->n_words];
        lanes wrong = quads[quad];
        for (int i = 0; i < 3 && terms[i].bits; i++)
            wrong ^= quads[terms[i].word] >> terms[i].shift;
        for (int i = 0; i < 3 && terms[i].bits; i++)
            quads[terms[i].word] |= (wrong & in_each_byte(terms[i].bits)) << terms[i].shift;
    }
    memcpy(out, quads, f->n_words * sizeof *quads);
}

INLINE void fold(const struct folding *f, char *words) {
    lanes file[MAX_WORDS];
    words += f->first_word * sizeof *file;
    memcpy(file, words, sizeof *file * f->n_subs * f->n_words);
    for (int sub = 0; sub < f->n_subs; sub++)
        fold_sub(f, file, sub, words + sizeof *file * sub * f->n_words);
}

void fold_block(int n_bits, void *words) {
    if (n_bits == 5)
        fold(&folding_q5_k, words);
    else
        fold(&folding_q6_k, words);
}

INLINE uint32_t unfold_quad(const struct folding *f, const uint32_t *words, int quad) {
    if (quad < f->n_words)
        return words[quad];
    const struct fold_term *terms = f->terms[quad - f->n_words];
    uint32_t quants = 0;
    for (int i = 0; i < 3 && terms[i].bits; i++)
        quants ^= words[terms[i].word] >> terms[i].shift;
    return quants;
}

INLINE void unfold(const struct folding *f, char *words) {
    uint32_t folded[MAX_WORDS], file[MAX_WORDS] = {0};
    const size_t bytes = sizeof *file * f->n_subs * f->n_words;
    words += f->first_word * sizeof *file;
    memcpy(folded, words, bytes);
    for (int sub = 0; sub < f->n_subs; sub++)
        for (int quad = 0; quad < f->n_quads; quad++) {
            const uint32_t quants = unfold_quad(f, &folded[(size_t)sub * f->n_words], quad);
            const struct place at = place_in_file(f, sub, quad);
            file[at.low_word] |= (quants & in_each_byte(15)) << at.low_shift;
            file[at.high_word] |= (quants >> 4 & high_bits(f)) << at.high_shift;
        }
    memcpy(words, file, bytes);
}

void unfold_block(int n_bits, void *words) {
    if (n_bits == 5)
        unfold(&folding_q5_k, words);
    else
        unfold(&folding_q6_k, words);
}
