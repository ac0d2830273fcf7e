/* The loops of a quantised product, shared by the formats with integer scales. A quad is four
 * consecutive weights of each of a group's rows, a byte each. The including file first defines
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
 * (kernels/inputs.h). It then also defines SIGNED_SCALES if a scale may be negative. If a scale is
 * cheap to read from the packed block, it defines HAS_READ_SCALE and read_scale(block, sub). */
#include "kernels/numbers.h"

#ifdef HAS_READ_SCALE
/* A tile of several groups has no registers for their headers, and storing those is slow. */
enum { SKIPS_HEADERS = STREAM_GROUPS > 1 };
#else
enum { SKIPS_HEADERS = 0 };
#define read_scale(block, sub) ints_splat(0)
#endif

enum {
    SUB_QUADS = BLOCK_SIZE / N_SUBS / 4,
    RUN_QUADS = RUNS_ARE_WIDE ? SUB_QUADS : NARROW_QUADS,
    PACKED_BYTES = BLOCK_BYTES * GROUP_ROWS,
    PANEL_BLOCKS = PANEL_COLS / BLOCK_SIZE,
    SLICE_BLOCKS = 2048 / BLOCK_SIZE, /* the most that are streamed for all tokens in one go */
    TURN_SUBS = N_SUBS == 16 ? 2 : 1, /* a turn to fetch comes with each 32 columns */
    TURN_BYTES = STREAM_GROUPS * PACKED_BYTES / N_SUBS * TURN_SUBS,
    TURN_LINES = (TURN_BYTES + LINE_BYTES - 1) / LINE_BYTES,
    PART_LINES = (TURN_LINES + PREFETCH_STREAMS / 2) / PREFETCH_STREAMS,
    FETCH_PARTS = (TURN_LINES + PART_LINES - 1) / PART_LINES,
    LONE_TOKENS = 2, /* so few only wait for memory, and take the groups one at a time */
    STREAM_TILE_TOKENS = N_SUBS == 1 ? (int)SMALL_STREAM_TOKENS : STREAM_TOKENS,
    MAX_GROUPS = (int)STREAM_GROUPS > TILE_GROUPS ? STREAM_GROUPS : TILE_GROUPS,
    MAX_TOKENS = (int)STREAM_TILE_TOKENS > TILE_TOKENS ? STREAM_TILE_TOKENS : TILE_TOKENS,
};

/* One block of each of a tile's groups, unpacked once for many tokens. */
struct panel {
    ints quads[N_SUBS][SUB_QUADS][TILE_GROUPS];
    struct header headers[TILE_GROUPS];
};

/* Some cores keep more reads in flight on several streams than on one. So memory is fetched a
 * window ahead of its use, as parts of PREFETCH_BYTES side by side. This is a streaming tile's
 * place in that. Tiles that run on the same weights share the work, to keep it even. */
struct fetch {
    uintptr_t at;        /* an address, over FETCH_PARTS */
    size_t period, wait; /* only one turn in `period` fetches; `wait` counts down to it */
};

/* The weights and activations of a tile. The compiler knows its counts, and which source it has. */
struct operands {
    bool is_panel;
    int n_groups, n_tokens;
    const uint8_t *packed; /* of the first group */
    size_t group_stride;
    struct fetch fetch;
    const struct panel *panel;
    const input *x[MAX_TOKENS];
    size_t next_tile; /* the bytes from these activations to those of a panel's next tile */
};

/* Where registers are short, the compiler would spill the runs, which change most often. This
 * keeps a value in memory instead, unless `n_sums` vectors for each output, and as many
 * again, fit in registers. */
#define PARK(o, n_sums, value)                                                          \
    do {                                                                                \
        if (N_SUBS > 1 && (n_sums) * ((o)->n_groups * (o)->n_tokens + 1) > N_REGISTERS) \
            __asm__("" : "+m"(value));                                                  \
    } while (0)

