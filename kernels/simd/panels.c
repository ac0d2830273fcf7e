#include "kernels/simd/panels.h"

#include "kernels/numbers.h"

enum {
    NARROW_QUADS = 2, /* centred, 2 * 2 * 63 * 127 fits in int16 */
    AHEAD_BYTES = 8192,
};

/* The columns from `first_col` on that are in `panels`, of the groups from `group` on, times the
 * tokens from `token` on. */
struct tile {
    const struct product *product;
    const struct panel *panels;
    size_t group, token, first_col, n_cols;
};

/* The weights and activations of a tile. The compiler knows its counts and sizes. */
struct operands {
    int n_groups, n_tokens, input_size;
    int sub_size; /* the format's float_sub_size */
    const struct panel *panels;
    size_t first_quad, first_scale; /* of the block, in the panels */
    const int8_t *x[TILE_TOKENS];   /* a block of each token, which starts with its quants */
    size_t next_tile;               /* how many bytes further on its activations lie, or 0 */
};

/* A run starts from its centre, which is -WEIGHT_OFFSET times its activations, and so ends as the
 * sum over the weights themselves. Centres that come from the sums in a block of 256 are
 * listed by sub-block, and others by quad. */
typedef int32_t block_centres[MAX_BLOCK_SIZE / 4];

INLINE const struct input_256 *input_256_of(const struct operands *o, int token) {
    return (const struct input_256 *)o->x[token];
}

INLINE size_t count_scales(uint32_t n_cols, uint32_t float_sub_size) {
    return float_sub_size ? n_cols / float_sub_size : INTEGER_BLOCK_SCALES;
}

/* Fetches the next tile's blocks of 256 in eight turns, since a burst would stall this tile. */
INLINE void fetch_next_tile(const struct operands *o, size_t turn) {
    if (o->n_tokens < TILE_TOKENS || o->input_size != 256)
        return;
    size_t ahead = o->next_tile + turn * (sizeof(struct input_256) / 7);
    __asm__("" : "+r"(ahead)); /* one register serves all tokens */
    EACH_TOKEN(o) {
        __builtin_prefetch(o->x[t] + ahead);
    }
}

/* Sums `n_quads` from quad `first` of the block on. */
INLINE void sum_runs(const struct operands *o, size_t first, int n_quads, block_centres *centres,
                     size_t centre, ints runs[][TILE_GROUPS]) {
    ints weights[TILE_GROUPS];
    UNROLL
    for (int quad = 0; quad < n_quads; quad++) {
        EACH_GROUP(o) {
            weights[g] = (o->panels[g].quads + o->first_quad + first)[quad];
        }
        EACH_TOKEN(o) {
            const ints four = ints_splat_from(o->x[t] + first * 4 + quad * 4);
            EACH_GROUP(o) {
                const ints start = quad            ? runs[t][g]
                                   : WEIGHT_OFFSET ? ints_splat_from(centres[t] + centre)
                                                   : ints_splat(0);
                const ints run = run_add(start, weights[g], four);
                runs[t][g] = RUNS_ARE_WIDE ? ints_pin(run) : run; /* a narrow one pins itself */
            }
        }
    }
}

/* Where registers are short, the compiler would rather spill the runs than `value`. */
#define PARK(o, n_sums, value)                                            \
    do {                                                                  \
        if ((n_sums) * ((o)->n_groups * (o)->n_tokens + 1) > N_REGISTERS) \
            __asm__("" : "+m"(value));                                    \
    } while (0)

INLINE bool has_sums(const struct operands *o) {
    return RUNS_ARE_WIDE && o->input_size == 256;
}

INLINE void find_centres(const struct operands *o, int token, int32_t *restrict centres) {
    if (has_sums(o)) {
        for (int sub = 0; sub < 8; sub++)
            centres[sub] = -WEIGHT_OFFSET * input_256_of(o, token)->sums[sub];
    } else {
        UNROLL
        for (int i = 0; i < o->input_size; i += 32)
            run_centres(o->x[token] + i, WEIGHT_OFFSET, centres + i / 4);
    }
}

