/* Matrix products, in every format. */
#include <stdio.h>
#include <stdlib.h>

#include "engine/base/platform.h"
#include "kernels/numbers.h"
#include "tests/kernels/check.h"
#include "tests/random.h"

/* A product with its operands, both packed and plain. */
struct problem {
    const struct format *format;
    const struct kernels *tier;
    struct product product;
    size_t n_rows;
    uint8_t *rows;
    float *x;
};

/* Operands of extreme values, which would overflow a narrow sum. */
struct extreme {
    int fill;  /* each byte of the weights' quants; -1: everything is random */
    int total; /* of each sixteen activations' quants, which have one sign */
};
#define RANDOM ((struct extreme){.fill = -1})

static float extreme_activation(int total, size_t token, size_t column) {
    const int quant = column % 16 ? (total - 127 + (int)(column % 16) - 1) / 15 : 127;
    return (float)(token % 2 ? -quant : quant) / 127;
}

/* Most blocks of 256 are mild, as a model's are, and a few are spread evenly, and so are not. */
static float random_activation(uint64_t *seed, enum input_kind kind, size_t index) {
    const float x = random_float(seed);
    return kind != INPUT_256 || index / 256 % 101 == 12 ? x : x * x * x;
}

static struct problem problem_new(const struct kernels *tier, const struct format *format,
                                  size_t n_rows, size_t n_cols, size_t n_tokens,
                                  struct extreme extreme) {
    uint64_t seed = n_rows * n_cols + n_tokens;
    const enum input_kind kind = input_kind_for(format);
    const size_t n_groups = divide_up(n_rows, GROUP_ROWS), row_bytes = format_bytes(format, n_cols);
    const size_t input_stride = input_row_bytes(kind, n_cols);
    uint8_t *rows = allocate(n_rows * row_bytes),
            *packed = allocate(n_groups * GROUP_ROWS * row_bytes);
    float *x = allocate(n_tokens * n_cols * sizeof *x);
    char *inputs = allocate(n_tokens * input_stride);

    random_weights(&seed, format, n_rows * n_cols, 1, extreme.fill, rows);
    for (size_t row = 0; row < n_rows; row += GROUP_ROWS)
        packed_write_group(format, rows + row * row_bytes, min_size(n_rows - row, GROUP_ROWS),
                           n_cols, packed + row * row_bytes);
    for (size_t i = 0; i < n_tokens * n_cols; i++)
        x[i] = extreme.fill < 0 ? random_activation(&seed, kind, i)
                                : extreme_activation(extreme.total, i / n_cols, i % n_cols);
    if (kind == INPUT_FLOAT)
        memcpy(inputs, x, n_tokens * input_stride);
    else
        tier->quantise[kind](x, n_tokens * n_cols, inputs);

    const struct product product = {
        .weights = packed,
        .group_stride = packed_group_bytes(format, n_cols),
        .n_groups = n_groups,
        .n_cols = n_cols,
        .inputs = inputs,
        .input_stride = input_stride,
        .n_tokens = n_tokens,
        .out = allocate(n_tokens * n_groups * GROUP_ROWS * sizeof(float)),
        .out_stride = n_groups * GROUP_ROWS,
    };
    return (struct problem){format, tier, product, n_rows, rows, x};
}

static void problem_free(struct problem *problem) {
    free((void *)problem->product.weights);
    free((void *)problem->product.inputs);
    free(problem->product.out);
    free(problem->rows);
    free(problem->x);
}

static void solve(void *context) {
    const struct problem *problem = context;
    problem->tier->multiply[format_id(problem->format)](&problem->product);
}

/* An activation as the product sees it. */
static double input_value(const struct problem *problem, size_t token, size_t column) {
    const void *row = (const char *)problem->product.inputs + token * problem->product.input_stride;
    const struct input_32 *small = (const struct input_32 *)row + column / 32;
    const struct input_256 *large = (const struct input_256 *)row + column / 256;
    if (input_kind_for(problem->format) == INPUT_32)
        return (double)small->d * small->quants[column % 32];
    if (input_kind_for(problem->format) == INPUT_256)
        return (double)large->d * large->quants[column % 256];
    return ((const float *)row)[column];
}

