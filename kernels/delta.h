/* The gated delta rule: attention whose whole memory of a sequence is one matrix for each head.
 *
 * The matrix S maps keys to values. A token lets it fade, corrects what it recalls for the token's
 * key towards the token's value, and reads it with the query:
 *
 *     d = beta (v - decay S^T k)      S = decay S + k d^T      out = S^T q
 *
 * Tokens are taken one at a time, so a result does not depend on how a sequence is cut into steps.
 * The chunked form of the rule would take as many multiplies, and give other bits. Each sum runs
 * over the keys' dimension in order, with fused multiplies. S's columns do not meet, so it is
 * stored in strips of sixteen, and a strip stays in the first cache for all tokens of a call. */
#pragma once

#include <stddef.h>

enum { DELTA_STRIP = 16, MAX_TAPS = 8 };

/* One head, for one or more consecutive tokens. */
struct delta_rule {
    const float *from; /* [value_size / DELTA_STRIP][key_size][DELTA_STRIP] */
    float *to;         /* may be `from` */
    size_t key_size, value_size, n_tokens;
    const float *queries, *keys; /* [token][key_size] */
    const float *decays, *betas; /* [token] */
    /* Optional, both [token][key_size]: a further decay for each row of S, and the keys times that.
     * The decays of the tokens must then be 1. */
    const float *row_decays, *decayed_keys;
    const float *values; /* rows of value_size, `stride` apart */
    float *out;          /* likewise */
    size_t stride;
};

/* The convolution before it: out = silu(the sum over the taps of inputs[tap] * factors[tap]). */
struct convolution {
    const float *inputs[MAX_TAPS], *factors[MAX_TAPS];
    size_t n_taps;
    size_t n; /* a multiple of DELTA_STRIP */
    float *out;
};
