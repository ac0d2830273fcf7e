/* Runs of weights side by side, and the search for each one's line.
 *
 * Every loop goes across the runs, so it vectorises without a sum changing its order, and a run's
 * result depends neither on its neighbours nor on the processor. */
#pragma once

#include "engine/quantise/grid.h"

enum { TILE_RUNS = 64, MAX_RUN_SIZE = 32 };

struct search_tile {
    const struct grid *grid;
    float values[MAX_RUN_SIZE][TILE_RUNS];     /* less their run's centre */
    float importance[MAX_RUN_SIZE][TILE_RUNS]; /* multiplies each one's squared error */
    float total_importance[TILE_RUNS];
    float centre[TILE_RUNS]; /* the weighted mean if the grid has an offset, else 0 */
    float least[TILE_RUNS], greatest[TILE_RUNS];
};

struct lines {
    float step[TILE_RUNS], offset[TILE_RUNS];
};

/* Takes TILE_RUNS runs, one after another. */
void tile_load(struct search_tile *tile, const struct grid *grid, const float *values);

/* The best lines found, before any rounding of steps and offsets. */
void tile_search(const struct search_tile *tile, struct lines *best);

/* Each run's weighted squared error on its line, less a constant of the run. */
void tile_score(const struct search_tile *tile, const struct lines *lines, float *errors);

/* Where a run's error is below its least so far, keeps it, with the two numbers that gave it. */
void tile_keep_better(const float *errors, const float *firsts, const float *seconds,
                      float *least_errors, float *best_firsts, float *best_seconds);