INLINE void add_float_sub(const struct operands *o, size_t sub, block_centres *centres,
                          floats values[][TILE_GROUPS]) {
    const int n_quads = o->sub_size / 4, run_quads = RUNS_ARE_WIDE ? n_quads : NARROW_QUADS;
    ints runs[TILE_TOKENS][TILE_GROUPS], dots[TILE_TOKENS][TILE_GROUPS];
    UNROLL
    for (int first = 0; first < n_quads; first += run_quads) {
        const size_t quad = sub * n_quads + first;
        sum_runs(o, quad, run_quads, centres, has_sums(o) ? sub : quad, runs);
        EACH_GROUP(o) {
            EACH_TOKEN(o) {
                dots[t][g] = RUNS_ARE_WIDE ? runs[t][g]
                                           : run_finish(first ? dots[t][g] : ints_splat(0),
                                                        runs[t][g], scale_one());
            }
        }
    }
    EACH_GROUP(o) {
        const floats scale = o->panels[g].scales[o->first_scale + sub];
        EACH_TOKEN(o) {
            values[t][g] = floats_fma(scale, ints_to_floats(dots[t][g]), values[t][g]);
            PARK(o, RUNS_ARE_WIDE ? 2 : 3, values[t][g]);
        }
    }
}

INLINE void sum_float_subs(const struct operands *o, floats values[][TILE_GROUPS]) {
    _Alignas(LINE_BYTES) block_centres centres[TILE_TOKENS];
    EACH_TOKEN(o) {
        if (WEIGHT_OFFSET != 0)
            find_centres(o, t, centres[t]);
        EACH_GROUP(o) {
            values[t][g] = floats_splat(0);
        }
    }
    __asm__("" : "+m"(centres));
    NO_UNROLL
    for (int sub = 0; sub < o->input_size / o->sub_size; sub++) {
        fetch_next_tile(o, sub);
        add_float_sub(o, sub, centres, values);
    }
}

/* A block's own centres are for an offset of 32. A narrow run's are two int16, which may wrap. */
INLINE void double_centres(const struct input_256 *x, int32_t *centres) {
    const ints halves = ints_load(RUNS_ARE_WIDE ? (const void *)x->centres : x->half_centres);
    const ints twice = ints_add(halves, halves);
    floats_store((float *)centres,
                 floats_from_bits(RUNS_ARE_WIDE ? twice : ints_and(twice, ints_splat(~0x10000))));
}

/* `is_short` says that each run fits in int16. */
INLINE void scale_runs(const struct operands *o, size_t sub, bool is_short,
                       ints runs[][TILE_GROUPS], ints dots[][TILE_GROUPS]) {
    EACH_GROUP(o) {
        const ints scale = floats_bits(o->panels[g].scales[o->first_scale + sub]);
        EACH_TOKEN(o) {
            dots[t][g] = is_short ? pairs_dot_add(dots[t][g], runs[t][g], scale)
                                  : ints_pin(run_finish(dots[t][g], runs[t][g], scale));
            PARK(o, 2, dots[t][g]);
        }
    }
}

/* Where the activations are large, a narrow run holds only half of 16 weights. */
INLINE void add_narrow_halves(const struct operands *o, size_t sub, ints dots[][TILE_GROUPS]) {
    _Alignas(LINE_BYTES) block_centres centres[TILE_TOKENS];
    ints runs[TILE_TOKENS][TILE_GROUPS];
    EACH_TOKEN(o) {
        run_centres(o->x[t] + sub / 2 * 32, WEIGHT_OFFSET, centres[t]);
    }
    UNROLL
    for (int first = 0; first < 4; first += NARROW_QUADS) {
        sum_runs(o, sub * 4 + first, NARROW_QUADS, centres, sub % 2 * 4 + first, runs);
        scale_runs(o, sub, false, runs, dots);
    }
}

/* Unless a token's 16 activations are large, as few are, their products fit in int16 and so cost
 * less. */
INLINE void add_integer_sub(const struct operands *o, size_t sub, unsigned large_sixteens,
                            block_centres *centres, ints dots[][TILE_GROUPS]) {
    const bool is_large = __builtin_expect(large_sixteens >> sub & 1, 0);
    if (is_large && !RUNS_ARE_WIDE) {
        add_narrow_halves(o, sub, dots);
        return;
    }
    ints runs[TILE_TOKENS][TILE_GROUPS];
    sum_runs(o, sub * 4, 4, centres, sub, runs);
    if (is_large)
        scale_runs(o, sub, false, runs, dots);
    else
        scale_runs(o, sub, SHORT_RUNS_PAY, runs, dots);
}

