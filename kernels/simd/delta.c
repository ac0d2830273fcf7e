/* One pass over a strip updates it for a token, reads it, and recalls for the next token. */
#include "kernels/simd/exp.h"

enum { MAX_STRIPS = N_REGISTERS >= 32 ? 4 : 1 }; /* they share the loads of keys and queries */

INLINE void run_strips(const struct delta_rule *rule, size_t first, int n_strips, bool by_rows) {
    const size_t n = rule->key_size, strip_floats = n * DELTA_STRIP;
    const float *from = rule->from + first * strip_floats;
    float *to = rule->to + first * strip_floats;
    const float *recalling = by_rows ? rule->decayed_keys : rule->keys;
    floats recalled[MAX_STRIPS], deltas[MAX_STRIPS], outs[MAX_STRIPS];
    UNROLL
    for (int s = 0; s < n_strips; s++)
        recalled[s] = floats_splat(0);
    for (size_t i = 0; i < n; i++) {
        UNROLL
        for (int s = 0; s < n_strips; s++)
            recalled[s] = floats_fma(floats_load(from + s * strip_floats + i * DELTA_STRIP),
                                     floats_splat(recalling[i]), recalled[s]);
    }
    for (size_t token = 0; token < rule->n_tokens; token++, from = to) {
        const float *key = rule->keys + token * n, *query = rule->queries + token * n;
        const float *next_key = recalling + (token + (token + 1 < rule->n_tokens)) * n;
        const floats decay = floats_splat(rule->decays[token]);
        const size_t at = token * rule->stride + first * DELTA_STRIP;
        UNROLL
        for (int s = 0; s < n_strips; s++) {
            deltas[s] =
                floats_multiply(floats_splat(rule->betas[token]),
                                floats_subtract(floats_load(rule->values + at + s * DELTA_STRIP),
                                                floats_multiply(decay, recalled[s])));
            recalled[s] = outs[s] = floats_splat(0);
            /* Tokens lie too far apart for the processor to foresee. */
            __builtin_prefetch(rule->values + at + rule->stride + s * DELTA_STRIP);
            __builtin_prefetch(rule->out + at + s * DELTA_STRIP);
        }
        for (size_t i = 0; i < n; i++) {
            const floats k = floats_splat(key[i]), q = floats_splat(query[i]);
            const floats next_k = floats_splat(next_key[i]);
            const floats kept = by_rows ? floats_splat(rule->row_decays[token * n + i]) : decay;
            /* Strips may lie whole pages apart, and then a load would wait for another's store. */
            floats faded[MAX_STRIPS];
            UNROLL
            for (int s = 0; s < n_strips; s++)
                faded[s] =
                    floats_multiply(kept, floats_load(from + s * strip_floats + i * DELTA_STRIP));
            UNROLL
            for (int s = 0; s < n_strips; s++) {
                const floats state = floats_fma(k, deltas[s], faded[s]);
                floats_store(to + s * strip_floats + i * DELTA_STRIP, state);
                outs[s] = floats_fma(state, q, outs[s]);
                recalled[s] = floats_fma(state, next_k, recalled[s]);
            }
        }
        UNROLL
        for (int s = 0; s < n_strips; s++)
            floats_store(rule->out + at + s * DELTA_STRIP, outs[s]);
    }
}

INLINE void run_rule(const struct delta_rule *rule, bool by_rows) {
    const size_t n_strips = rule->value_size / DELTA_STRIP;
    size_t first = 0;
    for (; first + MAX_STRIPS <= n_strips; first += MAX_STRIPS)
        run_strips(rule, first, MAX_STRIPS, by_rows);
    for (; first < n_strips; first++)
        run_strips(rule, first, 1, by_rows);
}

static void delta_rule(const struct delta_rule *rule) {
    if (rule->row_decays)
        run_rule(rule, true);
    else
        run_rule(rule, false);
}

static void convolve(const struct convolution *c) {
    for (size_t i = 0; i < c->n; i += DELTA_STRIP) {
        floats sum = floats_splat(0);
        for (size_t tap = 0; tap < c->n_taps; tap++)
            sum =
                floats_fma(floats_load(c->inputs[tap] + i), floats_load(c->factors[tap] + i), sum);
        floats_store(c->out + i, floats_times_sigmoid(sum, sum));
    }
}

void TIER(add_delta)(struct kernels *kernels) {
    kernels->delta_rule = delta_rule;
    kernels->convolve = convolve;
}
