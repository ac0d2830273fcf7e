#include "engine/quantise/tile.h"

#include <float.h>

#include "kernels/half.h"

enum { STRIDE = 8 }; /* weights of a run that one pass takes, with its sums in registers */

static void find_extremes(struct search_tile *tile) {
    for (size_t run = 0; run < TILE_RUNS; run++)
        tile->least[run] = tile->greatest[run] = tile->values[0][run];
    for (size_t i = 1; i < tile->grid->run_size; i++)
        for (size_t run = 0; run < TILE_RUNS; run++) {
            tile->least[run] = at_most(tile->least[run], tile->values[i][run]);
            tile->greatest[run] = at_least(tile->greatest[run], tile->values[i][run]);
        }
}

/* A model suffers more from an error in a large weight than from the same in a small one. Flatter
 * and steeper weightings both moved a real model's logits further. */
static void weigh(struct search_tile *tile) {
    float inverse_peak[TILE_RUNS];
    for (size_t run = 0; run < TILE_RUNS; run++) {
        inverse_peak[run] = reciprocal(at_least(tile->greatest[run], -tile->least[run]));
        tile->total_importance[run] = 0;
    }
    for (size_t i = 0; i < tile->grid->run_size; i++)
        for (size_t run = 0; run < TILE_RUNS; run++) {
            const float size = fabsf(tile->values[i][run]) * inverse_peak[run];
            tile->importance[i][run] = 1 + 2 * size;
            tile->total_importance[run] += tile->importance[i][run];
        }
}

/* This keeps the sums below from cancelling in a run that lies far from 0. */
static void subtract_means(struct search_tile *tile) {
    for (size_t i = 0; i < tile->grid->run_size; i++)
        for (size_t run = 0; run < TILE_RUNS; run++)
            tile->centre[run] += tile->importance[i][run] * tile->values[i][run];
    for (size_t run = 0; run < TILE_RUNS; run++)
        tile->centre[run] /= tile->total_importance[run];
    for (size_t i = 0; i < tile->grid->run_size; i++)
        for (size_t run = 0; run < TILE_RUNS; run++)
            tile->values[i][run] -= tile->centre[run];
}

void tile_load(struct search_tile *tile, const struct grid *grid, const float *values) {
    tile->grid = grid;
    for (size_t run = 0; run < TILE_RUNS; run++)
        for (size_t first = 0; first < grid->run_size; first += STRIDE)
            for (size_t i = 0; i < STRIDE; i++)
                tile->values[first + i][run] = *values++;
    find_extremes(tile);
    weigh(tile);
    memset(tile->centre, 0, sizeof tile->centre);
    if (grid_has_offset(grid))
        subtract_means(tile);
}

/* Of each run, weighted by importance, with q a quant and x a centred value. */
struct sums {
    float q[TILE_RUNS], qq[TILE_RUNS], qx[TILE_RUNS];
};

/* Rounds every weight to its run's line. Nearly all of the time goes here. */
static inline void round_and_sum(const struct search_tile *restrict tile, const struct lines *lines,
                                 bool has_offset, struct sums *restrict sums) {
    const struct value_range quants = tile->grid->quants;
    float inverse[TILE_RUNS], origin[TILE_RUNS];
    for (size_t run = 0; run < TILE_RUNS; run++) {
        inverse[run] = reciprocal(lines->step[run]);
        origin[run] = lines->offset[run] - tile->centre[run];
    }
    *sums = (struct sums){0};
    for (size_t first = 0; first < tile->grid->run_size; first += STRIDE)
        for (size_t run = 0; run < TILE_RUNS; run++)
            for (size_t i = 0; i < STRIDE; i++) {
                const float x = tile->values[first + i][run];
                const float q =
                    round_into((has_offset ? x - origin[run] : x) * inverse[run], quants);
                const float weighted = tile->importance[first + i][run] * q;
                sums->q[run] += has_offset ? weighted : 0;
                sums->qq[run] += weighted * q;
                sums->qx[run] += weighted * x;
            }
}

static void take_sums(const struct search_tile *tile, const struct lines *lines,
                      struct sums *sums) {
    if (grid_has_offset(tile->grid))
        round_and_sum(tile, lines, true, sums);
    else
        round_and_sum(tile, lines, false, sums);
}

