#include "master/cluster/plan.h"

#include "engine/base/numbers.h"
#include "engine/graph/segment.h"

uint32_t plan_pages(const struct plan *plan, uint32_t n_context) {
    return (uint32_t)divide_up(n_context, PAGE_TOKENS) + plan->n_spare_pages;
}

static uint64_t unit_bytes(const struct plan *plan, uint32_t unit, uint32_t n_context) {
    return plan->units[unit].weight_bytes +
           plan->units[unit].page_bytes * plan_pages(plan, n_context);
}

uint64_t plan_bytes(const struct plan *plan, uint32_t first, uint32_t n_units, uint32_t n_context) {
    uint64_t bytes = n_units ? plan->work_bytes : 0;
    for (uint32_t unit = first; unit < first + n_units; unit++)
        bytes += unit_bytes(plan, unit, n_context);
    return bytes;
}

/* One attempt at a placement. */
struct attempt {
    struct plan *plan;
    uint32_t n_context;
    bool skips_listed_master;
    bool heeds_memory;
};

static double weight_of(const struct attempt *a, size_t index) {
    const struct plan_node *node = &a->plan->nodes[index];
    if (node->is_master && a->skips_listed_master)
        return 0;
    return a->plan->has_shares ? node->share : (double)node->free_bytes;
}

/* How many units a node can hold, going forwards from `edge` or backwards from it. */
static uint32_t capacity(const struct attempt *a, size_t index, uint32_t edge, bool forwards) {
    const uint32_t most = weight_of(a, index) <= 0 ? 0 : forwards ? a->plan->n_units - edge : edge;
    uint64_t bytes = a->plan->work_bytes;
    for (uint32_t n = 0; a->heeds_memory && n < most; n++) {
        bytes += unit_bytes(a->plan, forwards ? edge + n : edge - 1 - n, a->n_context);
        if (bytes > a->plan->nodes[index].free_bytes)
            return n;
    }
    return most;
}

/* The first unit from which the nodes from `index` on can hold all the rest. */
static uint32_t earliest_start(const struct attempt *a, size_t index) {
    uint32_t start = a->plan->n_units;
    for (size_t i = a->plan->n_nodes; i-- > index;)
        start -= capacity(a, i, start, false);
    return start;
}

/* A node's due of the units from `first` on: by count if shares are by hand, else by bytes. While
 * units last, no node goes without. */
static uint32_t fair_count(const struct attempt *a, size_t index, uint32_t first) {
    const struct plan *plan = a->plan;
    const uint32_t n_left = plan->n_units - first;
    double total_weight = weight_of(a, index), total_size = 0;
    uint32_t n_later = 0, count = 0;
    for (size_t i = index + 1; i < plan->n_nodes; i++)
        if (capacity(a, i, plan->n_units - 1, false) > 0) {
            total_weight += weight_of(a, i);
            n_later++;
        }
    for (uint32_t unit = first; unit < plan->n_units; unit++)
        total_size += plan->has_shares ? 1 : (double)unit_bytes(plan, unit, a->n_context);
    for (double due = total_size * weight_of(a, index) / total_weight; count + n_later < n_left;
         count++) {
        const double size =
            plan->has_shares ? 1 : (double)unit_bytes(plan, first + count, a->n_context);
        if (!(due >= size / 2))
            break;
        due -= size;
    }
    return (uint32_t)max_size(count, 1);
}

/* Returns how many units leave the master. */
static uint32_t share_out(const struct attempt *a, uint32_t n_kept) {
    struct plan *plan = a->plan;
    uint32_t first = (uint32_t)max_size(n_kept, earliest_start(a, 1)), n_offloaded = 0;
    plan->nodes[0].first_unit = 0;
    plan->nodes[0].n_units = first;
    for (size_t i = 1; i < plan->n_nodes; i++) {
        struct plan_node *node = &plan->nodes[i];
        const uint32_t least = (uint32_t)max_size(earliest_start(a, i + 1), first) - first;
        node->first_unit = first;
        node->n_units = (uint32_t)min_size(max_size(fair_count(a, i, first), least),
                                           capacity(a, i, first, true));
        first += node->n_units;
        n_offloaded += node->is_master ? 0 : node->n_units;
    }
    return n_offloaded;
}

static bool is_master_listed(const struct plan *plan) {
    for (size_t i = 1; i < plan->n_nodes; i++)
        if (plan->nodes[i].is_master)
            return true;
    return false;
}

static void place(struct plan *plan, uint32_t n_context, bool heeds_memory) {
    struct attempt attempt = {plan, n_context, false, heeds_memory};
    if (share_out(&attempt, 0) <= plan->max_offloaded &&
        !(plan->nodes[0].n_units && is_master_listed(plan)))
        return;
    attempt.skips_listed_master = true;
    share_out(&attempt, plan->n_units - (uint32_t)min_size(plan->max_offloaded, plan->n_units));
}

static bool fits(const struct plan *plan, uint32_t n_context) {
    for (const struct plan_node *node = plan->nodes; node < plan->nodes + plan->n_nodes; node++)
        if (plan_bytes(plan, node->first_unit, node->n_units, n_context) > node->free_bytes)
            return false;
    return true;
}

bool plan_place(struct plan *plan, uint32_t n_context) {
    place(plan, n_context, !plan->has_shares);
    if (fits(plan, n_context))
        return true;
    place(plan, n_context, false);
    return false;
}

/* Contexts count in whole pages, but for `limit` itself. */
static uint32_t search(struct plan *plan, uint32_t limit, uint32_t max_kept) {
    uint32_t low = 0, high = (uint32_t)divide_up(limit, PAGE_TOKENS);
    while (low < high) {
        const uint32_t middle = high - (high - low) / 2;
        if (plan_place(plan, middle * PAGE_TOKENS) && plan->nodes[0].n_units <= max_kept)
            low = middle;
        else
            high = middle - 1;
    }
    return (uint32_t)min_size((size_t)low * PAGE_TOKENS, limit);
}

uint32_t plan_largest_context(struct plan *plan, uint32_t floor, uint32_t limit) {
    floor = (uint32_t)min_size(floor, limit);
    if (!plan_place(plan, floor))
        return search(plan, floor, plan->n_units);
    return search(plan, limit, plan->nodes[0].n_units);
}
