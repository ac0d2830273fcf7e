/* The loops of a quantised product, shared by all formats. A quad is four consecutive weights of
 * each of a group's rows, a byte each. The including file first defines
 *
 *     MULTIPLY       the function's name
 *     BLOCK_SIZE, BLOCK_BYTES
 *     N_SUBS         a block's sub-blocks, each with a scale of its own
 *     NARROW_QUADS   how many quads' products a run of int16 can hold
 *     input          the type of a block of activations
 *     struct header  a block's scales, ready for use, and read_header(block, header)
 *     read_quad(block, sub, quad)
 *     start_run(weights, activations, x, sub), for a run's first quad
 *     sub_scale(header, sub)
 *     block_value(header, dot, x), the block's product before the activations' scale
 *
 * It may define MILDNESS, the kind of activations with which a sub-block's products fit in int16
 * (kernels/inputs.h). It then also defines SIGNED_SCALES if a scale may be negative. */
#include "kernels/numbers.h"

enum {
    SUB_QUADS = BLOCK_SIZE / N_SUBS / 4,
    RUN_QUADS = RUNS_ARE_WIDE ? SUB_QUADS : NARROW_QUADS,
    PACKED_BYTES = BLOCK_BYTES * GROUP_ROWS,
    PANEL_BLOCKS = PANEL_COLS / BLOCK_SIZE,
    MAX_TOKENS = (int)STREAM_TOKENS > TILE_TOKENS ? STREAM_TOKENS : TILE_TOKENS,
};

/* One block of each of a tile's groups, unpacked once for many tokens. */
struct panel {
    ints quads[N_SUBS][SUB_QUADS][TILE_GROUPS];
    struct header headers[TILE_GROUPS];
};

/* The weights and activations of a tile. The compiler knows its counts, and which source it has. */
struct operands {
    bool is_panel;
    int n_groups, n_tokens;
    const uint8_t *packed; /* of one group */
    const struct panel *panel;
    const input *x[MAX_TOKENS];
};

#define EACH_GROUP(o) \
    UNROLL            \
    for (int g = 0; g < (o)->n_groups; g++)
#define EACH_TOKEN(o) \
    UNROLL            \
    for (int t = 0; t < (o)->n_tokens; t++)

/* Where registers are short, the compiler would spill the runs, which change most often. This
 * keeps a value in memory instead, unless `n_sums` vectors for each output, and as many
 * again, fit in registers. */
#define PARK(o, n_sums, value)                                                          \
    do {                                                                                \
        if (N_SUBS > 1 && (n_sums) * ((o)->n_groups * (o)->n_tokens + 1) > N_REGISTERS) \
            __asm__("" : "+m"(value));                                                  \
    } while (0)

/* Some cores keep more reads in flight on several streams than on one. So while one window of
 * memory is read in order, the next is fetched as PREFETCH_STREAMS parts side by side. */
INLINE void prefetch_for_sub(const uint8_t *block, int sub) {
    enum { SUB_BYTES = PACKED_BYTES / N_SUBS, WINDOW_BYTES = PREFETCH_STREAMS * PREFETCH_BYTES };
    if (sub % 2 && 2 * SUB_BYTES <= PREFETCH_STREAMS * LINE_BYTES)
        return; /* a line of each stream lasts for two sub-blocks */
    const uint8_t *at = block + sub * SUB_BYTES;
    const size_t in_window = (uintptr_t)at % WINDOW_BYTES;
    const uint8_t *ahead = at - in_window + WINDOW_BYTES + in_window / PREFETCH_STREAMS;
    UNROLL
    for (int stream = 0; stream < PREFETCH_STREAMS; stream++) {
        UNROLL
        for (int line = 0; line < SUB_BYTES / PREFETCH_STREAMS; line += LINE_BYTES)
            __builtin_prefetch(ahead + stream * PREFETCH_BYTES + line, 0, PREFETCH_LOCALITY);
    }
}

/* As a pair of int16 whose upper one is 0, so that a run's upper half does not count. */
INLINE ints short_scale(ints scale) {
#ifdef SIGNED_SCALES
    scale = ints_and(scale, ints_splat(0xFFFF));
#endif
    return scale;
}

/* Whether each run can be scaled and added as an int16, in one instruction instead of three. */
INLINE bool has_short_runs(const struct operands *o) {
#ifdef MILDNESS
    uint32_t mildness = SHORT_RUNS_PAY ? MILDNESS : 0;
    EACH_TOKEN(o) {
        mildness &= o->x[t]->mildness;
    }
    return __builtin_expect(mildness != 0, SHORT_RUNS_PAY);
#else
    (void)o;
    return false;
#endif
}

