#include "kernels/routing.h"

#include "kernels/functions.h"
#include "kernels/top.h"

static void gate(const struct kernels *kernels, uint32_t gating, const float *scores, size_t n,
                 float *out) {
    if (gating != GATING_SOFTMAX) {
        const bool is_sigmoid = gating == GATING_SIGMOID;
        function_apply(kernels,
                       function_alone(is_sigmoid ? FUNCTION_SIGMOID : FUNCTION_ROOT_OF_SOFTPLUS),
                       scores, n, out);
        return;
    }
    const float total = kernels->sum_exp(scores, n, kernels->largest(scores, n), 1, out);
    for (size_t i = 0; i < n; i++)
        out[i] /= total;
}

/* Leaves the experts of the best groups as they are, and puts the others last. */
static void keep_best_groups(const struct kernels *kernels, const struct routing *routing,
                             float *ranks, size_t n_experts) {
    const size_t size = n_experts / routing->n_groups;
    const size_t n_counted = routing->gating == GATING_SOFTMAX || size == 1 ? 1 : 2;
    float scores[MAX_EXPERTS], best[MAX_EXPERTS];
    int32_t ids[MAX_EXPERTS];
    for (size_t group = 0; group < routing->n_groups; group++) {
        top_k(kernels, ranks + group * size, size, n_counted, best, ids);
        scores[group] = n_counted == 2 ? best[0] + best[1] : best[0];
    }
    top_k(kernels, scores, routing->n_groups, routing->n_groups, best, ids);
    for (size_t place = routing->n_used_groups; place < routing->n_groups; place++)
        for (size_t i = 0; i < size; i++)
            ranks[(size_t)ids[place] * size + i] = -INFINITY;
}

static void choose(const struct kernels *kernels, const struct routing *routing,
                   const struct router_row *row, const float *weights, int32_t *ids) {
    float ranks[MAX_EXPERTS], best[MAX_USED_EXPERTS];
    for (size_t i = 0; i < row->n_experts; i++)
        ranks[i] = row->bias ? weights[i] + row->bias[i] : weights[i];
    if (routing->n_used_groups < routing->n_groups)
        keep_best_groups(kernels, routing, ranks, row->n_experts);
    top_k(kernels, ranks, row->n_experts, routing->n_used, best, ids);
}

void routing_choose(const struct kernels *kernels, const struct routing *routing,
                    const struct router_row *row, float *out) {
    const size_t n_used = routing->n_used;
    float weights[MAX_EXPERTS], total = 0;
    int32_t ids[MAX_USED_EXPERTS];
    gate(kernels, routing->gating, row->scores, row->n_experts, weights);
    if (!row->named)
        choose(kernels, routing, row, weights, ids);
    for (size_t i = 0; i < n_used; i++) {
        if (row->named)
            ids[i] = row->named[i] >= 0 && row->named[i] < (float)row->n_experts
                         ? (int32_t)row->named[i]
                         : 0;
        total += weights[ids[i]];
    }
    for (size_t i = 0; i < n_used; i++) {
        out[i] = weights[ids[i]] / (routing->normalises ? total + 1e-20F : 1) * routing->scale;
        out[n_used + i] = (float)ids[i];
    }
}
