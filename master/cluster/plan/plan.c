/* What a plan needs, and whether it fits. */
#include <math.h>

#include "kernels/numbers.h"
#include "master/cluster/plan/parts.h"

/* The most that a longer context or more slots may slow a chosen plan by. */
#define ROOM_COST 1.05

const char *split_mode_name(enum split_mode mode) {
    static const char *const names[] = {"layer", "tensor", "auto"};
    return names[mode];
}

uint32_t plan_pages(const struct plan *plan, uint32_t n_context) {
    return (uint32_t)divide_up(n_context, PAGE_TOKENS) + plan->n_spare_pages;
}

static uint64_t cost_bytes(const struct plan *plan, const struct op_cost *cost, uint32_t n_pages,
                           uint32_t n_slots) {
    const size_t n_in_windows =
        plan->max_window_pages ? min_size(n_pages, plan->max_window_pages) : n_pages;
    return cost->weight_bytes + cost->expert_bytes + cost->block_bytes[STATE_PAGED] * n_pages +
           cost->block_bytes[STATE_RING] * n_in_windows +
           cost->block_bytes[STATE_RECURRENT] * n_slots;
}

static uint64_t part_bytes(const struct plan *plan, uint32_t unit, enum axis axis, uint32_t n_pages,
                           uint32_t n_slots) {
    const bool has_nextn = plan->nextn && unit + 1 == plan->n_units;
    return cost_bytes(plan, &plan->units[unit].parts[axis], n_pages, n_slots) +
           (has_nextn ? cost_bytes(plan, &plan->nextn->parts[axis], n_pages, n_slots) : 0);
}

uint64_t plan_unit_bytes(const struct plan *plan, uint32_t unit, uint32_t n_context) {
    const uint32_t n_pages = plan_pages(plan, n_context);
    uint64_t bytes = 0;
    for (size_t axis = 0; axis < AXIS_COUNT; axis++)
        bytes += part_bytes(plan, unit, axis, n_pages, plan->n_slots);
    return bytes;
}

uint64_t plan_copy_bytes(const struct plan *plan, struct range units, uint32_t n_pages) {
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < units.count; i++)
        if (plan->units[units.first + i].lender_distance > i)
            bytes += cost_bytes(plan, &plan->units[units.first + i].copy, n_pages, 0);
    return bytes;
}

bool plan_supports(const struct plan_node *node, const struct layer_cost *unit) {
    for (const struct op_cost *cost = unit->parts; cost < unit->parts + AXIS_COUNT; cost++)
        if (cost->features & node->lacking_features || cost->formats & node->lacking_formats)
            return false;
    return true;
}

bool plan_allows(const struct plan *plan, const struct plan_node *node, uint32_t unit) {
    if (!node->lacking_features && !node->lacking_formats)
        return true;
    const bool holds_it = node->held.count > 0 && node->held.first == unit;
    const bool needs_last_layer = unit + 1 == plan->n_units && !plan->offers_output && !holds_it;
    return plan_supports(node, &plan->units[unit]) &&
           (!needs_last_layer || plan_supports(node, &plan->units[unit - 1]));
}

uint32_t plan_least_kept(const struct plan *plan) {
    return plan->n_units - (uint32_t)min_size(plan->max_offloaded, plan->n_units);
}

struct speed plan_speed(const struct plan_node *node) {
    static const struct speed slow_core = {
        .read_bytes_per_s = 5e9, .multiplies_per_s = 2e10, .contention = 0};
    return node->profile.speed.read_bytes_per_s > 0 ? node->profile.speed : slow_core;
}

uint64_t plan_bytes(const struct plan *plan, uint32_t first, uint32_t n_units, uint32_t n_context) {
    uint64_t bytes = n_units ? plan->work_bytes : 0;
    for (uint32_t unit = first; unit < first + n_units; unit++)
        bytes += plan_unit_bytes(plan, unit, n_context);
    return bytes +
           plan_copy_bytes(plan, (struct range){first, n_units}, plan_pages(plan, n_context));
}

double plan_fraction(const struct plan *plan, const struct plan_node *node, enum axis axis) {
    const uint32_t size = plan->axis_sizes[axis];
    return node->is_partial && size ? (double)node->parts[axis].count / size : 1;
}

double plan_others_queries(const struct plan *plan, const struct plan_node *node) {
    if (!node->is_partial || node->queries.count == 0)
        return 0;
    return (1 - (double)node->queries.count / plan->n_queries_each) /
           plan->axis_sizes[AXIS_KV_HEADS];
}

