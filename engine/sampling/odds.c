#include "engine/sampling/odds.h"

#include <math.h>

static float find_logit(const struct logits *logits, int32_t token) {
    for (size_t i = 0; i < logits->n_named; i++)
        if (logits->named_ids[i] == token)
            return logits->named_values[i];
    for (size_t i = 0; logits->ids && i < logits->count; i++)
        if (logits->ids[i] == token)
            return logits->values[i];
    return logits->ids ? -INFINITY : logits->values[token];
}

static float log_denominator(const float *logits, size_t count) {
    float largest = -INFINITY;
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        largest = logits[i] > largest ? logits[i] : largest;
    for (size_t i = 0; i < count; i++)
        sum += expf(logits[i] - largest);
    return largest + (float)log(sum);
}

/* Ties go to the lower id. */
static void find_largest(const struct logits *logits, size_t n_wanted, struct token_odds *largest) {
    for (size_t i = 0; i < (logits->ids ? n_wanted : logits->count); i++) {
        const struct token_odds next = {logits->ids ? logits->ids[i] : (int32_t)i,
                                        logits->values[i]};
        size_t place = i < n_wanted ? i : n_wanted;
        for (; place > 0 && largest[place - 1].logprob < next.logprob; place--)
            if (place < n_wanted)
                largest[place] = largest[place - 1];
        if (place < n_wanted)
            largest[place] = next;
    }
}

void odds_find(const struct logits *logits, int32_t token, size_t n_likeliest,
               struct token_odds *odds) {
    const float total =
        logits->ids ? logits->log_denominator : log_denominator(logits->values, logits->count);
    odds[0] = (struct token_odds){token, find_logit(logits, token)};
    find_largest(logits, n_likeliest, odds + 1);
    for (size_t i = 0; i <= n_likeliest; i++)
        odds[i].logprob = fminf(odds[i].logprob - total, 0);
}