static bool agrees_with_doubles(const struct problem *problem) {
    const struct product *p = &problem->product;
    float *weights = allocate(p->n_cols * sizeof *weights);
    bool agrees = true;
    for (size_t row = 0; row < problem->n_rows; row++) {
        problem->format->decode(problem->rows + row * format_bytes(problem->format, p->n_cols),
                                p->n_cols / problem->format->block_size, weights);
        for (size_t token = 0; token < p->n_tokens; token++) {
            double sum = 0, size = 0;
            for (size_t i = 0; i < p->n_cols; i++) {
                const double x = input_value(problem, token, i);
                agrees &= fabs(x - problem->x[token * p->n_cols + i]) <= 0.501 / 127;
                sum += weights[i] * x;
                size += fabs(weights[i] * x);
            }
            agrees &= fabs(p->out[token * p->out_stride + row] - sum) <= 1e-5 * size;
        }
    }
    free(weights);
    return agrees;
}

static int check_product(const struct kernels *tier, const struct kernels *scalar,
                         const struct format *format, size_t n_rows, size_t n_cols, size_t n_tokens,
                         struct extreme extreme) {
    struct problem ours = problem_new(tier, format, n_rows, n_cols, n_tokens, extreme);
    struct problem reference = problem_new(scalar, format, n_rows, n_cols, n_tokens, extreme);
    solve(&ours);
    bool holds = agrees_with_doubles(&ours);
    solve(&reference);
    for (int pass = 0; pass < 2; pass++) {
        holds &= same_floats(ours.product.out, reference.product.out,
                             n_tokens * ours.product.out_stride);
        ours.product.accumulate = reference.product.accumulate = true;
        solve(&ours);
        solve(&reference);
    }
    problem_free(&ours);
    problem_free(&reference);
    return expect(holds, tier, "%s product, %zu rows, %zu columns, %zu tokens, fill %d, total %d",
                  format->name, n_rows, n_cols, n_tokens, extreme.fill, extreme.total);
}

/* The relative error must be under that of rounding the activations to F16. One
 * activation of each token is `peak`. */
static int check_prompt(const struct kernels *tier, const struct format *format, size_t n_cols,
                        float peak) {
    const struct prompt_kernel *kernel = &tier->prompts[format_id(format)];
    struct problem problem = problem_new(tier, format, 100, n_cols, 33, RANDOM);
    struct product p = problem.product;
    float *x = (float *)p.inputs;
    void *scratch = allocate(PROMPT_SCRATCH_BYTES);
    char *pairs = allocate(p.n_tokens * input_pairs_row_bytes(n_cols));
    for (size_t token = 0; token < p.n_tokens; token++) {
        x[token * n_cols + token] = peak;
        if (kernel->round) {
            p.inputs = pairs;
            p.input_stride = input_pairs_row_bytes(n_cols);
            kernel->round(x + token * n_cols, n_cols, (void *)(pairs + token * p.input_stride));
        }
    }
    p.out = allocate(p.n_tokens * p.out_stride * sizeof(float));
    kernel->multiply(tier, format, &p, scratch);
    solve(&problem);
    double errors = 0, squares = 0;
    for (size_t i = 0; i < p.n_tokens * p.out_stride; i++) {
        errors += pow(p.out[i] - problem.product.out[i], 2);
        squares += pow(problem.product.out[i], 2);
    }
    const double error = sqrt(errors / squares);
    const double limit = kernel->round ? 2e-4 : 1e-5;
    free(p.out);
    free(pairs);
    free(scratch);
    problem_free(&problem);
    return expect(error < limit, tier, "%s prompt product, %zu columns, peak %g: error %g",
                  format->name, n_cols, peak, error);
}