struct axis_bytes plan_axis_bytes(const struct plan *plan, struct range units, uint32_t n_pages,
                                  uint32_t n_slots) {
    struct axis_bytes bytes = {.of[AXIS_KV_HEADS] = (double)plan_copy_bytes(plan, units, n_pages)};
    for (uint32_t unit = units.first; unit < units.first + units.count; unit++) {
        const struct layer_cost *cost = &plan->units[unit];
        for (size_t axis = 0; axis < AXIS_COUNT; axis++)
            bytes.of[axis] += (double)part_bytes(plan, unit, axis, n_pages, n_slots);
        bytes.of_queries += cost->query_share * (double)cost->parts[AXIS_KV_HEADS].weight_bytes;
    }
    return bytes;
}

double plan_part_bytes(const struct plan *plan, const struct plan_node *node,
                       const struct axis_bytes *whole) {
    double bytes = 0;
    for (size_t axis = 0; axis < AXIS_COUNT; axis++)
        bytes += plan_fraction(plan, node, axis) * whole->of[axis];
    return bytes - plan_others_queries(plan, node) * whole->of_queries;
}

uint64_t plan_node_bytes(const struct plan *plan, const struct plan_node *node,
                         uint32_t n_context) {
    if (!node->is_partial)
        return plan_bytes(plan, node->first_unit, node->n_units, n_context);
    const struct range units = {.first = node->first_unit, .count = node->n_units};
    const struct axis_bytes whole =
        plan_axis_bytes(plan, units, plan_pages(plan, n_context), plan->n_slots);
    return plan->work_bytes + (uint64_t)plan_part_bytes(plan, node, &whole);
}

static bool fits(const struct plan *plan, uint32_t n_context) {
    for (const struct plan_node *node = plan->nodes; node < plan->nodes + plan->n_nodes; node++)
        if (plan_node_bytes(plan, node, n_context) > node->free_bytes)
            return false;
    return true;
}

bool plan_place(struct plan *plan, uint32_t n_context) {
    place_stages(plan, n_context, !plan->has_shares);
    if (fits(plan, n_context))
        return true;
    place_stages(plan, n_context, false);
    return false;
}

/* What a plan may come to as it is given more state to hold. */
struct bounds {
    uint32_t max_kept; /* units on the master */
    double max_seconds;
};

static struct bounds bounds_of_placed(const struct plan *plan) {
    return (struct bounds){.max_kept = plan->nodes[0].n_units,
                           .max_seconds = plan->was_chosen ? ROOM_COST * plan_predict(plan).seconds
                                                           : INFINITY};
}

static bool place_within(struct plan *plan, uint32_t n_context, struct bounds bounds) {
    return plan_place(plan, n_context) && plan->nodes[0].n_units <= bounds.max_kept &&
           (isinf(bounds.max_seconds) || plan_predict(plan).seconds <= bounds.max_seconds);
}

/* Contexts count in whole pages, but for `limit` itself. */
static uint32_t search(struct plan *plan, uint32_t limit, struct bounds bounds) {
    uint32_t low = 0, high = (uint32_t)divide_up(limit, PAGE_TOKENS);
    while (low < high) {
        const uint32_t middle = high - (high - low) / 2;
        if (place_within(plan, middle * PAGE_TOKENS, bounds))
            low = middle;
        else
            high = middle - 1;
    }
    return (uint32_t)min_size((size_t)low * PAGE_TOKENS, limit);
}

uint32_t plan_largest_context(struct plan *plan, uint32_t floor, uint32_t limit) {
    floor = (uint32_t)min_size(floor, limit);
    if (!plan_place(plan, floor))
        return search(plan, floor,
                      (struct bounds){.max_kept = plan->n_units, .max_seconds = INFINITY});
    return search(plan, limit, bounds_of_placed(plan));
}

void plan_add_slots(struct plan *plan, uint32_t n_context, uint32_t limit) {
    if (!plan_place(plan, n_context))
        return;
    const struct bounds bounds = bounds_of_placed(plan);
    uint32_t low = plan->n_slots, high = limit;
    while (low < high) {
        plan->n_slots = high - (high - low) / 2;
        if (place_within(plan, n_context, bounds))
            low = plan->n_slots;
        else
            high = plan->n_slots - 1;
    }
    plan->n_slots = low;
}
