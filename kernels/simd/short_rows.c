/* Attention in 16-bit integers, as kernels/short_rows.h describes it. */
#include "kernels/lanes.h"
#include "kernels/numbers.h"
#include "kernels/simd/exp.h"

#ifdef __clang__
#define TILE_LOOP static __attribute__((noinline))
#else /* otherwise GCC 12 keeps two copies of each integer sum, and spills them */
#define TILE_LOOP static __attribute__((noinline, optimize("no-tree-coalesce-vars")))
#endif

#define EACH(i, n) \
    UNROLL         \
    for (size_t i = 0; (i) < (n); (i)++)

/* A tile has some vectors, each of which meets some pairs that are the same in every lane. */
enum {
    TILE_VECTORS = N_REGISTERS / 8,
    TILE_PAIRS = N_REGISTERS > 8 || RUNS_ARE_WIDE ? 6 : 4,
    NARROW_TILE_PAIRS = N_REGISTERS > 8 ? 8 : TILE_PAIRS, /* with fewer vectors */
    PANEL_VECTORS = 4,
    STRETCH = 8, /* the pairs between two rounds of prefetching */
};

typedef float eight_floats __attribute__((vector_size(32)));
typedef float four_floats __attribute__((vector_size(16)));

/* lanes_sum, in registers. */
INLINE float sum_of_lanes(floats x) {
    eight_floats eights[2];
    four_floats fours[2];
    memcpy(eights, &x, sizeof eights);
    eights[0] += eights[1];
    memcpy(fours, eights, sizeof fours);
    fours[0] += fours[1];
    return (fours[0][0] + fours[0][2]) + (fours[0][1] + fours[0][3]);
}

INLINE void ints_store(uint32_t *p, ints x) {
    floats_store((float *)p, floats_from_bits(x));
}

#ifndef HAS_PAIRS_DOT_ADD_FROM
INLINE ints pairs_dot_add_from(ints sum, ints a, const uint32_t *pair) {
    return pairs_dot_add(sum, a, ints_splat_from(pair));
}
#endif

INLINE ints pair_up(ints lower, ints upper) {
    return ints_or(ints_and(lower, ints_splat(0xFFFF)), ints_shift_left(upper, 16));
}

static void round_row(const float *x, size_t size, struct short_row *row) {
    floats squares = floats_splat(0), magnitudes = floats_splat(0);
    for (size_t i = 0; i < size; i += N_LANES) {
        const floats values = floats_load(x + i);
        squares = floats_fma(values, values, squares);
        magnitudes = floats_max(
            floats_from_bits(ints_and(floats_bits(values), ints_splat(INT32_MAX))), magnitudes);
    }
    float lanes[N_LANES];
    floats_store(lanes, magnitudes);
    EACH (level, 4) {
        const size_t width = (size_t)8 >> level;
        EACH (i, width) {
            lanes[i] = lanes[i] > lanes[i + width] ? lanes[i] : lanes[i + width];
        }
    }
    const floats multiplier = floats_splat(short_row_start(row, sum_of_lanes(squares), lanes[0]));
    const floats rounder = floats_splat(SHORT_ROUNDER);
    for (size_t i = 0; i < size; i += SHORT_BLOCK) {
        const floats lower = floats_fma(floats_load(x + i), multiplier, rounder);
        const floats upper =
            i + 16 < size ? floats_fma(floats_load(x + i + 16), multiplier, rounder) : rounder;
        ints_store(row->pairs + i / 2, pair_up(floats_bits(lower), floats_bits(upper)));
    }
}

INLINE ints centred_nibbles(ints bytes) {
    return ints_subtract(ints_and(bytes, ints_splat(15)), ints_splat(8));
}

static void decode(const struct format *format, const void *blocks, size_t size, float *out) {
    const bool has_nibbles = format_id(format) == FORMAT_Q4_0;
    const int8_t *block = blocks;
    uint16_t halves[N_LANES] = {0};
    float scales[N_LANES];
    for (size_t i = 0; i < size / SHORT_BLOCK; i++)
        memcpy(halves + i, block + i * format->block_bytes, sizeof *halves);
    floats_store(scales, floats_load_halves(halves));
    for (size_t i = 0; i < size; i += SHORT_BLOCK, block += format->block_bytes) {
        const floats d = floats_splat(scales[i / SHORT_BLOCK]);
        const ints bytes = ints_load_bytes(block + 2);
        const ints lower = has_nibbles ? centred_nibbles(bytes) : bytes;
        const ints upper =
            has_nibbles ? centred_nibbles(ints_shift_right(bytes, 4)) : ints_load_bytes(block + 18);
        floats_store(out + i, floats_multiply(ints_to_floats(lower), d));
        floats_store(out + i + 16, floats_multiply(ints_to_floats(upper), d));
    }
}