INLINE void add_sub(const struct operands *o, const struct header *headers, int sub, bool is_short,
                    ints dots[][TILE_GROUPS]) {
    UNROLL
    for (int first = 0; first < SUB_QUADS; first += RUN_QUADS) {
        ints runs[MAX_TOKENS][TILE_GROUPS], weights[TILE_GROUPS];
        UNROLL
        for (int quad = first; quad < first + RUN_QUADS; quad++) {
            EACH_GROUP(o) {
                weights[g] =
                    o->is_panel ? o->panel->quads[sub][quad][g] : read_quad(o->packed, sub, quad);
            }
            EACH_TOKEN(o) {
                const ints four = ints_splat_from(o->x[t]->quants + (sub * SUB_QUADS + quad) * 4);
                EACH_GROUP(o) {
                    runs[t][g] = ints_pin(quad == first ? start_run(weights[g], four, o->x[t], sub)
                                                        : run_add(runs[t][g], weights[g], four));
                }
            }
        }
        EACH_GROUP(o) {
            const ints scale = sub_scale(&headers[g], sub);
            EACH_TOKEN(o) {
                dots[t][g] =
                    ints_pin(is_short ? pairs_dot_add(dots[t][g], runs[t][g], short_scale(scale))
                                      : run_finish(dots[t][g], runs[t][g], scale));
                PARK(o, 2, dots[t][g]);
            }
        }
    }
}

INLINE void add_block(struct operands *o, floats totals[][TILE_GROUPS]) {
    struct header fresh;
    const struct header *headers = o->is_panel ? o->panel->headers : &fresh;
    ints dots[MAX_TOKENS][TILE_GROUPS];
    EACH_TOKEN(o) {
        EACH_GROUP(o) {
            dots[t][g] = ints_splat(0);
        }
    }
    if (o->is_panel) {
        if (has_short_runs(o)) {
            NO_UNROLL
            for (int sub = 0; sub < N_SUBS; sub++)
                add_sub(o, headers, sub, true, dots);
        } else {
            NO_UNROLL
            for (int sub = 0; sub < N_SUBS; sub++)
                add_sub(o, headers, sub, false, dots);
        }
        o->panel++;
    } else {
        read_header(o->packed, &fresh);
        PARK(o, 3, fresh);
        /* Unrolled, narrow runs for many tokens would outgrow the cache of decoded instructions. */
        const int step = RUNS_ARE_WIDE || o->n_tokens <= 2 || N_SUBS == 1 ? N_SUBS : 2;
        NO_UNROLL
        for (int first = 0; first < N_SUBS / step; first++) {
            UNROLL
            for (int i = 0; i < step; i++) {
                prefetch_for_sub(o->packed, first * step + i);
                __asm__("" : "+r"(o->packed)); /* loading a word again is cheaper than keeping it */
                add_sub(o, headers, first * step + i, false, dots);
            }
        }
        o->packed += PACKED_BYTES;
    }
    EACH_TOKEN(o) {
        EACH_GROUP(o) {
            totals[t][g] = floats_fma(block_value(&headers[g], dots[t][g], o->x[t]),
                                      floats_splat(o->x[t]->d), totals[t][g]);
            PARK(o, 3, totals[t][g]);
        }
        o->x[t]++;
    }
}

/* Blocks [first, end) of the groups from `group` on, times the tokens from `token` on. */
struct tile {
    const struct product *product;
    const struct panel *panel; /* NULL where the weights are streamed */
    size_t group, token, first, end;
};

static const uint8_t *packed_at(const struct product *p, size_t group, size_t block) {
    return (const uint8_t *)p->weights + group * p->group_stride + block * PACKED_BYTES;
}

/* A tile that reaches past the last token does that token again. */
INLINE void run_tile(const struct tile *tile, struct operands o) {
    const struct product *p = tile->product;
    const bool carries_on = p->accumulate || tile->first;
    floats totals[MAX_TOKENS][TILE_GROUPS];
    float *out[MAX_TOKENS];
    EACH_TOKEN(&o) {
        const size_t token = tile->token + t < p->n_tokens ? tile->token + t : p->n_tokens - 1;
        o.x[t] = (const input *)((const char *)p->inputs + token * p->input_stride) + tile->first;
        out[t] = p->out + token * p->out_stride + tile->group * GROUP_ROWS;
        EACH_GROUP(&o) {
            totals[t][g] = carries_on ? floats_load(out[t] + g * GROUP_ROWS) : floats_splat(0);
        }
    }
    o.packed = packed_at(p, tile->group, tile->first);
    o.panel = tile->panel;
    for (size_t n_blocks = tile->end - tile->first; n_blocks > 0; n_blocks--)
        add_block(&o, totals);
    EACH_TOKEN(&o) {
        EACH_GROUP(&o) {
            floats_store(out[t] + g * GROUP_ROWS, totals[t][g]);
        }
    }
}

