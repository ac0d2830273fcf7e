/* The functions of a row, the router that uses them, and Sinkhorn's iteration. */
#include "kernels/functions.h"

#include "kernels/numbers.h"
#include "kernels/routing.h"
#include "kernels/streams.h"
#include "tests/kernels/check.h"
#include "tests/random.h"

enum { N_POINTS = 2501, N_EXPERTS = 264 };

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double exactly(uint32_t function, double x) {
    const double values[FUNCTION_COUNT] = {
        [FUNCTION_SIGMOID] = sigmoid(x),
        [FUNCTION_SILU] = x * sigmoid(x),
        [FUNCTION_TANH_GELU] = x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))),
        [FUNCTION_GELU] = x / 2 * erfc(-x / M_SQRT2),
        [FUNCTION_TANH] = tanh(x),
        [FUNCTION_SIGMOID_OF_ROOT] = sigmoid(((x > 0) - (x < 0)) * sqrt(fmax(fabs(x), 1e-6))),
        [FUNCTION_INVERSE_ROOT] = 1 / sqrt(x),
        [FUNCTION_EXP] = exp(x),
        [FUNCTION_ROOT_OF_SOFTPLUS] = sqrt(log1p(exp(x))),
    };
    return values[function];
}

/* Routers divide by small weights, so their functions must keep their digits. */
static double tolerance(uint32_t function, double value) {
    if (function == FUNCTION_ROOT_OF_SOFTPLUS)
        return 4e-6 * value;
    const bool is_relative = function == FUNCTION_SIGMOID || function == FUNCTION_EXP;
    return 1e-6 * fmax(fabs(value), is_relative ? 0 : 1);
}

/* The points reach to 39, and are densest around 0. */
static int check_function(const struct kernels *tier, const struct kernels *scalar,
                          uint32_t function) {
    static const float oddities[] = {NAN, INFINITY, -INFINITY, 3e38F, -3e38F, 1e-40F};
    const struct activating activating = {.function = function,
                                          .scale = 2,
                                          .offset = function == FUNCTION_INVERSE_ROOT ? 40 : 0,
                                          .gain = -4};
    float x[N_POINTS + COUNT_OF(oddities)], ours[COUNT_OF(x)], reference[COUNT_OF(x)];
    for (size_t i = 0; i < COUNT_OF(x); i++)
        ours[i] = x[i] =
            i < N_POINTS ? (float)(pow((double)i - 1250, 3) / 1e8) : oddities[i - N_POINTS];
    function_apply(tier, activating, ours, COUNT_OF(x), ours);
    function_apply(scalar, activating, x, COUNT_OF(x), reference);
    double worst = 0;
    for (size_t i = 0; i < N_POINTS; i++) {
        const double value = exactly(function, x[i] * 2 + activating.offset);
        const double error = fabs(ours[i] / -4 - value) / tolerance(function, value);
        worst = error <= worst || isnan(worst) ? worst : error;
    }
    return expect(worst <= 1 && same_floats(ours, reference, COUNT_OF(x)), tier,
                  "function %u, at %g of its tolerance", function, worst);
}

/* Returns the best of `count` from `first` on, and puts it last. */
static size_t take_best(double *ranks, size_t first, size_t count, double *rank) {
    size_t best = first;
    for (size_t i = first; i < first + count; i++)
        best = ranks[i] > ranks[best] ? i : best;
    *rank = ranks[best];
    ranks[best] = -INFINITY;
    return best;
}

static void drop_worst_groups(const struct routing *routing, double *ranks) {
    const size_t size = N_EXPERTS / routing->n_groups;
    double left[N_EXPERTS], scores[N_EXPERTS], second = 0, ignored;
    bool is_kept[N_EXPERTS] = {false};
    for (size_t i = 0; i < N_EXPERTS; i++)
        left[i] = ranks[i];
    for (size_t group = 0; group < routing->n_groups; group++) {
        take_best(left, group * size, size, &scores[group]);
        if (routing->gating != GATING_SOFTMAX && size > 1)
            take_best(left, group * size, size, &second);
        scores[group] += second;
    }
    for (size_t i = 0; i < routing->n_used_groups; i++)
        is_kept[take_best(scores, 0, routing->n_groups, &ignored)] = true;
    for (size_t i = 0; i < N_EXPERTS; i++)
        ranks[i] = is_kept[i / size] ? ranks[i] : -INFINITY;
}

