/* Kernels on one row of floats. */
#include <stdio.h>
#include <stdlib.h>

#include "kernels/elementary.h"
#include "kernels/numbers.h"
#include "kernels/top.h"
#include "tests/kernels/check.h"
#include "tests/random.h"

enum { MAX_N = 4096 };

/* Each kernel reads x and perhaps y, and writes `out`. */
struct row {
    const struct kernels *tier;
    size_t n;
    float x[MAX_N], y[MAX_N], out[MAX_N + 1];
};

static void run_norm(void *context) {
    struct row *r = context;
    r->tier->norm(r->x, r->y, r->n, 1e-5F, r->out);
}

static double exact_norm(const struct row *r, size_t i) {
    double squares = 0;
    for (size_t j = 0; j < r->n; j++)
        squares += (double)r->x[j] * r->x[j];
    return r->x[i] / sqrt(squares / (double)r->n + 1e-5) * r->y[i];
}

static void run_activation(struct row *r, enum activation_id id) {
    r->tier->gate(activation_get(id), r->x, r->y, r->n, r->out);
}

static void run_silu(void *context) {
    run_activation(context, ACTIVATION_SILU);
}

static double exact_silu(const struct row *r, size_t i) {
    return r->x[i] / (1 + exp(-(double)r->x[i])) * r->y[i];
}

static void run_gelu(void *context) {
    run_activation(context, ACTIVATION_GELU);
}

static double exact_gelu(const struct row *r, size_t i) {
    const double x = r->x[i];
    if (x < -3) /* exp magnifies the rounding of so large an argument, in a result near 0 */
        return NAN;
    return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) * r->y[i];
}

/* Both factors are the wide values, so that both meet the limit. */
static void run_clamped(void *context) {
    struct row *r = context;
    r->tier->gate(activation_get(ACTIVATION_CLAMPED), r->x, r->x, r->n, r->out);
}

static double exact_clamped(const struct row *r, size_t i) {
    const double g = fmin(r->x[i], 7);
    return g / (1 + exp(-1.702 * g)) * (fmax(g, -7) + 1);
}

static void run_sigmoid(void *context) {
    struct row *r = context;
    r->tier->sigmoid_gate(r->x, r->y, r->n, r->out);
}

static double exact_sigmoid(const struct row *r, size_t i) {
    return r->y[i] / (1 + exp(-(double)r->x[i]));
}

static void run_softmax(void *context) {
    struct row *r = context;
    const float largest = r->tier->largest(r->x, r->n);
    const float share = 1 / r->tier->sum_exp(r->x, r->n, largest, 0.5F, r->out);
    for (size_t i = 0; i < r->n; i++)
        r->out[i] *= share;
}

static double exact_softmax(const struct row *r, size_t i) {
    double total = 0;
    for (size_t j = 0; j < r->n; j++)
        total += exp(r->x[j] / 2.0);
    return exp(r->x[i] / 2.0) / total;
}

static void run_quantise_32(void *context) {
    struct row *r = context;
    r->tier->quantise[INPUT_32](r->x, r->n / 32 * 32, r->out);
}

static void run_quantise_256(void *context) {
    struct row *r = context;
    r->tier->quantise[INPUT_256](r->x, r->n / 256 * 256, r->out);
}

static void run_to_halves(void *context) {
    struct row *r = context;
    uint16_t halves[MAX_N];
    r->tier->to_halves(r->x, r->n / GROUP_ROWS * GROUP_ROWS, halves);
    r->tier->widen[FORMAT_F16](halves, r->n / GROUP_ROWS, r->out, GROUP_ROWS);
}

static void run_scale_rows(void *context) {
    struct row *r = context;
    r->tier->scale_rows((const int8_t *)r->y, r->n / GROUP_ROWS, r->x, r->out);
}

static void run_scale_columns(void *context) {
    struct row *r = context;
    r->tier->scale_columns((const int8_t *)r->y, r->n / GROUP_ROWS, r->x, r->out);
}

static void run_scale_nibble_rows(void *context) {
    struct row *r = context;
    r->tier->scale_nibble_rows((const int8_t *)r->y, r->n / 2 / GROUP_ROWS, r->x, r->out,
                               r->out + r->n / 2);
}

static void run_scale_nibble_columns(void *context) {
    struct row *r = context;
    r->tier->scale_nibble_columns((const int8_t *)r->y, r->n / 2 / GROUP_ROWS, r->x, r->out,
                                  r->out + r->n / 2);
}

