/* Attention to cached rows, and the indexers' ranks. */
#include "kernels/row_cache.h"

#include <stdio.h>
#include <stdlib.h>

#include "kernels/numbers.h"
#include "tests/kernels/check.h"
#include "tests/random.h"

enum trait {
    PLAIN,
    OUTLIERS,     /* two channels are a hundred times the rest, one of them with a steady sign */
    TINY_SINK,    /* row 3 draws nearly all the weight, and its value is tiny */
    HUGE_SINK,    /* the same, with a huge value */
    LARGE_ROTARY, /* the rotary keys are large, and their queries small */
    ONE_CHANNEL,  /* all rows and queries are alike, with one value that is not 0 */
    ALL_CHANNELS, /* all their values are equal */
};

struct setting {
    const char *name;
    size_t n_heads, n_rows;
    size_t sizes[ROW_PART_COUNT]; /* with no size for the values, they are the keys */
    float spread;                 /* about the deviation of the scaled scores */
    enum trait trait;
    enum format_id format;
};

struct problem {
    struct setting setting;
    struct row_attention attention;
    float *queries[2], *rows[ROW_PART_COUNT], *partials[2], *out;
    char *caches[ROW_PART_COUNT];
    struct row_scratch *scratch;
};

static enum row_part value_part(const struct setting *s) {
    return s->sizes[ROW_VALUES] ? ROW_VALUES : ROW_KEYS;
}

static size_t value_size(const struct setting *s) {
    return s->sizes[value_part(s)];
}

/* Close to a normal distribution. */
static float *random_vectors(uint64_t *seed, size_t n) {
    float *x = allocate((n + 1) * sizeof *x);
    for (size_t i = 0; i < n; i++)
        x[i] = random_float(seed) + random_float(seed) + random_float(seed);
    return x;
}

static void scale_floats(float *x, size_t n, float factor) {
    for (size_t i = 0; i < n; i++)
        x[i] *= factor;
}

static void add_trait(struct problem *p) {
    const struct setting *s = &p->setting;
    const size_t size = s->sizes[ROW_KEYS], n_rotary = s->sizes[ROW_ROTARY];
    if (s->trait == OUTLIERS) {
        for (size_t row = 0; row < s->n_rows; row++) {
            p->rows[ROW_KEYS][row * size + 5] += 100;
            p->rows[ROW_KEYS][row * size + size - 1] *= 100;
        }
    } else if (s->trait == TINY_SINK || s->trait == HUGE_SINK) {
        scale_floats(p->rows[ROW_KEYS] + 3 * size, size, s->trait == TINY_SINK ? 1e-3F : 10);
        for (size_t head = 0; head < s->n_heads; head++)
            p->queries[ROW_ROTARY][head * n_rotary] = 4;
        p->rows[ROW_ROTARY][3 * n_rotary] = 3 / p->attention.plain.scale;
    } else if (s->trait == LARGE_ROTARY) {
        scale_floats(p->rows[ROW_ROTARY], s->n_rows * n_rotary, 1000);
        scale_floats(p->queries[ROW_ROTARY], s->n_heads * n_rotary, 1e-3F);
    } else if (s->trait != PLAIN) {
        for (size_t i = 0; i < s->n_rows * size; i++)
            p->rows[ROW_KEYS][i] = s->trait == ALL_CHANNELS || i % size == 0 ? -1.1F : 0;
        memcpy(p->queries[ROW_KEYS], p->rows[ROW_KEYS], s->n_heads * size * sizeof(float));
    }
}

static struct page_side side_of(const struct setting *s, enum row_part part) {
    return (struct page_side){.format = format_get(s->format), .size = s->sizes[part]};
}

static size_t bytes_of(const struct setting *s, enum row_part part) {
    return row_bytes_of(format_get(s->format), s->sizes[part]);
}

static struct problem problem_new(struct setting s) {
    uint64_t seed = s.n_heads + s.n_rows;
    struct problem p = {
        .setting = s,
        .attention = {.plain = {.page = {.keys = side_of(&s, ROW_KEYS),
                                         .values = side_of(&s, value_part(&s))},
                                .n_heads = s.n_heads,
                                .scale = s.spread / sqrtf((float)s.sizes[ROW_KEYS])},
                      .rotary = side_of(&s, ROW_ROTARY)},
        .out = allocate(max_size(s.n_heads * value_size(&s), s.n_rows) * sizeof(float)),
        .scratch = allocate(sizeof *p.scratch)};
    for (size_t i = 0; i < 2; i++) {
        p.queries[i] = random_vectors(&seed, s.n_heads * s.sizes[i]);
        p.partials[i] =
            allocate(s.n_heads * attention_partial_floats(&p.attention.plain) * sizeof(float));
    }
    for (enum row_part part = 0; part < ROW_PART_COUNT; part++) {
        p.rows[part] = random_vectors(&seed, s.n_rows * s.sizes[part]);
        p.caches[part] = allocate(s.n_rows * bytes_of(&s, part) + 1);
    }
    add_trait(&p);
    return p;
}