INLINE void sum_integer_subs(const struct operands *o, floats values[][TILE_GROUPS]) {
    _Alignas(LINE_BYTES) block_centres centres[TILE_TOKENS];
    ints dots[TILE_TOKENS][TILE_GROUPS];
    unsigned large_sixteens = 0;
    EACH_TOKEN(o) {
        if (SHORT_RUNS_PAY || !RUNS_ARE_WIDE)
            large_sixteens |= input_256_of(o, t)->large_sixteens;
        if (WEIGHT_OFFSET != 0)
            double_centres(input_256_of(o, t), centres[t]);
        EACH_GROUP(o) {
            dots[t][g] = ints_splat(0);
        }
    }
    __asm__("" : "+m"(centres));
    NO_UNROLL
    for (size_t sub = 0; sub < 16; sub++) {
        if (sub < 8)
            fetch_next_tile(o, sub);
        add_integer_sub(o, sub, large_sixteens, centres, dots);
    }
    EACH_GROUP(o) {
        const floats d = o->panels[g].scales[o->first_scale + INTEGER_BLOCK_SCALES - 1];
        EACH_TOKEN(o) {
            values[t][g] = floats_multiply(d, ints_to_floats(dots[t][g]));
        }
    }
}

/* Adds the product with one block of each token's activations to `out`, and moves on. */
INLINE void add_block(struct operands *o, float *out, size_t out_stride) {
    const bool is_256 = o->input_size == 256;
    floats values[TILE_TOKENS][TILE_GROUPS];
    if (o->sub_size)
        sum_float_subs(o, values);
    else
        sum_integer_subs(o, values);
    EACH_TOKEN(o) {
        __asm__ volatile("" : "+r"(out)); /* or every output's address is kept, and spilled */
        const floats d =
            floats_splat(is_256 ? input_256_of(o, t)->d : ((const struct input_32 *)o->x[t])->d);
        EACH_GROUP(o) {
            float *total = out + g * GROUP_ROWS;
            floats_store(total, floats_fma(values[t][g], d, floats_load(total)));
        }
        out += out_stride;
        o->x[t] += is_256 ? sizeof(struct input_256) : sizeof(struct input_32);
    }
    o->first_quad += o->input_size / 4;
    o->first_scale += count_scales(o->input_size, o->sub_size);
}

INLINE void run_tile(const struct tile *tile, struct operands o) {
    const struct product *p = tile->product;
    const size_t n_cols = tile->n_cols, out_stride = p->out_stride;
    float *out = p->out + tile->token * out_stride + tile->group * GROUP_ROWS;
    EACH_TOKEN(&o) {
        o.x[t] = (const int8_t *)p->inputs + (tile->token + t) * p->input_stride +
                 input_row_bytes(o.input_size == 256 ? INPUT_256 : INPUT_32, tile->first_col);
    }
    o.panels = tile->panels;
    o.next_tile = tile->token + TILE_TOKENS < p->n_tokens ? TILE_TOKENS * p->input_stride : 0;
    for (size_t column = 0; column < n_cols; column += o.input_size)
        add_block(&o, out, out_stride);
}

/* A tile has one group or TILE_GROUPS, and 1, 2 or TILE_TOKENS tokens. */
typedef void tile_function(const struct tile *tile);
struct tiles {
    tile_function *by_tokens[2][3];
};

#define DEFINE_TILE(name, groups, tokens, sub, input)             \
    static void name(const struct tile *tile) {                   \
        run_tile(tile, (struct operands){.n_groups = (groups),    \
                                         .n_tokens = (tokens),    \
                                         .sub_size = (sub),       \
                                         .input_size = (input)}); \
    }