static const struct {
    const char *name;
    void (*run)(void *context);
    double (*exact)(const struct row *r,
                    size_t i); /* NULL where products' or attention's tests cover it */
} row_kernels[] = {
    {"norm", run_norm, exact_norm},           {"silu", run_silu, exact_silu},
    {"gelu", run_gelu, exact_gelu},           {"clamped", run_clamped, exact_clamped},
    {"softmax", run_softmax, exact_softmax},  {"int8/32", run_quantise_32, NULL},
    {"int8/256", run_quantise_256, NULL},     {"halves", run_to_halves, NULL},
    {"q8 keys", run_scale_rows, NULL},        {"q8 vals", run_scale_columns, NULL},
    {"q4 keys", run_scale_nibble_rows, NULL}, {"q4 vals", run_scale_nibble_columns, NULL},
    {"sigmoid", run_sigmoid, exact_sigmoid},
};

static struct row *row_new(const struct kernels *tier, size_t n, float scale, float first) {
    uint64_t seed = n;
    struct row *r = allocate(sizeof *r);
    r->tier = tier;
    r->n = n;
    random_floats(&seed, r->x, n, scale);
    random_floats(&seed, r->y, n, 1);
    r->x[0] = first;
    return r;
}

static int check_row(const struct kernels *tier, const struct kernels *scalar, size_t kernel,
                     size_t n, float scale, float first) {
    struct row *ours = row_new(tier, n, scale, first),
               *reference = row_new(scalar, n, scale, first);
    row_kernels[kernel].run(ours);
    row_kernels[kernel].run(reference);
    bool holds = same_floats(ours->out, reference->out, MAX_N + 1);
    for (size_t i = 0; row_kernels[kernel].exact && first == 1 && i < n; i++) {
        const double exact = row_kernels[kernel].exact(ours, i);
        holds &= isnan(exact) || fabs(ours->out[i] - exact) <= 3e-6 * fabs(exact);
    }
    free(ours);
    free(reference);
    return expect(holds, tier, "%s of %zu values up to %g, the first %g", row_kernels[kernel].name,
                  n, scale, first);
}

/* Few distinct values, so that there are many ties. */
static int check_top(const struct kernels *tier, size_t n, size_t k) {
    uint64_t seed = n + k;
    float x[MAX_N] = {0}, values[MAX_N];
    int32_t indices[MAX_N];
    for (size_t i = 0; i < n; i++)
        x[i] = i % 97 == 3 ? NAN : (float)random_below(&seed, 50);
    top_k(tier, x, n, k, values, indices);
    bool holds = true;
    for (size_t i = 0; i < n; i++)
        x[i] = isnan(x[i]) ? -INFINITY : x[i];
    for (size_t place = 0; place < k; place++) {
        const size_t index = (size_t)indices[place];
        size_t n_before = 0;
        for (size_t i = 0; i < n; i++)
            n_before += x[i] > x[index] || (x[i] == x[index] && i < index);
        holds &= n_before == place && values[place] == x[index];
    }
    return expect(holds, tier, "top %zu of %zu", k, n);
}

static int check_elementary(const struct kernels *tier) {
    uint64_t seed = 1;
    bool holds = true;
    for (int i = 0; i < 100000; i++) {
        const float x = random_float(&seed) * 87, angle = random_float(&seed) * 1e6F;
        const float power = elementary_exp(x);
        float sine, cosine;
        elementary_sincos(angle, &sine, &cosine);
        holds &= fabs(power / exp((double)x) - 1) <= 0x1p-22;
        holds &= fabs(elementary_log(power) - log((double)power)) <= 0x1p-23 * (1 + fabsf(x));
        holds &= fabs(sine - sin((double)angle)) <= 0x1p-24 &&
                 fabs(cosine - cos((double)angle)) <= 0x1p-24;
    }
    return expect(holds, tier, "exp, log, sin and cos");
}

int check_rows(const struct kernels *tier, const struct kernels *scalar) {
    static const size_t sizes[] = {1, 7, 16, 17, 64, 255, 256, 1000};
    static const float oddities[] = {0, -0.0F, 1e-40F, 200, -200, INFINITY, -INFINITY, NAN};
    int n_failures = check_elementary(tier);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        for (size_t kernel = 0; kernel < COUNT_OF(row_kernels); kernel++) {
            n_failures += check_row(tier, scalar, kernel, sizes[i], 10, 1);
            for (size_t j = 0; j < COUNT_OF(oddities); j++)
                n_failures +=
                    check_row(tier, scalar, kernel, sizes[i], j < 3 ? 0 : 10, oddities[j]);
        }
        n_failures += check_top(tier, sizes[i], 1) + check_top(tier, sizes[i], sizes[i]) +
                      check_top(tier, sizes[i], divide_up(sizes[i], 20));
    }
    return n_failures;
}

void time_rows(const struct kernels *tier, const char *filter) {
    struct row *r = row_new(tier, MAX_N, 10, 1);
    for (size_t i = 0; i < COUNT_OF(row_kernels); i++)
        if (strstr(row_kernels[i].name, filter))
            printf("%-7s %-8s %.2f ns a value\n", tier->name, row_kernels[i].name,
                   best_seconds(row_kernels[i].run, r) / MAX_N * 1e9);
    free(r);
}
