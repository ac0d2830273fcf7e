/* The gated delta rule, and the convolution before it. */
#include <stdlib.h>
#include <string.h>

#include "kernels/numbers.h"
#include "tests/kernels/check.h"
#include "tests/random.h"

enum {
    MAX_KEY = 131,
    MAX_VALUE = 5 * DELTA_STRIP,
    STRIDE = MAX_VALUE + 3,
    N_TOKENS = 11,
    STATE_FLOATS = MAX_KEY * MAX_VALUE,
};

struct head {
    size_t key_size, value_size;
    float start[STATE_FLOATS];
    float queries[N_TOKENS * MAX_KEY], keys[N_TOKENS * MAX_KEY], values[N_TOKENS * STRIDE];
    float decays[N_TOKENS], betas[N_TOKENS];
    bool has_row_decays;
    float row_decays[N_TOKENS * MAX_KEY], decayed_keys[N_TOKENS * MAX_KEY];
};

/* What a kernel should not write stays 0. */
struct outcome {
    float state[STATE_FLOATS + 1], out[N_TOKENS * STRIDE];
};

/* Keys are about 1 long, and decays and betas are from 0 to 1, as in a model. */
static struct head *head_new(size_t key_size, size_t value_size, bool has_row_decays) {
    uint64_t seed = key_size + value_size;
    struct head *h = allocate(sizeof *h);
    h->key_size = key_size;
    h->value_size = value_size;
    random_floats(&seed, h->start, key_size * value_size, 1);
    random_floats(&seed, h->queries, N_TOKENS * key_size, sqrtf(3 / (float)key_size));
    random_floats(&seed, h->keys, N_TOKENS * key_size, sqrtf(2 / (float)key_size));
    random_floats(&seed, h->values, COUNT_OF(h->values), 1);
    for (size_t token = 0; token < N_TOKENS; token++) {
        h->decays[token] = has_row_decays ? 1 : 0.8F + random_float(&seed) / 5;
        h->betas[token] = fabsf(random_float(&seed));
    }
    h->has_row_decays = has_row_decays;
    for (size_t i = 0; i < N_TOKENS * key_size; i++) {
        h->row_decays[i] = has_row_decays ? fabsf(random_float(&seed)) : 1;
        h->decayed_keys[i] = h->keys[i] * h->row_decays[i];
    }
    return h;
}

/* The first call goes from one state to another, and the later ones work in place. */
static struct outcome *run_in_calls(const struct kernels *tier, const struct head *h,
                                    size_t tokens_per_call) {
    struct outcome *outcome = allocate(sizeof *outcome);
    for (size_t first = 0; first < N_TOKENS; first += tokens_per_call)
        tier->delta_rule(&(struct delta_rule){
            .from = first ? outcome->state : h->start,
            .to = outcome->state,
            .key_size = h->key_size,
            .value_size = h->value_size,
            .n_tokens = min_size(tokens_per_call, N_TOKENS - first),
            .queries = h->queries + first * h->key_size,
            .keys = h->keys + first * h->key_size,
            .decays = h->decays + first,
            .betas = h->betas + first,
            .row_decays = h->has_row_decays ? h->row_decays + first * h->key_size : NULL,
            .decayed_keys = h->decayed_keys + first * h->key_size,
            .values = h->values + first * STRIDE,
            .out = outcome->out + first * STRIDE,
            .stride = STRIDE});
    return outcome;
}

/* In the paper's form: S = decay (I - beta k k^T) diag(row decays) S + beta k v^T. */
static bool column_follows_the_rule(const struct head *h, const struct outcome *outcome,
                                    size_t col) {
    const size_t n = h->key_size, first = col / DELTA_STRIP * DELTA_STRIP * n + col % DELTA_STRIP;
    double state[MAX_KEY];
    bool holds = true;
    for (size_t i = 0; i < n; i++)
        state[i] = h->start[first + i * DELTA_STRIP];
    for (size_t token = 0; token < N_TOKENS; token++) {
        const float *key = h->keys + token * n;
        const double beta = h->betas[token];
        double along_key = 0, out = 0;
        for (size_t i = 0; i < n; i++) {
            state[i] *= h->row_decays[token * n + i];
            along_key += key[i] * state[i];
        }
        for (size_t i = 0; i < n; i++) {
            state[i] = h->decays[token] * (state[i] - beta * key[i] * along_key) +
                       beta * key[i] * h->values[token * STRIDE + col];
            out += h->queries[token * n + i] * state[i];
        }
        holds &= fabs(outcome->out[token * STRIDE + col] - out) < 3e-6;
    }
    for (size_t i = 0; i < n; i++)
        holds &= fabs(outcome->state[first + i * DELTA_STRIP] - state[i]) < 3e-6;
    return holds;
}