struct fetcher {
    const void *const *lines;
    size_t next, count, pace;
};

INLINE struct fetcher fetcher_of(struct short_lines ahead, size_t n_rounds) {
    return (struct fetcher){.lines = ahead.lines,
                            .count = ahead.count,
                            .pace = divide_up(ahead.count, n_rounds ? n_rounds : 1)};
}

INLINE void fetch_some(struct fetcher *f) {
    const size_t end = min_size(f->next + f->pace, f->count);
    for (size_t i = f->next; i < end; i++)
        __builtin_prefetch(f->lines[i], 0, 2);
    f->next = end;
}

/* A tile that reaches past the last row computes that one again. */
INLINE void score_tile(const struct short_scoring *s, struct fetcher *fetcher, size_t group,
                       size_t n_groups, size_t first, size_t n_rows) {
    ints dots[NARROW_TILE_PAIRS][TILE_VECTORS];
    const struct short_row *rows[NARROW_TILE_PAIRS];
    const uint32_t *keys[NARROW_TILE_PAIRS];
    const size_t n_pairs = s->n_pairs;
    const uint32_t *queries = s->queries + group * n_pairs * GROUP_ROWS;
    EACH (r, n_rows) {
        rows[r] = s->rows[min_size(first + r, s->n_rows - 1)];
        keys[r] = rows[r]->pairs;
        EACH (g, n_groups) {
            dots[r][g] = ints_splat(0);
        }
    }
    NO_UNROLL
    for (size_t pair = 0; pair < n_pairs; pair += STRETCH) {
        fetch_some(fetcher);
        EACH (i, STRETCH) {
            EACH (r, n_rows) {
                const ints key = ints_splat_from(keys[r] + i);
                EACH (g, n_groups) {
                    const ints query = ints_load(queries + (g * n_pairs + i) * GROUP_ROWS);
                    dots[r][g] =
                        ints_pin(n_groups == 1 ? pairs_dot_add_from(dots[r][g], query, keys[r] + i)
                                               : pairs_dot_add(dots[r][g], query, key));
                }
            }
        }
        queries += (size_t)STRETCH * GROUP_ROWS;
        EACH (r, n_rows) {
            keys[r] += STRETCH;
            __asm__("" : "+r"(keys[r])); /* an index would cost each multiply a further step */
        }
    }
    short_scores *scores = s->scores + group;
    const float *steps = s->steps + group * GROUP_ROWS;
    const bool accumulate = s->accumulate;
    EACH (r, n_rows) {
        const floats step = floats_splat(rows[r]->step);
        EACH (g, n_groups) {
            float *out = scores[g][first + r];
            floats_store(out, floats_fma(ints_to_floats(dots[r][g]),
                                         floats_multiply(floats_load(steps + g * GROUP_ROWS), step),
                                         accumulate ? floats_load(out) : floats_splat(0)));
        }
    }
}

TILE_LOOP void score(const struct short_scoring *s) {
    const size_t tile_rows = s->n_groups < TILE_VECTORS ? NARROW_TILE_PAIRS : TILE_PAIRS;
    struct fetcher fetcher =
        fetcher_of(s->ahead, divide_up(s->n_groups, TILE_VECTORS) *
                                 divide_up(s->n_rows, tile_rows) * s->n_pairs / STRETCH);
    size_t group = 0;
    for (; group + TILE_VECTORS <= s->n_groups; group += TILE_VECTORS) {
        size_t first = 0;
        for (; first + 4 < s->n_rows && first + 8 != s->n_rows; first += TILE_PAIRS)
            score_tile(s, &fetcher, group, TILE_VECTORS, first, TILE_PAIRS);
        for (; first < s->n_rows; first += 4)
            score_tile(s, &fetcher, group, TILE_VECTORS, first, 4);
    }
    for (; TILE_VECTORS > 2 && group + 2 <= s->n_groups; group += 2)
        for (size_t first = 0; first < s->n_rows; first += NARROW_TILE_PAIRS)
            score_tile(s, &fetcher, group, min_size(2, TILE_VECTORS), first, NARROW_TILE_PAIRS);
    for (; TILE_VECTORS > 1 && group < s->n_groups; group++)
        for (size_t first = 0; first < s->n_rows; first += NARROW_TILE_PAIRS)
            score_tile(s, &fetcher, group, 1, first, NARROW_TILE_PAIRS);
}

