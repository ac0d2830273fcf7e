/* How often a drafter is right, by how sure it says that it is. Recent guesses count most.
 *
 * A request has a record of its own, since code is not prose. Until that has some guesses in it,
 * the record of all requests stands in, and before that the drafter's word. */
#pragma once

#include <stdbool.h>

enum { N_CONFIDENCES = 8 };

/* `{0}` is an empty record. */
struct hit_record {
    struct hit_count {
        double n_hits, n_guesses;
    } by_confidence[N_CONFIDENCES], total;
};

struct hit_rates {
    struct hit_record *own, *common;
};

void hit_rates_add(struct hit_rates rates, double claimed_odds, bool is_hit);
/* A token has passed without a guess. The mean creeps back up, so that it gets another chance. */
void hit_rates_skip(struct hit_rates rates);

double hit_rates_odds(struct hit_rates rates, double claimed_odds);
double hit_rates_mean(struct hit_rates rates); /* of a guess that is yet to be made */