static void problem_free(struct problem *p) {
    for (size_t i = 0; i < 2; i++) {
        free(p->queries[i]);
        free(p->partials[i]);
    }
    for (enum row_part part = 0; part < ROW_PART_COUNT; part++) {
        free(p->rows[part]);
        free(p->caches[part]);
    }
    free(p->out);
    free(p->scratch);
}

static void store(const struct kernels *tier, struct problem *p) {
    p->attention.plain.page.kernels = tier;
    for (enum row_part part = 0; part < ROW_PART_COUNT; part++) {
        const struct page_side side = side_of(&p->setting, part);
        for (size_t row = 0; side.size && row < p->setting.n_rows; row++)
            row_store(tier, &side, p->rows[part] + row * side.size,
                      p->caches[part] + row * bytes_of(&p->setting, part));
    }
}

static void list_rows(const struct problem *p, size_t first, size_t most, struct row_list *list) {
    const struct setting *s = &p->setting;
    list->n_rows = min_size(most, s->n_rows - first);
    list->n_ahead = min_size(ROW_CHUNK, s->n_rows - first - list->n_rows);
    for (enum row_part part = 0; part < ROW_PART_COUNT; part++) {
        const enum row_part source = part == ROW_VALUES ? value_part(s) : part;
        const size_t bytes = bytes_of(s, source);
        for (size_t i = 0; i < list->n_rows + list->n_ahead; i++)
            list->parts[part][i] = p->caches[source] + (first + i) * bytes;
    }
}

static void attend_from(struct problem *p, size_t first_head) {
    struct row_attention some = p->attention;
    const struct attention *a = &some.plain;
    const size_t stride = attention_partial_floats(a), *sizes = p->setting.sizes;
    some.plain.n_heads -= first_head;
    row_take_queries(&some, p->queries[ROW_KEYS] + first_head * sizes[ROW_KEYS],
                     p->queries[ROW_ROTARY] + first_head * sizes[ROW_ROTARY], p->scratch);
    for (size_t first = 0; first < p->setting.n_rows; first += ROW_SPAN) {
        struct row_list list;
        list_rows(p, first, ROW_SPAN, &list);
        row_attend(&some, &list, p->scratch, p->partials[first > 0]);
        for (size_t head = 0; first > 0 && head < a->n_heads; head++)
            attention_merge(a, p->partials[0] + head * stride, p->partials[1] + head * stride);
    }
    for (size_t head = 0; head < a->n_heads; head++)
        attention_finish(a, p->partials[0] + head * stride, -INFINITY,
                         p->out + (first_head + head) * a->page.values.size);
}

static void attend(void *problem) {
    attend_from(problem, 0);
}

/* The heads' weights are the first row's values. */
static void rank(void *problem) {
    struct problem *p = problem;
    struct row_attention scoring = p->attention;
    scoring.plain.page.values.size = 0;
    row_take_queries(&scoring, p->queries[ROW_KEYS], NULL, p->scratch);
    for (size_t first = 0; first < p->setting.n_rows; first += ROW_CHUNK) {
        struct row_list list;
        list_rows(p, first, ROW_CHUNK, &list);
        row_rank(&scoring, &list, p->rows[ROW_KEYS], p->scratch, p->out + first);
    }
}

static double read_float(const float *x, bool as_half) {
    return as_half ? half_to_float(half_from_float(*x)) : *x;
}

static double exact_score(const struct problem *p, size_t head, size_t row, bool as_halves) {
    double score = 0;
    for (enum row_part part = ROW_KEYS; part <= ROW_ROTARY; part++)
        for (size_t i = 0, size = p->setting.sizes[part]; i < size; i++)
            score += p->queries[part][head * size + i] *
                     read_float(p->rows[part] + row * size + i, as_halves);
    return score;
}

