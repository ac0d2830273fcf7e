/* The loops of a quantised product, shared by all formats. A quad is four consecutive weights of
 * each of a group's rows, a byte each. The including file first defines
 *
 *     MULTIPLY       the function's name
 *     BLOCK_SIZE, BLOCK_BYTES
 *     N_SUBS         a block's sub-blocks, each with a scale of its own
 *     RUN_QUADS      how many quads' products one run can hold
 *     input          the type of a block of activations
 *     struct header  a block's scales, ready for use, and read_header(block, header)
 *     read_quad(block, sub, quad)
 *     start_run(weights, activations, x, sub), for a run's first quad
 *     sub_scale(header, sub)
 *     block_value(header, dot, x), the block's product before the activations' scale
 */
enum {
    SUB_QUADS = BLOCK_SIZE / N_SUBS / 4,
    PACKED_BYTES = BLOCK_BYTES * GROUP_ROWS,
    PANEL_BLOCKS = 1024 / BLOCK_SIZE, /* about 20 kB, which stays in the first-level cache */
    PREFETCH_BYTES = 2048,
    LINE_BYTES = 64,
};

/* A block unpacked once, for many tokens. */
struct panel {
    ints quads[N_SUBS][SUB_QUADS];
    struct header header;
};

/* Where a tile's weights come from. Exactly one is set, and the compiler knows which. */
struct source {
    const uint8_t *packed;
    const struct panel *panel;
    bool is_panel;
};

INLINE void prefetch_for_sub(const uint8_t *block, int sub) {
    enum { LINES = (PACKED_BYTES + LINE_BYTES - 1) / LINE_BYTES };
    UNROLL
    for (int line = sub * LINES / N_SUBS; line < (sub + 1) * LINES / N_SUBS; line++)
        __builtin_prefetch(block + PREFETCH_BYTES + line * LINE_BYTES);
}

INLINE void add_sub(struct source w, const struct header *header, int sub, const input *const *x,
                    int n_tokens, ints *dots) {
    UNROLL
    for (int first = 0; first < SUB_QUADS; first += RUN_QUADS) {
        ints runs[TILE_TOKENS];
        UNROLL
        for (int quad = first; quad < first + RUN_QUADS; quad++) {
            const ints weights =
                w.is_panel ? w.panel->quads[sub][quad] : read_quad(w.packed, sub, quad);
            UNROLL
            for (int t = 0; t < n_tokens; t++) {
                const ints four = ints_splat_from(x[t]->quants + (sub * SUB_QUADS + quad) * 4);
                runs[t] = ints_pin(quad == first ? start_run(weights, four, x[t], sub)
                                                 : run_add(runs[t], weights, four));
            }
        }
        UNROLL
        for (int t = 0; t < n_tokens; t++)
            dots[t] = ints_pin(run_finish(dots[t], runs[t], sub_scale(header, sub)));
    }
}

INLINE void add_block(struct source w, const input *const *x, int n_tokens, floats *totals) {
    struct header fresh;
    const struct header *header = w.is_panel ? &w.panel->header : &fresh;
    ints dots[TILE_TOKENS];
    UNROLL
    for (int t = 0; t < n_tokens; t++)
        dots[t] = ints_splat(0);
    if (w.is_panel) {
        NO_UNROLL
        for (int sub = 0; sub < N_SUBS; sub++)
            add_sub(w, header, sub, x, n_tokens, dots);
    } else {
        read_header(w.packed, &fresh);
        UNROLL
        for (int sub = 0; sub < N_SUBS; sub++) {
            prefetch_for_sub(w.packed, sub);
            __asm__("" : "+r"(w.packed)); /* loading a word again is cheaper than keeping it */
            add_sub(w, header, sub, x, n_tokens, dots);
        }
    }
    UNROLL
    for (int t = 0; t < n_tokens; t++)
        totals[t] =
            floats_fma(block_value(header, dots[t], x[t]), floats_splat(x[t]->d), totals[t]);
}