#define DEFINE_ROW(name, groups, sub, input)     \
    DEFINE_TILE(name##_1, groups, 1, sub, input) \
    DEFINE_TILE(name##_2, groups, 2, sub, input) \
    DEFINE_TILE(name##_full, groups, TILE_TOKENS, sub, input)
#define EITHER(name, count) (TILE_GROUPS > 1 ? name##_wide_##count : name##_##count)
#define DEFINE_TILES(name, sub, input)                                    \
    DEFINE_ROW(name, 1, sub, input)                                       \
    DEFINE_ROW(name##_wide, TILE_GROUPS, sub, input)                      \
    static const struct tiles name = {{{name##_1, name##_2, name##_full}, \
                                       {EITHER(name, 1), EITHER(name, 2), EITHER(name, full)}}};

DEFINE_TILES(integers, 0, 256)
DEFINE_TILES(thirty_twos, 32, 256)
DEFINE_TILES(small_sixteens, 16, 32)

struct job {
    const struct product *product;
    const struct format *format;
    unpack_function *unpack;
    const struct tiles *tiles;
};

static const uint8_t *packed_at(const struct job *job, size_t group, size_t column) {
    const struct product *p = job->product;
    return (const uint8_t *)p->weights + group * p->group_stride +
           packed_group_bytes(job->format, column);
}

/* Unpacks a tile's columns of `n_groups`, and runs all tokens on them. Meanwhile it fetches the
 * weights that lie `ahead_bytes` further on. */
static void run_panels(const struct job *job, struct tile tile, size_t n_groups,
                       ptrdiff_t ahead_bytes) {
    const struct product *p = job->product;
    const size_t block_size = job->format->block_size;
    const size_t block_scales = count_scales(block_size, job->format->float_sub_size);
    struct panel panels[TILE_GROUPS];
    const uint8_t *first = packed_at(job, tile.group, tile.first_col);
    for (size_t g = 0; g < n_groups; g++) {
        const uint8_t *block = first + g * p->group_stride;
        for (size_t i = 0; i * block_size < tile.n_cols; i++) {
            job->unpack(block, block + ahead_bytes, panels[g].quads + i * block_size / 4,
                        panels[g].scales + i * block_scales);
            block += (size_t)job->format->block_bytes * GROUP_ROWS;
        }
    }
    tile.product = p;
    tile.panels = panels;
    while (tile.token < p->n_tokens) {
        const size_t left = p->n_tokens - tile.token;
        const size_t size = left >= TILE_TOKENS ? 2 : left >= 2;
        job->tiles->by_tokens[n_groups > 1][size](&tile);
        tile.token += size == 2 ? TILE_TOKENS : size + 1;
    }
}

/* Reads memory in order. */
static void multiply_few(const struct job *job) {
    const struct product *p = job->product;
    for (size_t group = 0; group < p->n_groups; group++)
        for (size_t first = 0; first < p->n_cols; first += PANEL_COLS) {
            const struct tile tile = {.group = group,
                                      .first_col = first,
                                      .n_cols = min_size(PANEL_COLS, p->n_cols - first)};
            run_panels(job, tile, 1, AHEAD_BYTES);
        }
}

/* Columns are the outer loop, so that their activations stay in cache from group to group. */
static void multiply_many(const struct job *job) {
    const struct product *p = job->product;
    for (size_t first = 0; first < p->n_cols; first += PANEL_COLS)
        for (size_t group = 0, n_groups; group < p->n_groups; group += n_groups) {
            const struct tile tile = {.group = group,
                                      .first_col = first,
                                      .n_cols = min_size(PANEL_COLS, p->n_cols - first)};
            n_groups = p->n_groups - group >= TILE_GROUPS ? TILE_GROUPS : 1;
            const uint8_t *next =
                group + n_groups < p->n_groups   ? packed_at(job, group + n_groups, first)
                : first + PANEL_COLS < p->n_cols ? packed_at(job, 0, first + PANEL_COLS)
                                                 : packed_at(job, p->n_groups, 0);
            run_panels(job, tile, n_groups, next - packed_at(job, group, first));
        }
}

void TIER(multiply_panels)(const struct product *product, enum format_id id,
                           unpack_function *unpack) {
    const struct format *format = format_get(id);
    const struct job job = {.product = product,
                            .format = format,
                            .unpack = unpack,
                            .tiles = input_kind_for(format) == INPUT_32 ? &small_sixteens
                                     : format->float_sub_size           ? &thirty_twos
                                                                        : &integers};
    for (size_t token = 0; !product->accumulate && token < product->n_tokens; token++)
        memset(product->out + token * product->out_stride, 0,
               product->n_groups * GROUP_ROWS * sizeof(float));
    if (product->n_tokens <= TILE_TOKENS)
        multiply_few(&job);
    else
        multiply_many(&job);
}
