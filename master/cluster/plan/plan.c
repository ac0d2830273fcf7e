/* What a plan needs, and whether it fits. */
#include <math.h>

#include "kernels/numbers.h"
#include "master/cluster/plan/parts.h"

#define CONTEXT_COST 1.05 /* the most that a longer context may slow a chosen plan by */

const char *split_mode_name(enum split_mode mode) {
    static const char *const names[] = {"layer", "tensor", "auto"};
    return names[mode];
}

uint32_t plan_pages(const struct plan *plan, uint32_t n_context) {
    return (uint32_t)divide_up(n_context, PAGE_TOKENS) + plan->n_spare_pages;
}

static uint64_t bytes_with_pages(const struct plan_unit *unit, uint32_t n_pages) {
    return unit->weight_bytes +
           unit->page_bytes * (unit->max_pages ? min_size(n_pages, unit->max_pages) : n_pages);
}

uint64_t plan_unit_bytes(const struct plan *plan, uint32_t unit, uint32_t n_context) {
    return bytes_with_pages(&plan->units[unit], plan_pages(plan, n_context));
}

uint32_t plan_least_kept(const struct plan *plan) {
    return plan->n_units - (uint32_t)min_size(plan->max_offloaded, plan->n_units);
}

struct speed plan_speed(const struct plan_node *node) {
    static const struct speed slow_core = {5e9, 2e10, 0};
    return node->profile.speed.read_bytes_per_s > 0 ? node->profile.speed : slow_core;
}

uint64_t plan_bytes(const struct plan *plan, uint32_t first, uint32_t n_units, uint32_t n_context) {
    uint64_t bytes = n_units ? plan->work_bytes : 0;
    for (uint32_t unit = first; unit < first + n_units; unit++)
        bytes += plan_unit_bytes(plan, unit, n_context);
    return bytes;
}

struct fractions plan_fractions(const struct plan *plan, const struct plan_node *node) {
    if (!node->is_partial)
        return (struct fractions){1, 1, 1};
    return (struct fractions){(double)node->kv_heads.count / plan->n_kv_heads,
                              (double)node->ffn.count / plan->ffn_width,
                              (double)node->vocabulary.count / plan->n_vocab};
}

struct fractions plan_divisible_bytes(const struct plan *plan, uint32_t first, uint32_t n_pages) {
    struct fractions bytes = {.vocabulary = (double)plan->units[plan->n_units - 1].weight_bytes};
    for (uint32_t unit = first; unit + 1 < plan->n_units; unit++) {
        const struct plan_unit *layer = &plan->units[unit];
        const double ffn_bytes = (double)layer->weight_bytes * (1 - layer->attention_part);
        bytes.ffn += ffn_bytes;
        bytes.heads += (double)bytes_with_pages(layer, n_pages) - ffn_bytes;
    }
    return bytes;
}

uint64_t plan_node_bytes(const struct plan *plan, const struct plan_node *node,
                         uint32_t n_context) {
    if (!node->is_partial)
        return plan_bytes(plan, node->first_unit, node->n_units, n_context);
    const struct fractions part = plan_fractions(plan, node);
    const struct fractions whole =
        plan_divisible_bytes(plan, node->first_unit, plan_pages(plan, n_context));
    return plan->work_bytes + (uint64_t)(part.heads * whole.heads + part.ffn * whole.ffn +
                                         part.vocabulary * whole.vocabulary);
}

static bool fits(const struct plan *plan, uint32_t n_context) {
    for (const struct plan_node *node = plan->nodes; node < plan->nodes + plan->n_nodes; node++)
        if (plan_node_bytes(plan, node, n_context) > node->free_bytes)
            return false;
    return true;
}

static void place(struct plan *plan, uint32_t n_context, bool heeds_memory) {
    for (size_t i = 0; i < plan->n_nodes; i++)
        plan->nodes[i].is_partial = false;
    (plan->mode == SPLIT_TENSOR ? place_tensor : place_layers)(plan, n_context, heeds_memory);
}

bool plan_place(struct plan *plan, uint32_t n_context) {
    place(plan, n_context, !plan->has_shares);
    if (fits(plan, n_context))
        return true;
    place(plan, n_context, false);
    return false;
}

/* Contexts count in whole pages, but for `limit` itself. */
static uint32_t search(struct plan *plan, uint32_t limit, uint32_t max_kept, double max_seconds) {
    uint32_t low = 0, high = (uint32_t)divide_up(limit, PAGE_TOKENS);
    while (low < high) {
        const uint32_t middle = high - (high - low) / 2;
        if (plan_place(plan, middle * PAGE_TOKENS) && plan->nodes[0].n_units <= max_kept &&
            (isinf(max_seconds) || plan_predict(plan).seconds <= max_seconds))
            low = middle;
        else
            high = middle - 1;
    }
    return (uint32_t)min_size((size_t)low * PAGE_TOKENS, limit);
}

uint32_t plan_largest_context(struct plan *plan, uint32_t floor, uint32_t limit) {
    floor = (uint32_t)min_size(floor, limit);
    if (!plan_place(plan, floor))
        return search(plan, floor, plan->n_units, INFINITY);
    return search(plan, limit, plan->nodes[0].n_units,
                  plan->was_chosen ? CONTEXT_COST * plan_predict(plan).seconds : INFINITY);
}