/* In double precision, from the rows as they were given or as F16 would hold them. */
static void attend_exactly(const struct problem *p, size_t head, bool as_halves, double *out) {
    const struct setting *s = &p->setting;
    const size_t size = value_size(s);
    double total = 0;
    memset(out, 0, size * sizeof *out);
    for (size_t row = 0; row < s->n_rows; row++) {
        const double weight = exp(exact_score(p, head, row, as_halves) * p->attention.plain.scale);
        total += weight;
        for (size_t i = 0; i < size; i++)
            out[i] += weight * read_float(p->rows[value_part(s)] + row * size + i, as_halves);
    }
    for (size_t i = 0; i < size; i++)
        out[i] /= total;
}

/* A cache of the type F16 is held to the error of real halves. */
static int check_error(const struct kernels *tier, const struct problem *p) {
    const struct setting *s = &p->setting;
    double ours = 0, halves = 0, whole = 0;
    for (size_t head = 0; head < s->n_heads; head++) {
        double exact[ROW_MAX_SIZE], rounded[ROW_MAX_SIZE];
        attend_exactly(p, head, false, exact);
        attend_exactly(p, head, true, rounded);
        for (size_t i = 0; i < value_size(s); i++) {
            ours += pow(p->out[head * value_size(s) + i] - exact[i], 2);
            halves += pow(rounded[i] - exact[i], 2);
            whole += pow(exact[i], 2);
        }
    }
    const double error = sqrt(ours / whole);
    const double bound = s->format == FORMAT_F16
                             ? (s->trait == OUTLIERS ? 3 : 1.2) * sqrt(halves / whole)
                         : s->format == FORMAT_F32  ? 2e-6
                         : s->format == FORMAT_Q8_0 ? 0.01
                                                    : 0.16;
    return expect(error <= bound, tier, "row attention, %s: an error of %.2g, above %.2g", s->name,
                  error, bound);
}

static float *copy_of(const float *x, size_t n) {
    return memcpy(allocate(n * sizeof *x), x, n * sizeof *x);
}

static int check_attention(const struct kernels *tier, const struct kernels *scalar,
                           struct setting s) {
    struct problem p = problem_new(s);
    const size_t n = s.n_heads * value_size(&s);
    store(scalar, &p);
    attend(&p);
    int n_failures = strcmp(tier->name, scalar->name) == 0 ? check_error(scalar, &p) : 0;
    float *reference = copy_of(p.out, n);
    store(tier, &p);
    for (size_t first_head = 0; first_head < min_size(s.n_heads, 6); first_head += 5) {
        memset(p.scratch, 0xFF, sizeof *p.scratch);
        attend_from(&p, first_head);
        n_failures += expect(same_floats(p.out, reference, n), tier,
                             "row attention, %s, from head %zu", s.name, first_head);
    }
    free(reference);
    problem_free(&p);
    return n_failures;
}

static int check_oddity(const struct kernels *tier, enum row_part part, float oddity) {
    struct problem p =
        problem_new((struct setting){"", 3, 141, {32, 16, 32}, 9, PLAIN, FORMAT_F16});
    p.rows[part][7 * p.setting.sizes[part] + 2] = oddity;
    store(tier, &p);
    attend(&p);
    bool holds = true;
    for (size_t head = 0; head < p.setting.n_heads; head++)
        holds &= !isfinite(p.out[head * value_size(&p.setting) + 2]);
    problem_free(&p);
    return expect(holds, tier, "row attention hides %g in part %d of a row", oddity, part);
}

static int check_ranks(const struct kernels *tier, const struct kernels *scalar, size_t n_heads,
                       enum format_id format) {
    struct problem p = problem_new((struct setting){"", n_heads, 135, {128}, 1, PLAIN, format});
    store(scalar, &p);
    rank(&p);
    float *reference = copy_of(p.out, p.setting.n_rows);
    store(tier, &p);
    rank(&p);
    bool holds = same_floats(p.out, reference, p.setting.n_rows);
    for (size_t row = 0; row < p.setting.n_rows; row++) {
        double exact = 0;
        for (size_t head = 0; head < n_heads; head++)
            exact += p.rows[ROW_KEYS][head] * fmax(exact_score(&p, head, row, false), 0);
        /* A score is about 11, which halves would move by 0.002. */
        holds &= fabs(p.out[row] - exact) < 0.005 * sqrt((double)n_heads);
    }
    free(reference);
    problem_free(&p);
    return expect(holds, tier, "the ranks of %zu heads", n_heads);
}

