#include "engine/quantise/fit.h"

#include "engine/quantise/direct.h"
#include "engine/quantise/tile.h"
#include "kernels/half.h"
#include "kernels/numbers.h"

/* Lines as a format stores them: the step is d * scale, and the offset is -dmin * minimum. The
 * runs of a block have the same d and dmin. */
struct stored_lines {
    float d[TILE_RUNS], dmin[TILE_RUNS], scale[TILE_RUNS], minimum[TILE_RUNS];
};

static float nearest_half(float value) {
    return half_to_float(half_from_float(at_most(at_least(value, -LARGEST_HALF), LARGEST_HALF)));
}

/* Small halves are far apart, and one that fell well short would clip the whole block. */
static float unit_for(float value) {
    const float spacing = 0x1p-24F, unit = nearest_half(value);
    return fabsf(unit) < 0.99F * fabsf(value) ? nearest_half(unit + copysignf(spacing, value))
                                              : unit;
}

static float peak_of(const float *values, size_t count) {
    float peak = 0;
    for (size_t i = 0; i < count; i++)
        peak = fabsf(values[i]) > fabsf(peak) ? values[i] : peak;
    return peak;
}

/* A block's largest step and offset get the scale that is furthest from 0. */
static void choose_units(const struct grid *grid, const struct lines *lines,
                         struct stored_lines *stored) {
    const size_t n_runs = MAX_BLOCK_SIZE / grid->run_size;
    const float furthest = grid_has_offset(grid) ? grid->scales.highest : grid->scales.lowest;
    for (size_t first = 0; first < TILE_RUNS; first += n_runs) {
        const float d = unit_for(peak_of(lines->step + first, n_runs) / furthest);
        const float dmin = unit_for(fabsf(peak_of(lines->offset + first, n_runs) / furthest));
        for (size_t run = first; run < first + n_runs; run++) {
            stored->d[run] = d;
            stored->dmin[run] = dmin;
        }
    }
}

/* What is added to a scale and to a minimum before they are rounded. */
struct nudge {
    float scale, minimum;
};

/* Tries whole scales and minimums near the ideal lines, and keeps those that are the best so far.
 * A line whose step changes turns about the run's centre, so that it still passes through it. */
static void try_nudge(const struct search_tile *tile, const struct lines *ideal, struct nudge nudge,
                      struct stored_lines *restrict best, float *restrict least_errors) {
    const struct value_range scales = tile->grid->scales;
    struct lines lines;
    float scale[TILE_RUNS], minimum[TILE_RUNS], errors[TILE_RUNS];
    for (size_t run = 0; run < TILE_RUNS; run++) {
        scale[run] = round_into(ideal->step[run] * reciprocal(best->d[run]) + nudge.scale, scales);
        lines.step[run] = best->d[run] * scale[run];
        const float growth = (lines.step[run] - ideal->step[run]) * reciprocal(ideal->step[run]);
        const float depth = (tile->centre[run] - ideal->offset[run]) * growth - ideal->offset[run];
        minimum[run] = round_into(depth * reciprocal(best->dmin[run]) + nudge.minimum, scales);
        lines.offset[run] = -best->dmin[run] * minimum[run];
    }
    tile_score(tile, &lines, errors);
    tile_keep_better(errors, scale, minimum, least_errors, best->scale, best->minimum);
}

static void choose_scales(const struct search_tile *tile, const struct lines *ideal,
                          struct stored_lines *stored) {
    static const struct nudge nudges[] = {{0, 0}, {-1, 0}, {1, 0}, {0, -1}, {0, 1}};
    float least_errors[TILE_RUNS];
    for (size_t run = 0; run < TILE_RUNS; run++) {
        least_errors[run] = INFINITY;
        stored->scale[run] = stored->minimum[run] = 0;
    }
    choose_units(tile->grid, ideal, stored);
    for (size_t i = 0; i < COUNT_OF(nudges); i++)
        if (nudges[i].minimum == 0 || grid_has_offset(tile->grid))
            try_nudge(tile, ideal, nudges[i], stored, least_errors);
}

/* The block whose first run is `run`. */
static void round_block(const struct grid *grid, const struct stored_lines *stored, size_t run,
                        const float *restrict values, struct expanded_block *restrict block,
                        float *restrict rounded) {
    const struct value_range quants = grid->quants;
    block->d = stored->d[run];
    block->dmin = stored->dmin[run];
    for (size_t first = 0; first < MAX_BLOCK_SIZE; first += grid->run_size, run++) {
        const float step = block->d * stored->scale[run], inverse = reciprocal(step);
        const float depth = block->dmin * stored->minimum[run];
        block->scales[first / EXPANDED_RUN] = (int32_t)stored->scale[run];
        block->minimums[first / EXPANDED_RUN] = (int8_t)stored->minimum[run];
        for (size_t i = first; i < first + grid->run_size; i++) {
            const float quant = round_into((values[i] + depth) * inverse, quants);
            block->quants[i] = (int8_t)quant;
            rounded[i] = step * quant - depth;
        }
    }
}

/* `values` fills a tile, of which the first `n_values` are written. */
static void fit_tile(const struct grid *grid, const struct format *format, const float *values,
                     size_t n_values, uint8_t *out, float *rounded) {
    struct search_tile tile;
    struct lines ideal;
    struct stored_lines stored;
    tile_load(&tile, grid, values);
    tile_search(&tile, &ideal);
    choose_scales(&tile, &ideal, &stored);
    for (size_t first = 0; first < n_values; first += MAX_BLOCK_SIZE) {
        struct expanded_block block;
        round_block(grid, &stored, first / grid->run_size, values + first, &block, rounded + first);
        grid->pack(&block, out);
        out += format->block_bytes;
    }
}

void fit_blocks(const struct grid *grid, const struct format *format, const float *values,
                size_t n_values, void *blocks, float *rounded) {
    const size_t tile_size = TILE_RUNS * grid->run_size;
    uint8_t *out = blocks;
    for (; n_values >= tile_size; n_values -= tile_size, values += tile_size) {
        fit_tile(grid, format, values, tile_size, out, rounded);
        rounded += tile_size;
        out += format_bytes(format, tile_size);
    }
    if (n_values == 0)
        return;
    float padded[TILE_RUNS * MAX_RUN_SIZE] = {0};
    memcpy(padded, values, n_values * sizeof *values);
    fit_tile(grid, format, padded, n_values, out, rounded);
}
