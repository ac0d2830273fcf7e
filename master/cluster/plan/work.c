/* How long a node computes, by the planner's model. docs/internals/planner.md says it in words. */
#include <math.h>

#include "master/cluster/plan/parts.h"

/* A step of many rows takes its multiplies' time, and this much of the time of reading. That is
 * each step's overhead, so it sets the size of a prompt's chunks too. */
#define READ_OVERHEAD 0.9
/* Attention and recurrences multiply floats, at about this share of the rate of the weights'
 * products. */
#define FLOAT_RATE 0.33

static double used_part(const struct op_cost *cost) {
    return cost->n_experts ? (double)cost->n_used_experts / cost->n_experts : 0;
}

double unit_row_multiplies(const struct layer_cost *unit) {
    double multiplies = 0;
    for (const struct op_cost *cost = unit->parts; cost < unit->parts + AXIS_COUNT; cost++)
        multiplies += cost->multiplies + used_part(cost) * cost->expert_multiplies +
                      cost->state_multiplies / FLOAT_RATE;
    return multiplies;
}

static double product_seconds(struct speed speed, double bytes, double multiplies, double n_rows) {
    const double read_s = bytes / speed.read_bytes_per_s;
    const double multiply_s = n_rows * multiplies / speed.multiplies_per_s;
    if (n_rows <= 1) /* the read speed was measured with one row's multiplies */
        return n_rows * read_s;
    return fmax(read_s, multiply_s + READ_OVERHEAD * read_s);
}

/* Rows read only the experts that any of them uses. A node with a part of the experts often gets
 * more than its part of those, and the others wait: for two, by the mean of a normal's size. */
static double expert_seconds(struct speed speed, const struct op_cost *cost, double part,
                             double n_rows, bool counts_waits) {
    if (!cost->n_experts || n_rows == 0)
        return 0;
    const double used = used_part(cost), read = n_rows > 1 ? 1 - pow(1 - used, n_rows) : used;
    if (counts_waits)
        part += sqrt(2 / M_PI * part * (1 - part) * (1 - read) / (read * cost->n_experts));
    return part * read *
           product_seconds(speed, (double)cost->expert_bytes, cost->expert_multiplies,
                           n_rows * used / read);
}

/* Each sequence reads the positions that it sees, or reads one slot and writes another. */
static double state_seconds(struct speed speed, const struct op_cost *cost, struct step_load load) {
    double bytes = 2 * (double)cost->block_bytes[STATE_RECURRENT];
    double multiplies = cost->state_multiplies;
    for (const struct reach *reach = cost->reaches; reach < cost->reaches + MAX_REACHES; reach++) {
        const double n_seen = reach->most ? fmin(load.position, reach->most) : load.position;
        bytes += n_seen * reach->bytes;
        multiplies += n_seen * reach->multiplies;
    }
    return load.n_sequences * bytes / speed.read_bytes_per_s +
           load.n_rows * multiplies / (FLOAT_RATE * speed.multiplies_per_s);
}

static double cost_seconds(struct speed speed, const struct op_cost *cost, double part,
                           struct step_load load, bool counts_waits) {
    const double products_s =
        product_seconds(speed, (double)cost->weight_bytes, cost->multiplies, load.n_rows);
    return part * (products_s + state_seconds(speed, cost, load)) +
           expert_seconds(speed, cost, part, load.n_rows, counts_waits);
}

/* What a node is spared by the query heads that it leaves to others. It still reads the cache. */
static double spared_seconds(struct speed speed, const struct layer_cost *unit,
                             double others_queries, struct step_load load) {
    const struct op_cost *cost = &unit->parts[AXIS_KV_HEADS];
    if (others_queries == 0)
        return 0;
    load.n_sequences = 0;
    return others_queries * (unit->query_share * product_seconds(speed, (double)cost->weight_bytes,
                                                                 cost->multiplies, load.n_rows) +
                             state_seconds(speed, cost, load));
}

/* Rows without an output are dropped before the last layer's FFN. */
static struct step_load load_at(const struct workload *work, uint32_t unit, enum axis axis,
                                struct step_load load) {
    if (unit + 1 == work->n_units ||
        (unit + 2 == work->n_units && axis == AXIS_FFN && !work->keeps_rows))
        load.n_rows = load.n_outputs;
    return load;
}

struct workload plan_workload(const struct plan *plan, const struct plan_node *node) {
    struct workload workload = {.units = plan->units,
                                .n_units = plan->n_units,
                                .own_units = {.first = node->first_unit, .count = node->n_units},
                                .keeps_rows = plan->nextn != NULL,
                                .others_queries = plan_others_queries(plan, node)};
    for (size_t axis = 0; axis < AXIS_COUNT; axis++)
        workload.fractions[axis] = plan_fraction(plan, node, axis);
    return workload;
}

static struct phases workload_phases(const struct workload *work, struct speed speed,
                                     struct step_load load, bool counts_waits) {
    const struct range own = work->own_units;
    struct phases phases = {0};
    for (size_t axis = 0; axis < AXIS_COUNT; axis++)
        for (uint32_t unit = own.first; unit < own.first + own.count; unit++)
            if (unit_has_axis(&work->units[unit], axis))
                phases.seconds[axis] +=
                    cost_seconds(speed, &work->units[unit].parts[axis], work->fractions[axis],
                                 load_at(work, unit, axis, load), counts_waits);
    for (uint32_t unit = own.first; unit < own.first + own.count; unit++)
        phases.seconds[AXIS_KV_HEADS] -=
            spared_seconds(speed, &work->units[unit], work->others_queries, load);
    return phases;
}

/* A nextn head attends for every row. */
struct phases node_phases(const struct plan *plan, const struct plan_node *node,
                          struct step_load load) {
    const struct workload workload = plan_workload(plan, node);
    struct phases phases = workload_phases(&workload, plan_speed(node), load, true);
    if (plan->nextn && node->first_unit + node->n_units == plan->n_units)
        phases.seconds[AXIS_KV_HEADS] +=
            cost_seconds(plan_speed(node), &plan->nextn->parts[AXIS_KV_HEADS],
                         workload.fractions[AXIS_KV_HEADS], load, true) +
            cost_seconds(plan_speed(node), &plan->nextn->parts[AXIS_NONE], 1, load, true);
    return phases;
}

double phases_total(struct phases phases) {
    double seconds = 0;
    for (size_t axis = 0; axis < AXIS_COUNT; axis++)
        seconds += phases.seconds[axis];
    return seconds;
}

double workload_seconds(const struct workload *workload, struct speed speed,
                        struct step_load load) {
    return phases_total(workload_phases(workload, speed, load, false));
}
