#include "master/scheduler/hit_rates.h"

#include <math.h>
#include <stddef.h>

#define HOPED_MEAN 0.75
#define PRIOR_GUESSES 6.0 /* what a record's stand-in weighs */
#define OWN_MEMORY 32.0   /* in guesses */
#define COMMON_MEMORY 128.0
#define KEPT_ON_SKIP 0.98

static size_t confidence_of(double odds) {
    return (size_t)fmin(fmax(odds, 0) * N_CONFIDENCES, N_CONFIDENCES - 1);
}

static void fade(struct hit_count *count, double kept) {
    count->n_hits *= kept;
    count->n_guesses *= kept;
}

static void add(struct hit_count *count, double memory, bool is_hit) {
    fade(count, 1 - 1 / memory);
    count->n_hits += is_hit;
    count->n_guesses++;
}

void hit_rates_add(struct hit_rates rates, double claimed_odds, bool is_hit) {
    add(&rates.own->by_confidence[confidence_of(claimed_odds)], OWN_MEMORY, is_hit);
    add(&rates.own->total, OWN_MEMORY, is_hit);
    add(&rates.common->by_confidence[confidence_of(claimed_odds)], COMMON_MEMORY, is_hit);
    add(&rates.common->total, COMMON_MEMORY, is_hit);
}

void hit_rates_skip(struct hit_rates rates) {
    fade(&rates.own->total, KEPT_ON_SKIP);
    fade(&rates.common->total, KEPT_ON_SKIP);
}

static double rate_of(struct hit_count count, double prior) {
    return (count.n_hits + PRIOR_GUESSES * prior) / (count.n_guesses + PRIOR_GUESSES);
}

double hit_rates_odds(struct hit_rates rates, double claimed_odds) {
    const size_t confidence = confidence_of(claimed_odds);
    return rate_of(rates.own->by_confidence[confidence],
                   rate_of(rates.common->by_confidence[confidence], claimed_odds));
}

double hit_rates_mean(struct hit_rates rates) {
    return rate_of(rates.own->total, rate_of(rates.common->total, HOPED_MEAN));
}