int check_row_cache(const struct kernels *tier, const struct kernels *scalar) {
    static const struct setting settings[] = {
        {"flat", 6, 600, {512, 64}, 0.01F, PLAIN, FORMAT_F16},
        {"middling", 6, 257, {512, 64}, 2, PLAIN, FORMAT_F16},
        {"peaked", 6, 257, {512, 64}, 10, PLAIN, FORMAT_F16},
        {"flat with outliers", 16, 200, {512, 64}, 0.01F, OUTLIERS, FORMAT_F16},
        {"peaked with outliers", 16, 200, {512, 64}, 1, OUTLIERS, FORMAT_F16},
        {"a tiny sink", 6, 200, {512, 64}, 1, TINY_SINK, FORMAT_F16},
        {"a huge sink", 16, 200, {512, 64}, 1, HUGE_SINK, FORMAT_F16},
        {"large rotary keys", 6, 200, {512, 64}, 2, LARGE_ROTARY, FORMAT_F16},
        {"one channel", 2, 128, {512}, 1, ONE_CHANNEL, FORMAT_F16},
        {"equal channels", 2, 128, {512}, 1, ALL_CHANNELS, FORMAT_F16},
        {"separate values", 12, 131, {256, 0, 256}, 2, PLAIN, FORMAT_F16},
        {"all the heads", 128, 139, {48, 16, 80}, 2, PLAIN, FORMAT_F16},
        {"seven groups", 101, 21, {16, 0, 112}, 2, PLAIN, FORMAT_F16},
        {"one row", 1, 1, {32}, 2, PLAIN, FORMAT_F16},
        {"F32", 19, 530, {48, 16, 32}, 1, PLAIN, FORMAT_F32},
        {"Q8_0", 7, 150, {128, 32}, 1, PLAIN, FORMAT_Q8_0},
        {"Q4_0", 7, 150, {128, 0, 64}, 1, PLAIN, FORMAT_Q4_0},
    };
    int n_failures = 0;
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        n_failures += check_attention(tier, scalar, settings[i]);
    for (enum row_part part = 0; part < ROW_PART_COUNT; part++)
        n_failures += check_oddity(tier, part, NAN) + check_oddity(tier, part, -INFINITY);
    return n_failures + check_ranks(tier, scalar, 4, FORMAT_F16) +
           check_ranks(tier, scalar, 40, FORMAT_F16) + check_ranks(tier, scalar, 20, FORMAT_F32);
}

void time_row_cache(const struct kernels *tier, const char *filter) {
    static const struct setting settings[] = {
        {"latent", 128, 4352, {512, 64}, 2, PLAIN, FORMAT_F16},
        {"latent", 128, 256, {512, 64}, 2, PLAIN, FORMAT_F16},
        {"latent", 64, 2048, {512, 64}, 2, PLAIN, FORMAT_F16},
        {"latent", 32, 4352, {512, 64}, 2, PLAIN, FORMAT_F16},
        {"latent", 16, 4352, {512, 64}, 2, PLAIN, FORMAT_F16},
        {"latent", 128, 4352, {512, 64}, 2, PLAIN, FORMAT_Q8_0},
        {"latent", 128, 4352, {512, 64}, 2, PLAIN, FORMAT_Q4_0},
        {"latent", 128, 4352, {512, 64}, 2, PLAIN, FORMAT_F32},
        {"sparse", 12, 2048, {256, 0, 256}, 2, PLAIN, FORMAT_F16},
        {"indexer", 4, 8192, {128}, 2, PLAIN, FORMAT_F16},
        {"indexer", 32, 8192, {128}, 2, PLAIN, FORMAT_F16},
        {"indexer", 64, 8192, {128}, 2, PLAIN, FORMAT_F16},
    };
    for (const struct setting *s = settings; s < settings + COUNT_OF(settings); s++) {
        char name[64];
        snprintf(name, sizeof name, "%-7s %-8s %-4s %3zu heads, %4zu rows", tier->name, s->name,
                 format_get(s->format)->name, s->n_heads, s->n_rows);
        if (!strstr(name, filter))
            continue;
        const bool ranks = strcmp(s->name, "indexer") == 0;
        const size_t size = s->sizes[ROW_KEYS] + s->sizes[ROW_ROTARY] + (ranks ? 0 : value_size(s));
        struct problem p = problem_new(*s);
        store(tier, &p);
        printf("%s: %.1f G multiplies a second\n", name,
               (double)(s->n_heads * s->n_rows * size) / best_seconds(ranks ? rank : attend, &p) /
                   1e9);
        problem_free(&p);
    }
}
