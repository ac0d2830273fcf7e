#include "master/scheduler/row_costs.h"

#include <assert.h>
#include <math.h>
#include <stdbool.h>

#define CHEAP_ROW 0.1    /* of a step of one row */
#define WILDEST_STEP 1.5 /* a step that something held up counts as only this much slower */
#define LEAST_WEIGHT 0.15
enum { FORGOTTEN_AFTER = 400 }; /* steps */

static bool is_known(const struct row_costs *costs, size_t n_rows) {
    const struct row_cost *cost = &costs->by_rows[n_rows];
    return n_rows == 1 || (cost->n_seen > 0 && costs->n_steps - cost->seen_at < FORGOTTEN_AFTER);
}

static void guess_unknown(struct row_costs *costs) {
    struct row_cost *by_rows = costs->by_rows;
    by_rows[1].multiple = 1;
    for (size_t n = 2; n <= MAX_COSTED_ROWS; n++)
        if (!is_known(costs, n))
            by_rows[n] = (struct row_cost){.multiple = by_rows[n - 1].multiple + CHEAP_ROW};
    for (size_t n = MAX_COSTED_ROWS; n-- > 2;)
        if (!is_known(costs, n))
            by_rows[n].multiple = fmin(by_rows[n].multiple, by_rows[n + 1].multiple);
}

void row_costs_add(struct row_costs *costs, size_t n_rows, double seconds) {
    assert(n_rows >= 1 && n_rows <= MAX_COSTED_ROWS);
    if (!(seconds > 0))
        return;
    struct row_cost *cost = &costs->by_rows[n_rows];
    if (costs->n_steps++ == 0) {
        guess_unknown(costs);
        costs->level_s = seconds / cost->multiple;
    }
    const double surprise = seconds / row_costs_seconds(costs, n_rows);
    cost->seen_at = costs->n_steps;
    cost->n_seen++;
    if (n_rows == 1) {
        costs->level_s *= sqrt(fmin(surprise, WILDEST_STEP));
    } else if (cost->n_seen == 1) {
        cost->multiple *= fmin(surprise, WILDEST_STEP * WILDEST_STEP);
    } else {
        const double weight = fmax(1 / (double)cost->n_seen, LEAST_WEIGHT);
        cost->multiple *= pow(fmin(surprise, WILDEST_STEP), weight);
        costs->level_s *= pow(fmin(surprise, WILDEST_STEP), LEAST_WEIGHT);
    }
    guess_unknown(costs);
}

double row_costs_seconds(const struct row_costs *costs, size_t n_rows) {
    assert(n_rows >= 1 && n_rows <= MAX_COSTED_ROWS);
    return costs->level_s * costs->by_rows[n_rows].multiple;
}
