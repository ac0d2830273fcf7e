/* How long a step of answers takes, by its rows, as learnt from real steps. It reads no clock.
 *
 * The curve is no straight line: kernels change with the rows, and a mixture reads further experts.
 * So each count of rows has its own entry. All of them are multiples of one level, which follows
 * what slows every step alike, such as a longer context or a busy machine. A count that has not run
 * lately is taken to be cheap, so that it gets tried. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { MAX_COSTED_ROWS = 64 };

/* `{0}` knows of no step. */
struct row_costs {
    double level_s;
    uint64_t n_steps;
    struct row_cost {
        double multiple;
        uint64_t n_seen, seen_at;
    } by_rows[MAX_COSTED_ROWS + 1];
};

/* Both take from 1 to MAX_COSTED_ROWS rows. The second is 0 until a step has been added. */
void row_costs_add(struct row_costs *costs, size_t n_rows, double seconds);
double row_costs_seconds(const struct row_costs *costs, size_t n_rows);