/* One group's blocks [first, end) times `n_tokens` tokens from `token` on. */
struct tile {
    const struct product *product;
    size_t group, token, first, end;
};

INLINE void run_tile(struct tile tile, struct source w, int n_tokens) {
    const struct product *p = tile.product;
    float *out = p->out + tile.token * p->out_stride + tile.group * GROUP_ROWS;
    const input *x[TILE_TOKENS];
    floats totals[TILE_TOKENS];
    UNROLL
    for (int t = 0; t < n_tokens; t++) {
        const char *row = (const char *)p->inputs + (tile.token + t) * p->input_stride;
        x[t] = (const input *)row + tile.first;
        totals[t] =
            p->accumulate || tile.first ? floats_load(out + t * p->out_stride) : floats_splat(0);
    }
    for (size_t block = tile.first; block < tile.end; block++) {
        add_block(w, x, n_tokens, totals);
        if (w.is_panel)
            w.panel++;
        else
            w.packed += PACKED_BYTES;
        UNROLL
        for (int t = 0; t < n_tokens; t++)
            x[t]++;
    }
    UNROLL
    for (int t = 0; t < n_tokens; t++)
        floats_store(out + t * p->out_stride, totals[t]);
}

/* Gives each tile size its own code. */
INLINE void run_tiles(struct tile tile, struct source w) {
    for (; tile.token < tile.product->n_tokens; tile.token += TILE_TOKENS) {
        const size_t left = tile.product->n_tokens - tile.token;
        if (left >= TILE_TOKENS)
            run_tile(tile, w, TILE_TOKENS);
        else if (left == 3)
            run_tile(tile, w, 3);
        else if (left == 2)
            run_tile(tile, w, 2);
        else
            run_tile(tile, w, 1);
    }
}

static const uint8_t *packed_at(const struct product *p, size_t group, size_t block) {
    return (const uint8_t *)p->weights + group * p->group_stride + block * PACKED_BYTES;
}

/* Streams the weights straight from memory. */
static void multiply_few(const struct product *p) {
    for (size_t group = 0; group < p->n_groups; group++)
        run_tiles((struct tile){p, group, 0, 0, p->n_cols / BLOCK_SIZE},
                  (struct source){.packed = packed_at(p, group, 0)});
}

static void unpack(const uint8_t *block, const uint8_t *next, struct panel *panel) {
    for (size_t at = 0; at < PACKED_BYTES; at += LINE_BYTES)
        __builtin_prefetch(next + at, 0, 2);
    read_header(block, &panel->header);
    UNROLL
    for (int sub = 0; sub < N_SUBS; sub++) {
        UNROLL
        for (int quad = 0; quad < SUB_QUADS; quad++)
            panel->quads[sub][quad] = read_quad(block, sub, quad);
    }
}

/* Columns are the outer loop, so that their activations stay in cache from group to group. */
static void multiply_many(const struct product *p) {
    struct panel panel[PANEL_BLOCKS];
    const size_t n_blocks = p->n_cols / BLOCK_SIZE;
    for (size_t first = 0; first < n_blocks; first += PANEL_BLOCKS) {
        const size_t end = first + PANEL_BLOCKS < n_blocks ? first + PANEL_BLOCKS : n_blocks;
        for (size_t group = 0; group < p->n_groups; group++) {
            const size_t next = group + 1 < p->n_groups ? group + 1 : group;
            for (size_t block = first; block < end; block++)
                unpack(packed_at(p, group, block), packed_at(p, next, block),
                       &panel[block - first]);
            run_tiles((struct tile){p, group, 0, first, end},
                      (struct source){.panel = panel, .is_panel = true});
        }
    }
}

void MULTIPLY(const struct product *product) {
    if (product->n_tokens <= (size_t)2 * TILE_TOKENS)
        multiply_few(product);
    else
        multiply_many(product);
}