static bool follows_the_rule(const struct routing *routing, const struct router_row *row,
                             const float *routes) {
    static const uint32_t functions[GATING_COUNT] = {[GATING_SOFTMAX] = FUNCTION_EXP,
                                                     [GATING_SIGMOID] = FUNCTION_SIGMOID,
                                                     [GATING_ROOT_OF_SOFTPLUS] =
                                                         FUNCTION_ROOT_OF_SOFTPLUS};
    double weights[N_EXPERTS], ranks[N_EXPERTS], all = 0, chosen = 0, ignored;
    size_t ids[MAX_USED_EXPERTS];
    for (size_t i = 0; i < N_EXPERTS; i++)
        all += weights[i] = exactly(functions[routing->gating], row->scores[i]);
    for (size_t i = 0; i < N_EXPERTS; i++) {
        weights[i] /= routing->gating == GATING_SOFTMAX ? all : 1;
        ranks[i] = weights[i] + (row->bias ? row->bias[i] : 0);
    }
    drop_worst_groups(routing, ranks);
    const size_t n_used = routing->n_used;
    for (size_t i = 0; i < n_used; i++) {
        ids[i] = row->named ? (size_t)row->named[i] : take_best(ranks, 0, N_EXPERTS, &ignored);
        chosen += weights[ids[i]];
    }
    bool holds = true;
    for (size_t i = 0; i < n_used; i++) {
        const double weight = routing->scale * weights[ids[i]] / (routing->normalises ? chosen : 1);
        holds &= routes[n_used + i] == (float)ids[i] && fabs(routes[i] - weight) < 5e-6 * weight;
    }
    return holds;
}

/* Without a bias, the scores are whole numbers, so that many experts tie. */
static int check_router(const struct kernels *tier, const struct kernels *scalar, uint32_t number) {
    static const float named[] = {263, 0, 7, 7, 100, 1};
    static const uint32_t groups[][2] = {{1, 1}, {8, 3}, {N_EXPERTS, 9}};
    const uint32_t way = number / 9 % 3;
    const struct routing routing = {.n_used = COUNT_OF(named),
                                    .gating = number % 3,
                                    .n_groups = groups[number / 3 % 3][0],
                                    .n_used_groups = groups[number / 3 % 3][1],
                                    .normalises = number % 2,
                                    .scale = 2.5F};
    uint64_t seed = number;
    float scores[N_EXPERTS], bias[N_EXPERTS], ours[2 * COUNT_OF(named)], reference[COUNT_OF(ours)];
    random_floats(&seed, scores, N_EXPERTS, 4);
    random_floats(&seed, bias, N_EXPERTS, 0.1F);
    for (size_t i = 0; way == 0 && i < N_EXPERTS; i++)
        scores[i] = floorf(scores[i]);
    const struct router_row row = {.scores = scores,
                                   .n_experts = N_EXPERTS,
                                   .bias = way ? bias : NULL,
                                   .named = way == 2 ? named : NULL};
    routing_choose(tier, &routing, &row, ours);
    routing_choose(scalar, &routing, &row, reference);
    return expect(same_floats(ours, reference, COUNT_OF(ours)) &&
                      follows_the_rule(&routing, &row, ours),
                  tier, "router %u", number);
}

/* It scales rows and columns until each adds up to 1, so the cross ratios stay those of exp. */
static int check_sinkhorn(const struct kernels *tier, size_t n) {
    uint64_t seed = n;
    float logs[MAX_STREAMS * MAX_STREAMS], m[COUNT_OF(logs)];
    random_floats(&seed, logs, COUNT_OF(logs), 1);
    for (size_t i = 0; i < COUNT_OF(logs); i++)
        m[i] = logs[i];
    streams_sinkhorn(m, n, 50, 0);
    bool holds = true;
    for (size_t i = 0; i < n; i++) {
        double row = 0, column = 0;
        for (size_t j = 0; j < n; j++) {
            const double ratio = (double)m[0] * m[i * n + j] / m[j] / m[i * n];
            holds &= fabs(log(ratio) - (logs[0] + logs[i * n + j] - logs[j] - logs[i * n])) < 1e-5;
            row += m[i * n + j];
            column += m[j * n + i];
        }
        holds &= fabs(row - 1) < 1e-6 && fabs(column - 1) < 1e-6;
    }
    return expect(holds, tier, "Sinkhorn's iteration for %zu streams", n);
}

int check_functions(const struct kernels *tier, const struct kernels *scalar) {
    int n_failures = check_sinkhorn(tier, 4) + check_sinkhorn(tier, MAX_STREAMS);
    for (uint32_t function = 0; function < FUNCTION_COUNT; function++)
        n_failures += check_function(tier, scalar, function);
    for (uint32_t number = 0; number < 54; number++)
        n_failures += check_router(tier, scalar, number);
    return n_failures;
}