static int check_rule(const struct kernels *tier, const struct kernels *scalar, size_t key_size,
                      size_t value_size, bool has_row_decays) {
    const char *name = has_row_decays ? "delta rule with row decays" : "delta rule";
    struct head *h = head_new(key_size, value_size, has_row_decays);
    struct outcome *whole = run_in_calls(scalar, h, N_TOKENS);
    bool holds = true;
    for (size_t col = 0; col < value_size; col++)
        holds &= column_follows_the_rule(h, whole, col);
    int n_failures = expect(holds, scalar, "the %s of %zu by %zu", name, key_size, value_size);
    for (size_t tokens_per_call = 1; tokens_per_call <= N_TOKENS; tokens_per_call++) {
        struct outcome *cut = run_in_calls(tier, h, tokens_per_call);
        n_failures += expect(same_floats(cut->state, whole->state, COUNT_OF(cut->state)) &&
                                 same_floats(cut->out, whole->out, COUNT_OF(cut->out)),
                             tier, "the %s of %zu by %zu, %zu tokens at a time", name, key_size,
                             value_size, tokens_per_call);
        free(cut);
    }
    free(whole);
    free(h);
    return n_failures;
}

/* The first column has the `oddity`. */
static int check_convolution(const struct kernels *tier, const struct kernels *scalar,
                             size_t n_taps, size_t n, float oddity) {
    uint64_t seed = n_taps + n;
    float inputs[MAX_TAPS][STRIDE], factors[MAX_TAPS][STRIDE];
    float ours[STRIDE] = {0}, reference[STRIDE] = {0};
    struct convolution c = {.n_taps = n_taps, .n = n, .out = ours};
    for (size_t tap = 0; tap < n_taps; tap++) {
        random_floats(&seed, inputs[tap], n, 2);
        random_floats(&seed, factors[tap], n, 1);
        c.inputs[tap] = inputs[tap];
        c.factors[tap] = factors[tap];
    }
    inputs[0][0] = oddity;
    tier->convolve(&c);
    c.out = reference;
    scalar->convolve(&c);
    bool holds = same_floats(ours, reference, STRIDE);
    for (size_t i = 1; i < n; i++) {
        double sum = 0;
        for (size_t tap = 0; tap < n_taps; tap++)
            sum += (double)inputs[tap][i] * factors[tap][i];
        holds &= fabs(ours[i] - sum / (1 + exp(-sum))) < 3e-6;
    }
    return expect(holds, tier, "a convolution of %zu taps and %zu columns, with %g", n_taps, n,
                  oddity);
}

int check_delta(const struct kernels *tier, const struct kernels *scalar) {
    static const size_t key_sizes[] = {1, 7, 16, 128, MAX_KEY};
    static const float oddities[] = {0, 1e-40F, 1e4F, -1e4F, INFINITY, -INFINITY, NAN};
    int n_failures = 0;
    for (size_t n = DELTA_STRIP; n <= MAX_VALUE; n += DELTA_STRIP) {
        for (size_t i = 0; i < COUNT_OF(key_sizes); i++)
            n_failures += check_rule(tier, scalar, key_sizes[i], n, false) +
                          check_rule(tier, scalar, key_sizes[i], n, true);
        for (size_t n_taps = 1; n_taps <= MAX_TAPS; n_taps++)
            for (size_t i = 0; i < COUNT_OF(oddities); i++)
                n_failures += check_convolution(tier, scalar, n_taps, n, oddities[i]);
    }
    return n_failures;
}