INLINE floats weights_of(floats scores, floats largest, floats scale) {
    return floats_exp(floats_max(floats_splat(SHORT_LEAST_EXPONENT),
                                 floats_multiply(floats_subtract(scores, largest), scale)));
}

INLINE floats largest_of(short_scores scores, size_t n, floats earlier) {
    floats most[4] = {earlier, earlier, earlier, earlier};
    for (size_t first = 0; first < n; first += 4) {
        EACH (i, 4) {
            most[i] = floats_max(floats_load(scores[min_size(first + i, n - 1)]), most[i]);
        }
    }
    return floats_max(floats_max(most[0], most[1]), floats_max(most[2], most[3]));
}

/* Zeros fill the last stretch. */
INLINE void round_weights(short_scores weights, size_t n, struct short_softmax *softmax) {
    const floats multiplier = floats_divide(floats_splat(1), floats_load(softmax->steps));
    const floats rounder = floats_splat(SHORT_ROUNDER);
    floats running = floats_splat(0);
    ints before = floats_bits(rounder);
    const size_t end = round_up(n, (size_t)2 * STRETCH);
    for (size_t i = n; i < end; i++)
        floats_store(weights[i], floats_splat(0));
    for (size_t i = 0; i < end; i += 2) {
        running = floats_fma(floats_load(weights[i]), multiplier, running);
        const ints between = floats_bits(floats_add(running, rounder));
        running = floats_fma(floats_load(weights[i + 1]), multiplier, running);
        const ints after = floats_bits(floats_add(running, rounder));
        ints_store(softmax->weights[i / 2],
                   ints_or(ints_subtract(between, before),
                           ints_shift_left(ints_subtract(after, between), 16)));
        before = after;
    }
}

static void weigh_group(const struct short_weighing *w, short_scores scores,
                        struct short_softmax *softmax) {
    const size_t n = w->n_rows;
    const floats earlier = floats_load(softmax->largest), scale = floats_splat(w->scale);
    const floats largest = largest_of(scores, n, earlier);
    floats total = floats_splat(0), most = total, bound = total;
    for (size_t i = 0; i < n; i++) {
        const struct short_row *row = w->values[i];
        const floats weights = weights_of(floats_load(scores[i]), largest, scale);
        const floats folded = floats_multiply(weights, floats_splat(row->step));
        total = floats_add(total, weights);
        bound = floats_fma(weights, floats_splat(row->peak), bound);
        most = floats_max(folded, most);
        floats_store(scores[i], folded);
    }
    const floats keeps = weights_of(earlier, largest, scale);
    floats_store(softmax->keeps, keeps);
    floats_store(softmax->totals, floats_fma(floats_load(softmax->totals), keeps, total));
    floats_store(softmax->largest, largest);
    floats_store(softmax->steps,
                 floats_max(floats_multiply(most, floats_splat(1 / SHORT_MOST)),
                            floats_multiply(bound, floats_splat(1 / SHORT_MOST_SUM))));
    round_weights(scores, n, softmax);
}

static void weigh(const struct short_weighing *w) {
    for (size_t group = 0; group < w->n_groups; group++)
        weigh_group(w, w->scores[group], &w->softmax[group]);
}

/* Some columns of a chunk's values, with a pair of rows in each lane. */
struct panel {
    ints pairs[SHORT_CHUNK / 2 * PANEL_VECTORS];
    size_t first_column, n_vectors;
    struct fetcher fetcher;
};

static void fill_panel(const struct short_summing *s, struct panel *panel) {
    const size_t first = panel->first_column / 2, n_rows = s->n_rows;
    const size_t last = (panel->n_vectors - 1) / 2;
    const ints upper = ints_splat(~0xFFFF);
    for (size_t i = 0; i < round_up(n_rows, (size_t)2 * STRETCH); i += 2) {
        const struct short_row *even = s->values[min_size(i, n_rows - 1)];
        const struct short_row *odd = s->values[min_size(i + 1, n_rows - 1)];
        EACH (block, PANEL_VECTORS / 2) {
            const size_t at = first + min_size(block, last) * 16;
            const ints a = ints_load(even->pairs + at), b = ints_load(odd->pairs + at);
            ints *out = &panel->pairs[i / 2 * PANEL_VECTORS + 2 * block];
            out[0] = pair_up(a, b);
            out[1] = ints_or(ints_shift_right(a, 16), ints_and(b, upper));
        }
    }
}