/* Each count is a function of its own, since one large function takes far longer to compile. */
#define DEFINE_TILES(n)                                                                            \
    static __attribute__((noinline)) void stream_##n(const struct tile *tile) {                    \
        run_tile(tile, (struct operands){false, 1, .n_tokens = AT_MOST(n, STREAM_TOKENS)});        \
    }                                                                                              \
    static __attribute__((noinline)) void tile_##n(const struct tile *tile) {                      \
        run_tile(tile, (struct operands){true, TILE_GROUPS, .n_tokens = AT_MOST(n, TILE_TOKENS)}); \
    }
#define AT_MOST(n, most) ((n) < (most) ? (n) : (most))
DEFINE_TILES(1)
DEFINE_TILES(2)
DEFINE_TILES(4)
DEFINE_TILES(6)
DEFINE_TILES(8)

/* Runs the smallest tile that covers the tokens that are left, or else the largest. */
INLINE void run_some(const struct tile *tile, bool is_panel) {
    const size_t most = is_panel ? (size_t)TILE_TOKENS : STREAM_TOKENS;
    const size_t left = tile->product->n_tokens - tile->token;
    if (left == 1)
        (is_panel ? tile_1 : stream_1)(tile);
    else if (left == 2)
        (is_panel ? tile_2 : stream_2)(tile);
    else if (left <= 4 || most <= 4)
        (is_panel ? tile_4 : stream_4)(tile);
    else if (left <= 6 || most <= 6)
        (is_panel ? tile_6 : stream_6)(tile);
    else
        (is_panel ? tile_8 : stream_8)(tile);
}

/* Streams the weights straight from memory. */
static void multiply_few(const struct product *p, size_t first_group) {
    for (size_t group = first_group; group < p->n_groups; group++)
        for (size_t token = 0; token < p->n_tokens; token += STREAM_TOKENS)
            run_some(&(struct tile){p, NULL, group, token, 0, p->n_cols / BLOCK_SIZE}, false);
}

static void unpack(const uint8_t *block, struct panel *panel, int g) {
    read_header(block, &panel->headers[g]);
    UNROLL
    for (int sub = 0; sub < N_SUBS; sub++) {
        UNROLL
        for (int quad = 0; quad < SUB_QUADS; quad++)
            panel->quads[sub][quad][g] = read_quad(block, sub, quad);
    }
}

/* A panel that few tokens use waits for memory more than for multiplies. A narrow one spreads its
 * reads more evenly. */
INLINE size_t panel_blocks(const struct product *p) {
    return p->n_tokens <= NARROW_PANEL_TOKENS ? PANEL_BLOCKS / 2 : PANEL_BLOCKS;
}

/* While one panel is in use, the next one's weights are fetched, a few lines for each tile. */
static void run_panel(struct tile tile, const uint8_t *next) {
    const struct product *p = tile.product;
    struct panel panel[PANEL_BLOCKS];
    for (int g = 0; g < TILE_GROUPS; g++)
        for (size_t block = tile.first; block < tile.end; block++)
            unpack(packed_at(p, tile.group + g, block), &panel[block - tile.first], g);
    tile.panel = panel;
    const size_t n_lines = panel_blocks(p) * PACKED_BYTES / LINE_BYTES;
    const size_t lines_per_tile = n_lines * TILE_TOKENS / p->n_tokens + 1;
    for (size_t line = 0; tile.token < p->n_tokens; tile.token += TILE_TOKENS) {
        for (size_t i = 0; i < lines_per_tile && line < n_lines; i++, line++) {
            UNROLL
            for (int g = 0; g < TILE_GROUPS; g++)
                __builtin_prefetch(next + g * p->group_stride + line * LINE_BYTES, 0, 2);
        }
        run_some(&tile, true);
    }
}

/* Columns are the outer loop, so that their activations stay in cache from group to group. */
static void multiply_many(const struct product *p, size_t n_groups) {
    const size_t n_blocks = p->n_cols / BLOCK_SIZE;
    for (size_t first = 0, end; first < n_blocks; first = end) {
        end = min_size(first + panel_blocks(p), n_blocks);
        for (size_t group = 0; group < n_groups; group += TILE_GROUPS) {
            const uint8_t *next = group + TILE_GROUPS < n_groups
                                      ? packed_at(p, group + TILE_GROUPS, first)
                                  : end < n_blocks ? packed_at(p, 0, end)
                                                   : packed_at(p, n_groups, 0);
            run_panel((struct tile){p, NULL, group, 0, first, end}, next);
        }
    }
}

void MULTIPLY(const struct product *product) {
    const bool is_few = product->n_tokens <= FEW_TOKENS;
    const size_t n_in_panels = is_few ? 0 : product->n_groups / TILE_GROUPS * TILE_GROUPS;
    if (n_in_panels)
        multiply_many(product, n_in_panels);
    multiply_few(product, n_in_panels);
}
