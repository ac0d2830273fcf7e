/* Which stage gets which layers. It makes the slowest stage as fast as memory allows. A stage is
 * named by the index of its first node, and the other nodes count for nothing by themselves.
 *
 * A stage that can have a run of units can have any part of that run. So filling the stages from
 * the last one backwards shows how far they reach, and the master takes what lies before that. */
#include <math.h>

#include "kernels/numbers.h"
#include "master/cluster/plan/parts.h"

enum { BISECTIONS = 40, FAVOUR_POWER = 8 };
/* A prompt runs the output for its last row, and generation for every row. */
#define OUTPUT_USE 0.125

/* One attempt at a placement. */
struct attempt {
    struct plan *plan;
    uint32_t n_context;
    bool heeds_memory;
    double max_load; /* size over weight, on any stage that has more than one unit */
};

/* Where nothing fits, shares follow memory, which shows best what is missing. */
static double node_weight(const struct attempt *a, const struct plan_node *node) {
    if (!a->heeds_memory)
        return a->plan->has_shares ? node->share : (double)node->free_bytes;
    return a->plan->favours_fastest ? pow(plan_speed(node).read_bytes_per_s / 1e10, FAVOUR_POWER)
                                    : plan_speed(node).multiplies_per_s;
}

static double weight_of(const struct attempt *a, size_t index) {
    const struct plan_node *leader = &a->plan->nodes[index];
    double weight = 0;
    for (const struct plan_node *node = leader; node < leader + leader->stage.span; node++)
        weight += node->is_in_stage ? node_weight(a, node) : 0;
    return weight;
}

/* For units, beside its members' work space. */
static uint64_t room_of(const struct attempt *a, size_t index) {
    const struct plan_node *leader = &a->plan->nodes[index];
    uint64_t bytes = 0;
    for (const struct plan_node *node = leader; node < leader + leader->stage.span; node++)
        if (node->is_in_stage && node->free_bytes > a->plan->work_bytes)
            bytes += min_size(node->free_bytes - a->plan->work_bytes, UINT64_MAX - bytes);
    return bytes;
}

/* A group can do without the members that may not have the unit. */
static bool is_allowed(const struct attempt *a, size_t index, uint32_t unit) {
    const struct plan_node *leader = &a->plan->nodes[index];
    for (const struct plan_node *node = leader; node < leader + leader->stage.span; node++)
        if (node->is_in_stage && plan_allows(a->plan, node, unit))
            return true;
    return false;
}

static double size_of(const struct attempt *a, uint32_t unit) {
    const struct plan *plan = a->plan;
    if (!a->heeds_memory)
        return plan->has_shares ? 1 : (double)plan_unit_bytes(plan, unit, a->n_context);
    if (unit + 1 < plan->n_units)
        return unit_row_multiplies(&plan->units[unit]);
    const struct op_cost *head = plan->nextn ? plan->nextn->parts : NULL;
    return (plan->favours_answers ? 1 : OUTPUT_USE) * unit_row_multiplies(&plan->units[unit]) +
           (head ? head[AXIS_NONE].multiplies + head[AXIS_KV_HEADS].multiplies : 0);
}

/* How many units a stage can hold, going forwards from `edge` or backwards from it. */
static uint32_t capacity(const struct attempt *a, size_t index, uint32_t edge, bool forwards) {
    const double weight = weight_of(a, index);
    if (weight <= 0)
        return 0;
    const uint32_t most = (uint32_t)min_size(forwards ? a->plan->n_units - edge : edge,
                                             a->plan->nodes[index].stage.max_units);
    const uint64_t room = room_of(a, index);
    uint64_t bytes = 0;
    double size = 0;
    for (uint32_t n = 0; n < most; n++) {
        const uint32_t unit = forwards ? edge + n : edge - 1 - n;
        if (!is_allowed(a, index, unit))
            return n;
        if (!a->heeds_memory)
            continue;
        bytes += plan_unit_bytes(a->plan, unit, a->n_context);
        size += size_of(a, unit);
        const struct range run = {forwards ? edge : unit, n + 1};
        const uint64_t copies = plan_copy_bytes(a->plan, run, plan_pages(a->plan, a->n_context));
        if (bytes + copies > room || (n > 0 && size / weight > a->max_load))
            return n;
    }
    return most;
}

/* The first unit from which the stages from `index` on can hold all the rest. */
static uint32_t earliest_start(const struct attempt *a, size_t index) {
    uint32_t start = a->plan->n_units;
    for (size_t i = a->plan->n_nodes; i-- > index;)
        start -= capacity(a, i, start, false);
    return start;
}

/* A stage's due of the units from `first` on. While units last, no stage goes without. */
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
        total_size += size_of(a, unit);
    for (double due = total_size * weight_of(a, index) / total_weight; count + n_later < n_left;
         count++) {
        const double size = size_of(a, first + count);
        if (!(due >= size / 2))
            break;
        due -= size;
    }
    return (uint32_t)max_size(count, 1);
}

/* The least load at which the stages still hold all from `first` on. */
static void limit_load(struct attempt *a, uint32_t first) {
    double low = 1e-60, high = 1e60;
    for (int i = 0; i < BISECTIONS; i++) {
        a->max_load = sqrt(low * high);
        *(earliest_start(a, 1) <= first ? &high : &low) = a->max_load;
    }
    a->max_load = high * (1 + 1e-9); /* sums differ a little with their direction */
}

static bool has_holders(const struct attempt *a) {
    for (size_t i = 0; i < a->plan->n_nodes; i++)
        if (a->plan->nodes[i].held.count > 0)
            return true;
    return false;
}

/* The nearest to `count` that takes nothing from this stage, nor from a later one. */
static size_t spare_holders(const struct attempt *a, size_t index, uint32_t first, size_t count) {
    const struct range own = a->plan->nodes[index].stage.held;
    size_t end = max_size(first + count, own.count ? own.first + own.count : 0);
    for (size_t i = index + 1; i < a->plan->n_nodes; i++)
        if (a->plan->nodes[i].stage.held.count > 0 && weight_of(a, i) > 0)
            end = min_size(end, max_size(a->plan->nodes[i].stage.held.first, first));
    return end - first;
}

void share_layers(struct plan *plan, uint32_t n_kept, uint32_t n_context, bool heeds_memory) {
    struct attempt a = {
        .plan = plan, .n_context = n_context, .heeds_memory = heeds_memory, .max_load = INFINITY};
    n_kept = (uint32_t)max_size(n_kept, plan->nodes[0].held.count);
    uint32_t first = (uint32_t)max_size(n_kept, earliest_start(&a, 1));
    if (heeds_memory && !has_holders(&a))
        limit_load(&a, first);
    plan->nodes[0].first_unit = 0;
    plan->nodes[0].n_units = first;
    for (size_t i = 1; i < plan->n_nodes; i++) {
        struct plan_node *node = &plan->nodes[i];
        node->is_partial = false;
        node->first_unit = first;
        node->n_units = 0;
        if (node->stage.span == 0)
            continue;
        const uint32_t least = (uint32_t)max_size(earliest_start(&a, i + 1), first) - first;
        const size_t due = spare_holders(&a, i, first, fair_count(&a, i, first));
        node->n_units = (uint32_t)min_size(max_size(due, least), capacity(&a, i, first, true));
        first += node->n_units;
    }
}
