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
    int n_groups, n_tokens, sub_size, input_size;
    const struct panel *panels;
    const int8_t *x[TILE_TOKENS]; /* a block of each token, which starts with its quants */
};

/* A run starts from its centre, which is -WEIGHT_OFFSET times its activations, and so ends as the
 * sum over the weights themselves. A block of 256 has the sums that wide runs need. */
typedef int32_t block_centres[MAX_BLOCK_SIZE / 4];

INLINE bool has_sums(const struct operands *o) {
    return RUNS_ARE_WIDE && o->input_size == 256;
}

INLINE void find_centres(const struct operands *o, const int8_t *x, int32_t *restrict centres) {
    const struct input_256 *block = (const struct input_256 *)x;
    if (!has_sums(o)) {
        UNROLL
        for (int i = 0; i < o->input_size; i += 32)
            run_centres(x + i, WEIGHT_OFFSET, centres + i / 4);
    } else if (o->sub_size == 16) {
        const ints halves = ints_load(block->centres);
        floats_store((float *)centres, floats_from_bits(ints_add(halves, halves)));
    } else {
        for (int sub = 0; sub < 8; sub++)
            centres[sub] = -WEIGHT_OFFSET * block->sums[sub];
    }
}

INLINE ints start_of_run(const struct operands *o, const int32_t *centres, size_t sub, int quad) {
    if (WEIGHT_OFFSET == 0)
        return ints_splat(0);
    return ints_splat_from(centres + (has_sums(o) ? sub : sub * (o->sub_size / 4) + quad));
}

/* `sub` counts in the block of activations, and `panel_sub` in the panels. */
INLINE void add_sub(const struct operands *o, size_t panel_sub, size_t sub, block_centres *centres,
                    floats values[][TILE_GROUPS]) {
    const int n_quads = o->sub_size / 4, run_quads = RUNS_ARE_WIDE ? n_quads : NARROW_QUADS;
    ints runs[TILE_TOKENS][TILE_GROUPS], dots[TILE_TOKENS][TILE_GROUPS], weights[TILE_GROUPS];
    UNROLL
    for (int first = 0; first < n_quads; first += run_quads) {
        UNROLL
        for (int quad = first; quad < first + run_quads; quad++) {
            EACH_GROUP(o) {
                weights[g] = o->panels[g].quads[panel_sub * n_quads + quad];
            }
            EACH_TOKEN(o) {
                const ints four = ints_splat_from(o->x[t] + (sub * n_quads + quad) * 4);
                EACH_GROUP(o) {
                    const ints run =
                        run_add(quad == first ? start_of_run(o, centres[t], sub, quad) : runs[t][g],
                                weights[g], four);
                    runs[t][g] = RUNS_ARE_WIDE ? ints_pin(run) : run; /* a narrow one pins itself */
                }
            }
        }
        EACH_GROUP(o) {
            EACH_TOKEN(o) {
                dots[t][g] = RUNS_ARE_WIDE ? runs[t][g]
                                           : run_finish(first ? dots[t][g] : ints_splat(0),
                                                        runs[t][g], scale_one());
            }
        }
    }
    EACH_GROUP(o) {
        const floats scale = o->panels[g].scales[panel_sub];
        EACH_TOKEN(o) {
            values[t][g] = floats_fma(scale, ints_to_floats(dots[t][g]), values[t][g]);
            /* Where registers are short, the compiler would rather spill the runs. */
            if ((RUNS_ARE_WIDE ? 2 : 3) * (o->n_groups * o->n_tokens + 1) > N_REGISTERS)
                __asm__("" : "+m"(values[t][g]));
        }
    }
}

/* Adds the product with one block of each token's activations to `out`. */
INLINE void add_block(struct operands *o, size_t first_sub, float *out, size_t out_stride) {
    const bool is_large = o->input_size == 256;
    const int n_subs = o->input_size / o->sub_size;
    _Alignas(LINE_BYTES) block_centres centres[TILE_TOKENS];
    floats values[TILE_TOKENS][TILE_GROUPS];
    EACH_TOKEN(o) {
        if (WEIGHT_OFFSET != 0)
            find_centres(o, o->x[t], centres[t]);
        EACH_GROUP(o) {
            values[t][g] = floats_splat(0);
        }
    }
    __asm__("" : "+m"(centres));
    NO_UNROLL
    for (int sub = 0; sub < n_subs; sub++)
        add_sub(o, first_sub + sub, sub, centres, values);
    EACH_TOKEN(o) {
        const floats d = floats_splat(is_large ? ((const struct input_256 *)o->x[t])->d
                                               : ((const struct input_32 *)o->x[t])->d);
        EACH_GROUP(o) {
            float *total = out + t * out_stride + g * GROUP_ROWS;
            floats_store(total, floats_fma(values[t][g], d, floats_load(total)));
        }
        o->x[t] += is_large ? sizeof(struct input_256) : sizeof(struct input_32);
    }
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
    for (size_t column = 0; column < n_cols; column += o.input_size)
        add_block(&o, column / o.sub_size, out, out_stride);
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

DEFINE_TILES(sixteens, 16, 256)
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
    const size_t block_subs = (uint32_t)block_size / job->format->float_sub_size;
    struct panel panels[TILE_GROUPS];
    const uint8_t *first = packed_at(job, tile.group, tile.first_col);
    for (size_t g = 0; g < n_groups; g++) {
        const uint8_t *block = first + g * p->group_stride;
        for (size_t i = 0; i * block_size < tile.n_cols; i++) {
            job->unpack(block, block + ahead_bytes, panels[g].quads + i * block_size / 4,
                        panels[g].scales + i * block_subs);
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
                                     : format->float_sub_size == 16     ? &sixteens
                                                                        : &thirty_twos};
    for (size_t token = 0; !product->accumulate && token < product->n_tokens; token++)
        memset(product->out + token * product->out_stride, 0,
               product->n_groups * GROUP_ROWS * sizeof(float));
    if (product->n_tokens <= TILE_TOKENS)
        multiply_few(&job);
    else
        multiply_many(&job);
}
