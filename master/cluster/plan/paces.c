#include "master/cluster/plan/paces.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/numbers.h"

#define SHORTEST_STEP_S 0.002
#define WINDOW_S 1.0
#define MOSTLY_READING 0.75
#define MOSTLY_MULTIPLYING 0.5
#define WILDEST_PACE 20.0 /* so that a worker's wrong clock cannot overflow the planner's sums */
enum { LEAST_PROMPT_ROWS = 12, LEAST_WINDOWS = 8, KEPT_WINDOWS = 64 };

/* Of one node's steps with one bound. */
struct history {
    double predicted_s, busy_s; /* in the open window */
    size_t n_windows;           /* that have closed, the cold one included */
    double paces[KEPT_WINDOWS]; /* a ring, without the cold one */
};

struct paces {
    size_t n_nodes;
    struct history nodes[][BOUND_COUNT];
};

static bool rates_are_near(double a, double b) {
    return a < NEAR_SPEED * b && b < NEAR_SPEED * a;
}

bool speeds_are_near(struct speed a, struct speed b) {
    return rates_are_near(a.read_bytes_per_s, b.read_bytes_per_s) &&
           rates_are_near(a.multiplies_per_s, b.multiplies_per_s);
}

struct paces *paces_new(size_t n_nodes) {
    struct paces *paces = calloc(1, sizeof *paces + n_nodes * sizeof *paces->nodes);
    if (paces)
        paces->n_nodes = n_nodes;
    return paces;
}

void paces_free(struct paces *paces) {
    free(paces);
}

/* BOUND_COUNT if it tells of neither. */
static enum bound bound_of(struct step_timing timing) {
    if (!(timing.predicted_s >= SHORTEST_STEP_S && timing.busy_s > 0))
        return BOUND_COUNT;
    if (timing.reading_s >= MOSTLY_READING * timing.predicted_s)
        return BOUND_BY_READING;
    return timing.n_rows >= LEAST_PROMPT_ROWS &&
                   timing.reading_s <= MOSTLY_MULTIPLYING * timing.predicted_s
               ? BOUND_BY_MULTIPLYING
               : BOUND_COUNT;
}

static void close_window(struct history *history) {
    if (history->busy_s == 0)
        return;
    if (history->n_windows > 0)
        history->paces[(history->n_windows - 1) % KEPT_WINDOWS] =
            fmax(fmin(history->predicted_s / history->busy_s, WILDEST_PACE), 1 / WILDEST_PACE);
    history->n_windows++;
    history->predicted_s = history->busy_s = 0;
}

void paces_add(struct paces *paces, const struct step_timing *timings) {
    bool is_full[BOUND_COUNT] = {0};
    for (size_t node = 0; node < paces->n_nodes; node++) {
        const enum bound bound = bound_of(timings[node]);
        if (bound == BOUND_COUNT)
            continue;
        struct history *history = &paces->nodes[node][bound];
        history->predicted_s += timings[node].predicted_s;
        history->busy_s += timings[node].busy_s;
        is_full[bound] |= history->busy_s >= WINDOW_S;
    }
    for (size_t bound = 0; bound < BOUND_COUNT; bound++)
        for (size_t node = 0; is_full[bound] && node < paces->n_nodes; node++)
            close_window(&paces->nodes[node][bound]);
}

static int compare_doubles(const void *a, const void *b) {
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

double paces_get(const struct paces *paces, size_t node, enum bound bound) {
    assert(node < paces->n_nodes && bound < BOUND_COUNT);
    const struct history *history = &paces->nodes[node][bound];
    if (history->n_windows <= LEAST_WINDOWS)
        return 0;
    const size_t count = min_size(history->n_windows - 1, KEPT_WINDOWS);
    double sorted[KEPT_WINDOWS];
    memcpy(sorted, history->paces, count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, compare_doubles);
    return sorted[count - 1 - count / 4];
}

void paces_revise(struct rate_revision *rates, size_t count) {
    double least = INFINITY, most = 0;
    for (const struct rate_revision *rate = rates; rate < rates + count; rate++)
        if (rate->observed > 0) {
            assert(rate->believed > 0);
            least = fmin(least, rate->observed / rate->believed);
            most = fmax(most, rate->observed / rate->believed);
        }
    const bool differ = most >= NEAR_SPEED * least;
    const double common = most > 0 ? sqrt(least * most) : 1;
    const bool are_all_off = !rates_are_near(common, 1);
    for (struct rate_revision *rate = rates; rate < rates + count; rate++) {
        rate->revised = 0;
        if (rate->observed > 0 && (differ || are_all_off))
            rate->revised = differ ? rate->observed : common * rate->believed;
    }
}