/* The fetching of lone tokens, which read memory in order and so need no state for it. */
INLINE void prefetch_for_sub(const uint8_t *block, size_t sub) {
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

INLINE void fetch_in_turn(struct operands *o) {
    if (--o->fetch.wait)
        return;
    o->fetch.wait = o->fetch.period;
    const size_t in_part = o->fetch.at % PREFETCH_BYTES;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie outside the weights, and is never read
    const char *at = (const char *)((o->fetch.at - in_part) * FETCH_PARTS + in_part);
    UNROLL
    for (int part = 0; part < FETCH_PARTS; part++) {
        UNROLL
        for (int line = 0; line < PART_LINES; line++)
            __builtin_prefetch(at + part * PREFETCH_BYTES + line * LINE_BYTES, 0,
                               PREFETCH_LOCALITY);
    }
    o->fetch.at += divide_up(TURN_BYTES, FETCH_PARTS);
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

INLINE bool skips_headers(const struct operands *o) {
    return SKIPS_HEADERS && !o->is_panel && o->n_groups > 1;
}

INLINE void add_sub(const struct operands *o, const struct header *headers, size_t sub,
                    bool is_short, ints dots[][MAX_GROUPS]) {
    UNROLL
    for (int first = 0; first < SUB_QUADS; first += RUN_QUADS) {
        ints runs[MAX_TOKENS][MAX_GROUPS], weights[MAX_GROUPS];
        UNROLL
        for (int quad = first; quad < first + RUN_QUADS; quad++) {
            EACH_GROUP(o) {
                weights[g] = o->is_panel ? o->panel->quads[sub][quad][g]
                                         : read_quad(o->packed + g * o->group_stride, sub, quad);
            }
            EACH_TOKEN(o) {
                const ints four = ints_splat_from(o->x[t]->quants + (sub * SUB_QUADS + quad) * 4);
                EACH_GROUP(o) {
                    const ints run = quad == first ? start_run(weights[g], four, o->x[t], sub)
                                                   : run_add(runs[t][g], weights[g], four);
                    runs[t][g] = RUNS_ARE_WIDE ? ints_pin(run) : run; /* a narrow one pins itself */
                }
            }
        }
        EACH_GROUP(o) {
            const ints scale = skips_headers(o) ? read_scale(o->packed + g * o->group_stride, sub)
                                                : sub_scale(&headers[g], sub);
            EACH_TOKEN(o) {
                dots[t][g] =
                    ints_pin(is_short ? pairs_dot_add(dots[t][g], runs[t][g], short_scale(scale))
                                      : run_finish(dots[t][g], runs[t][g], scale));
                PARK(o, 2, dots[t][g]);
            }
        }
    }
}

/* Unrolled, the sub-blocks for many tokens would outgrow the cache of decoded instructions. */
INLINE void stream_subs(struct operands *o, const struct header *headers, bool is_short,
                        ints dots[][MAX_GROUPS]) {
    const bool is_lone = o->n_tokens <= LONE_TOKENS;
    const size_t step = is_lone || N_SUBS == 1 ? N_SUBS : 2;
    NO_UNROLL
    for (size_t first = 0; first < N_SUBS / step; first++) {
        UNROLL
        for (size_t i = 0; i < step; i++) {
            if (is_lone)
                prefetch_for_sub(o->packed, i);
            else if (i % TURN_SUBS == 0)
                fetch_in_turn(o);
            __asm__("" : "+r"(o->packed)); /* loading a word again is cheaper than keeping it */
            add_sub(o, headers, first * step + i, is_short, dots);
        }
    }
}

INLINE void read_headers(const struct operands *o, struct header *headers) {
    EACH_GROUP(o) {
        read_header(o->packed + g * o->group_stride, &headers[g]);
    }
}

/* A wide matrix's activations outgrow the second cache. So a panel's tile fetches the next one's, a
 * little with each sub-block, since a burst would stall it. */
INLINE void panel_subs(const struct operands *o, bool is_short, ints dots[][MAX_GROUPS]) {
    NO_UNROLL
    for (size_t sub = 0; sub < N_SUBS; sub++) {
        if (N_SUBS > 1 && o->n_tokens == TILE_TOKENS) {
            size_t ahead = o->next_tile + sub * (sizeof(input) / (N_SUBS - (N_SUBS > 1)));
            __asm__("" : "+r"(ahead)); /* one register serves all tokens */
            EACH_TOKEN(o) {
                __builtin_prefetch((const char *)o->x[t] + ahead);
            }
        }
        add_sub(o, o->panel->headers, sub, is_short, dots);
    }
}

INLINE void add_block(struct operands *o, floats totals[][MAX_GROUPS]) {
    struct header fresh[STREAM_GROUPS];
    const struct header *headers = o->is_panel ? o->panel->headers : fresh;
    ints dots[MAX_TOKENS][MAX_GROUPS];
    EACH_TOKEN(o) {
        EACH_GROUP(o) {
            dots[t][g] = ints_splat(0);
        }
    }
    if (o->is_panel) {
        if (has_short_runs(o))
            panel_subs(o, true, dots);
        else
            panel_subs(o, false, dots);
        o->panel++;
    } else {
        if (!skips_headers(o)) {
            read_headers(o, fresh);
            PARK(o, o->n_groups > 1 ? 4 : 3, fresh);
        }
        if (o->n_tokens > LONE_TOKENS && has_short_runs(o))
            stream_subs(o, headers, true, dots);
        else
            stream_subs(o, headers, false, dots);
        if (skips_headers(o))
            read_headers(o, fresh);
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
    struct fetch fetch;
};

static const uint8_t *packed_at(const struct product *p, size_t group, size_t block) {
    return (const uint8_t *)p->weights + group * p->group_stride + block * PACKED_BYTES;
}

/* A tile that reaches past the last group does that group again. */
INLINE void run_tile(struct tile *tile, struct operands o) {
    const struct product *p = tile->product;
    const bool carries_on = p->accumulate || tile->first;
    floats totals[MAX_TOKENS][MAX_GROUPS];
    float *out[MAX_TOKENS];
    const size_t next_group = o.is_panel || tile->group + 1 < p->n_groups;
    EACH_TOKEN(&o) {
        const size_t token = tile->token + t;
        o.x[t] = (const input *)((const char *)p->inputs + token * p->input_stride) + tile->first;
        out[t] = p->out + token * p->out_stride + tile->group * GROUP_ROWS;
        EACH_GROUP(&o) {
            totals[t][g] =
                carries_on ? floats_load(out[t] + g * next_group * GROUP_ROWS) : floats_splat(0);
        }
    }
    o.packed = packed_at(p, tile->group, tile->first);
    o.group_stride = next_group * p->group_stride;
    o.fetch = tile->fetch;
    o.panel = tile->panel;
    o.next_tile = TILE_TOKENS * p->input_stride;
    for (size_t n_blocks = tile->end - tile->first; n_blocks > 0; n_blocks--)
        add_block(&o, totals);
    tile->fetch = o.fetch;
    EACH_TOKEN(&o) {
        EACH_GROUP(&o) {
            floats_store(out[t] + g * next_group * GROUP_ROWS, totals[t][g]);
        }
    }
}

/* Each count is a function of its own, since one large function takes far longer to compile. Those
 * that a tier never calls are not compiled at all. */
#define DEFINE_TILES(n)                                                                     \
    static __attribute__((noinline)) void stream_##n(struct tile *tile) {                   \
        run_tile(tile, (struct operands){.n_groups = (n) > LONE_TOKENS ? STREAM_GROUPS : 1, \
                                         .n_tokens = AT_MOST(n, STREAM_TILE_TOKENS)});      \
    }                                                                                       \
    static __attribute__((noinline)) void tile_##n(struct tile *tile) {                     \
        run_tile(tile, (struct operands){.is_panel = true,                                  \
                                         .n_groups = TILE_GROUPS,                           \
                                         .n_tokens = AT_MOST(n, TILE_TOKENS)});             \
    }
#define AT_MOST(n, most) ((n) < (most) ? (n) : (most))
#define FOR_EACH_COUNT(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9)
FOR_EACH_COUNT(DEFINE_TILES)

/* Runs a tile of `n_tokens`, and moves it on to the tokens after them. */
INLINE void run_tokens(struct tile *tile, bool is_panel, size_t n_tokens) {
#define RUN_IF_EQUAL(n)                                                               \
    if ((n) <= (is_panel ? (int)TILE_TOKENS : STREAM_TILE_TOKENS) && n_tokens == (n)) \
        (is_panel ? tile_##n : stream_##n)(tile);
    FOR_EACH_COUNT(RUN_IF_EQUAL)
    tile->token += n_tokens;
}

/* The first tile reads the slice from memory, and any others from cache. */
static void stream_slice(const struct product *p, size_t group, size_t first, size_t end) {
    const size_t n_tiles = divide_up(p->n_tokens, STREAM_TILE_TOKENS);
    /* Fetching goes as if memory were read in order. The first tile gets this far ahead of that,
     * of which a window covers some. */
    const size_t lead =
        (STREAM_GROUPS - 1) * p->group_stride + (n_tiles > 1 ? (end - first) * PACKED_BYTES : 0);
    const size_t uncovered = lead - min_size(lead, FETCH_PARTS * PREFETCH_BYTES / 2);
    const uintptr_t in_order = (uintptr_t)packed_at(p, group, STREAM_GROUPS * first);
    const struct fetch next = {
        .at = (in_order + uncovered) / FETCH_PARTS + PREFETCH_BYTES,
        .period = n_tiles,
        .wait = 1,
    };
    struct tile tile = {.product = p, .group = group, .first = first, .end = end, .fetch = next};
    for (size_t left = n_tiles; left > 0; left--)
        run_tokens(&tile, false, divide_up(p->n_tokens - tile.token, left));
}

/* Multiplies by the packed weights, as they come from memory. */
static void multiply_few(const struct product *p, size_t first_group) {
    const size_t n_blocks = p->n_cols / BLOCK_SIZE;
    if (p->n_tokens <= LONE_TOKENS) {
        for (size_t group = first_group; group < p->n_groups; group++)
            run_tokens(&(struct tile){.product = p, .group = group, .end = n_blocks}, false,
                       p->n_tokens);
        return;
    }
    const size_t slice_blocks = divide_up(n_blocks, divide_up(n_blocks, SLICE_BLOCKS));
    for (size_t group = first_group; group < p->n_groups; group += STREAM_GROUPS)
        for (size_t first = 0; first < n_blocks; first += slice_blocks)
            stream_slice(p, group, first, min_size(first + slice_blocks, n_blocks));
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
    for (size_t line = 0; tile.token < p->n_tokens;) {
        for (size_t i = 0; i < lines_per_tile && line < n_lines; i++, line++) {
            UNROLL
            for (int g = 0; g < TILE_GROUPS; g++)
                __builtin_prefetch(next + g * p->group_stride + line * LINE_BYTES, 0, 2);
        }
        run_tokens(&tile, true, min_size(p->n_tokens - tile.token, TILE_TOKENS));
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
            run_panel((struct tile){.product = p, .group = group, .first = first, .end = end},
                      next);
        }
    }
}

/* The less a format costs to unpack, the later a panel pays. */
enum { IS_BYTES = BLOCK_BYTES / BLOCK_SIZE, STREAMED_FACTOR = IS_BYTES ? 3 : 1 + SKIPS_HEADERS };
const size_t MOST_STREAMED_BY(MULTIPLY) = (size_t)MOST_STREAMED * STREAMED_FACTOR;

void MULTIPLY(const struct product *product) {
    const bool is_few = product->n_tokens <= MOST_STREAMED_BY(MULTIPLY);
    size_t n_in_panels = is_few ? 0 : product->n_groups / TILE_GROUPS * TILE_GROUPS;
    if (n_in_panels && (product->n_groups - n_in_panels) % STREAM_GROUPS)
        n_in_panels -= TILE_GROUPS; /* so that the rest fill their tiles */
    if (n_in_panels)
        multiply_many(product, n_in_panels);
    multiply_few(product, n_in_panels);
}