int check_products(const struct kernels *tier, const struct kernels *scalar) {
    static const int fills[] = {0x00, 0x7F, 0x80, 0xFF};
    /* The largest, and those on both sides of each limit in inputs.h. */
    static const int totals[] = {16 * 127, 528, 529, 762, 763, 1023, 1024};
    int n_failures = 0;
    for (uint32_t id = 0; id < FORMAT_ID_LIMIT; id++) {
        const struct format *format = format_get(id);
        if (!format || !format_is_runnable(format))
            continue;
        const size_t block = format->block_size;
        /* Each size of a streaming tile, several tiles, and each remainder of a panel's tiles. */
        const size_t most = tier->most_streamed[id];
        const size_t token_counts[] = {1, 2,  3,    4,        5,        6,        7, 8,
                                       9, 11, most, most + 1, most + 2, most + 3, 35};
        for (size_t i = 0; i < COUNT_OF(token_counts); i++) {
            n_failures += check_product(tier, scalar, format, 1 + 9 * i, block * (1 + i % 3),
                                        token_counts[i], RANDOM);
            /* Several slices or panels of columns. Nearby large counts would add only time. */
            if (token_counts[i] <= 11 || token_counts[i] == most + 1 || token_counts[i] == 35)
                n_failures +=
                    check_product(tier, scalar, format, 40, 2048 + block, token_counts[i], RANDOM);
        }
        const bool heeds_mildness = block == 256 && !format->float_sub_size;
        for (size_t i = 0; i < COUNT_OF(fills); i++)
            for (size_t j = 0; j < (heeds_mildness ? COUNT_OF(totals) : 1); j++)
                for (size_t way = 0; way < 3; way++)
                    n_failures += check_product(
                        tier, scalar, format, 48, 512, (size_t[]){2, 3, most + 1}[way],
                        (struct extreme){.fill = fills[i], .total = totals[j]});
        if (tier->prompts[id].multiply)
            n_failures += check_prompt(tier, format, 512, 1) + check_prompt(tier, format, 549, 1) +
                          check_prompt(tier, format, 200, -1024);
    }
    return n_failures;
}

/* One token's rate, on copies of a matrix that together are far larger than any cache. */
static double streamed_bytes_per_second(const struct kernels *tier, const struct format *format,
                                        size_t n_copies) {
    struct problem problem = problem_new(tier, format, 256, 4096, 1, RANDOM), streamed = problem;
    const size_t bytes = problem.product.n_groups * problem.product.group_stride;
    char *copies = platform_map(n_copies * bytes, PAGES_HUGE);
    if (!copies)
        exit(1);
    for (size_t i = 0; i < n_copies; i++)
        memcpy(copies + i * bytes, problem.product.weights, bytes);
    streamed.product.weights = copies;
    streamed.product.n_groups *= n_copies;
    streamed.product.out = allocate(streamed.product.n_groups * GROUP_ROWS * sizeof(float));
    const double seconds = best_seconds(solve, &streamed);
    free(streamed.product.out);
    platform_unmap(copies, n_copies * bytes);
    problem_free(&problem);
    return (double)(n_copies * bytes) / seconds;
}

void time_products(const struct kernels *tier, const char *filter) {
    static const size_t token_counts[] = {1, 2, 4, 8, 16, 192};
    const bool is_scalar = strcmp(tier->name, "scalar") == 0;
    for (uint32_t id = 0; id < FORMAT_ID_LIMIT; id++) {
        const struct format *format = format_get(id);
        if (!format || !format_is_runnable(format) || !strstr(format->name, filter))
            continue;
        printf("%-7s %-8s streamed %5.1f GB/s; cached, GMAC/s by tokens:", tier->name, format->name,
               streamed_bytes_per_second(tier, format, is_scalar ? 8 : 400) / 1e9);
        for (size_t i = 0; i < COUNT_OF(token_counts); i++) {
            struct problem problem = problem_new(tier, format, 128, 2048, token_counts[i], RANDOM);
            printf("  %zu: %5.1f", token_counts[i],
                   128 * 2048 * (double)token_counts[i] / best_seconds(solve, &problem) / 1e9);
            problem_free(&problem);
        }
        putchar('\n');
    }
}