/* What lies past the last head or column is dropped. */
INLINE void sum_tile(const struct short_summing *s, struct panel *panel, size_t vector, size_t head,
                     size_t n_heads) {
    const struct short_softmax *softmax = &s->softmax[head / GROUP_ROWS];
    const size_t lane = head % GROUP_ROWS, n_pairs = divide_up(s->n_rows, 2), stride = s->stride;
    float *sums = s->sums + head * stride + panel->first_column + vector * N_LANES;
    ints dots[TILE_PAIRS][TILE_VECTORS];
    EACH (h, n_heads) {
        EACH (v, TILE_VECTORS) {
            dots[h][v] = ints_splat(0);
            __builtin_prefetch(sums + h * stride + v * N_LANES);
        }
    }
    NO_UNROLL
    for (size_t pair = 0; pair < n_pairs; pair += STRETCH) {
        const ints *values = &panel->pairs[pair * PANEL_VECTORS + vector];
        const char *weights = (const char *)&softmax->weights[pair][lane];
        fetch_some(&panel->fetcher);
        EACH (i, STRETCH) {
            EACH (h, n_heads) {
                const ints weight =
                    ints_splat_from(weights + (i * GROUP_ROWS + h) * sizeof(uint32_t));
                EACH (v, TILE_VECTORS) {
                    dots[h][v] =
                        ints_pin(pairs_dot_add(dots[h][v], values[i * PANEL_VECTORS + v], weight));
                }
            }
        }
    }
    const size_t n_kept = s->n_heads - head, n_vectors = panel->n_vectors - vector;
    const bool accumulate = s->accumulate;
    EACH (h, n_heads) {
        const floats step = floats_splat(softmax->steps[lane + h]);
        const floats keep = floats_splat(softmax->keeps[lane + h]);
        EACH (v, TILE_VECTORS) {
            if (h >= n_kept || v >= n_vectors)
                continue;
            float *out = sums + h * stride + v * N_LANES;
            const floats kept =
                accumulate ? floats_multiply(floats_load(out), keep) : floats_splat(0);
            floats_store(out, floats_fma(ints_to_floats(dots[h][v]), step, kept));
        }
    }
}

/* A group's heads go as 6, 6 and 4, or as four times 4. */
TILE_LOOP void sum_panel(const struct short_summing *s, struct panel *panel) {
    for (size_t head = 0; head < s->n_heads;) {
        const bool is_whole = head % GROUP_ROWS + TILE_PAIRS <= GROUP_ROWS;
        for (size_t vector = 0; vector < panel->n_vectors; vector += TILE_VECTORS)
            if (TILE_PAIRS > 4 && is_whole)
                sum_tile(s, panel, vector, head, TILE_PAIRS);
            else
                sum_tile(s, panel, vector, head, 4);
        head += is_whole ? TILE_PAIRS : 4;
    }
}

static void sum(const struct short_summing *s) {
    const size_t n_vectors = s->size / N_LANES;
    const size_t n_stretches = divide_up(n_vectors, TILE_VECTORS) *
                               divide_up(s->n_heads, TILE_PAIRS) *
                               divide_up(s->n_rows, (size_t)2 * STRETCH);
    struct panel panel;
    panel.fetcher = fetcher_of(s->ahead, n_stretches);
    for (size_t first = 0; first < n_vectors; first += PANEL_VECTORS) {
        panel.first_column = first * N_LANES;
        panel.n_vectors = min_size(PANEL_VECTORS, n_vectors - first);
        fill_panel(s, &panel);
        sum_panel(s, &panel);
    }
}

static void rank(const struct short_ranking *r) {
    for (size_t i = 0; i < r->n_rows; i++) {
        floats lanes = floats_splat(0);
        for (size_t group = 0; group < r->n_groups; group++)
            lanes = floats_fma(floats_max(floats_splat(0), floats_load(r->scores[group][i])),
                               floats_load(r->weights + group * GROUP_ROWS), lanes);
        r->ranks[i] = sum_of_lanes(lanes);
    }
}

void TIER(add_short_rows)(struct kernels *kernels) {
    kernels->shorts = (struct short_kernels){.round = round_row,
                                             .decode = decode,
                                             .score = score,
                                             .weigh = weigh,
                                             .sum = sum,
                                             .rank = rank};
}
