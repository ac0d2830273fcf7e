#include "kernels/elementary.h"
#include "kernels/scalar/scalar.h"

static void run_column(const struct delta_rule *rule, size_t column) {
    const size_t n = rule->key_size;
    const size_t start = column / DELTA_STRIP * n * DELTA_STRIP + column % DELTA_STRIP;
    float *to = rule->to + start;
    for (size_t token = 0; token < rule->n_tokens; token++) {
        const float *from = token ? to : rule->from + start;
        const float *key = rule->keys + token * n, *query = rule->queries + token * n;
        const float decay = rule->decays[token];
        const float *recalling = rule->row_decays ? rule->decayed_keys + token * n : key;
        float recalled = 0, out = 0;
        for (size_t i = 0; i < n; i++)
            recalled = fmaf(from[i * DELTA_STRIP], recalling[i], recalled);
        const size_t at = token * rule->stride + column;
        const float delta = rule->betas[token] * (rule->values[at] - decay * recalled);
        for (size_t i = 0; i < n; i++) {
            const float kept = rule->row_decays ? rule->row_decays[token * n + i] : decay;
            to[i * DELTA_STRIP] = fmaf(key[i], delta, kept * from[i * DELTA_STRIP]);
            out = fmaf(to[i * DELTA_STRIP], query[i], out);
        }
        rule->out[at] = out;
    }
}

static void delta_rule(const struct delta_rule *rule) {
    for (size_t column = 0; column < rule->value_size; column++)
        run_column(rule, column);
}

static void convolve(const struct convolution *c) {
    for (size_t i = 0; i < c->n; i++) {
        float sum = 0;
        for (size_t tap = 0; tap < c->n_taps; tap++)
            sum = fmaf(c->inputs[tap][i], c->factors[tap][i], sum);
        c->out[i] = sum / (1 + elementary_exp(0 - sum));
    }
}

void scalar_add_delta(struct kernels *kernels) {
    kernels->delta_rule = delta_rule;
    kernels->convolve = convolve;
}