/* The sum of importance * (step q + origin - x)^2, without its term in x^2. */
static void errors_from_sums(const struct search_tile *tile, const struct sums *sums,
                             const struct lines *lines, float *restrict errors) {
    for (size_t run = 0; run < TILE_RUNS; run++) {
        const float step = lines->step[run], origin = lines->offset[run] - tile->centre[run];
        errors[run] = step * (step * sums->qq[run] + 2 * (origin * sums->q[run] - sums->qx[run])) +
                      origin * origin * tile->total_importance[run];
    }
}

void tile_score(const struct search_tile *tile, const struct lines *lines, float *errors) {
    struct sums sums;
    take_sums(tile, lines, &sums);
    errors_from_sums(tile, &sums, lines, errors);
}

/* With masks, since GCC makes a branch of a store that may change nothing. */
static float pick(uint32_t mask, float if_set, float if_clear) {
    return float_from_bits((float_bits(if_set) & mask) | (float_bits(if_clear) & ~mask));
}

void tile_keep_better(const float *errors, const float *firsts, const float *seconds,
                      float *restrict least_errors, float *restrict best_firsts,
                      float *restrict best_seconds) {
    for (size_t run = 0; run < TILE_RUNS; run++) {
        const uint32_t is_better = 0U - (errors[run] < least_errors[run]);
        least_errors[run] = pick(is_better, errors[run], least_errors[run]);
        best_firsts[run] = pick(is_better, firsts[run], best_firsts[run]);
        best_seconds[run] = pick(is_better, seconds[run], best_seconds[run]);
    }
}

/* Moves each line to the least-squares fit for the quants that it gave. No offset is above 0. */
static void regress(const struct search_tile *tile, const struct sums *sums,
                    struct lines *restrict lines) {
    if (grid_has_offset(tile->grid))
        for (size_t run = 0; run < TILE_RUNS; run++) {
            const float mean_q = sums->q[run] / tile->total_importance[run];
            const float spread = sums->qq[run] - mean_q * sums->q[run];
            const float step = spread > 0.25F ? sums->qx[run] / spread : lines->step[run];
            lines->offset[run] = at_most(tile->centre[run] - step * mean_q, 0);
        }
    for (size_t run = 0; run < TILE_RUNS; run++) {
        const float origin = lines->offset[run] - tile->centre[run];
        lines->step[run] = (sums->qx[run] - origin * sums->q[run]) * reciprocal(sums->qq[run]);
    }
}

static float overshoot(const struct grid *grid, float fraction) {
    return grid->overshoot.lowest + fraction * (grid->overshoot.highest - grid->overshoot.lowest);
}

/* Without an offset, the step's sign puts the run's peak on the side that has one more quant. */
static void start_lines(const struct search_tile *tile, unsigned start,
                        struct lines *restrict lines) {
    const float golden = 0.618034F; /* its multiples spread the pairs of ends evenly */
    const float below = overshoot(tile->grid, ((float)start + 0.5F) / (float)tile->grid->n_starts);
    const float above = overshoot(tile->grid, fmodf(0.5F + (float)start * golden, 1));
    const struct value_range quants = tile->grid->quants;
    if (grid_has_offset(tile->grid))
        for (size_t run = 0; run < TILE_RUNS; run++) {
            const float least = at_most(tile->least[run], 0);
            lines->step[run] = (tile->greatest[run] - least) / (quants.highest + below + above);
            lines->offset[run] = least + lines->step[run] * below;
        }
    else
        for (size_t run = 0; run < TILE_RUNS; run++) {
            const float least = tile->least[run], greatest = tile->greatest[run];
            lines->step[run] = (greatest > -least ? greatest : least) / (quants.lowest - below);
            lines->offset[run] = 0;
        }
}

/* Rounds to the lines, fits them anew, and keeps those that are the best so far. */
static void improve(const struct search_tile *tile, struct lines *restrict lines,
                    struct lines *restrict best, float *restrict least_errors) {
    struct sums sums;
    float errors[TILE_RUNS];
    take_sums(tile, lines, &sums);
    regress(tile, &sums, lines);
    errors_from_sums(tile, &sums, lines, errors);
    tile_keep_better(errors, lines->step, lines->offset, least_errors, best->step, best->offset);
}

void tile_search(const struct search_tile *tile, struct lines *best) {
    struct lines lines;
    float least_errors[TILE_RUNS];
    for (size_t run = 0; run < TILE_RUNS; run++)
        least_errors[run] = FLT_MAX;
    *best = (struct lines){0};
    for (unsigned start = 0; start < tile->grid->n_starts; start++) {
        start_lines(tile, start, &lines);
        improve(tile, &lines, best, least_errors);
    }
}
