/* What the files of this folder share. */
#pragma once

#include "master/cluster/plan/plan.h"

/* stages.c: gives every node its part. It may pass a node's memory only if `heeds_memory` is not
 * set, or for the master. */
void place_stages(struct plan *plan, uint32_t n_context, bool heeds_memory);
/* layers.c: gives the master at least `n_kept` units, and the first node of each stage its run. */
void share_layers(struct plan *plan, uint32_t n_kept, uint32_t n_context, bool heeds_memory);
/* tensor.c: cuts the units among the members of that node's stage, if they can hold and run them.
 */
bool deal_group(struct plan *plan, struct plan_node *leader, struct range units, uint32_t n_context,
                bool heeds_memory);

/* plan.c */
uint64_t plan_unit_bytes(const struct plan *plan, uint32_t unit, uint32_t n_context);
/* Of the caches that those units borrow from earlier ones. */
uint64_t plan_copy_bytes(const struct plan *plan, struct range units, uint32_t n_pages);
uint32_t plan_least_kept(const struct plan *plan);     /* the units that may not leave the master */
struct speed plan_speed(const struct plan_node *node); /* a guess, if it is not known */

bool plan_supports(const struct plan_node *node, const struct layer_cost *unit);

/* Whether a unit has any work along that axis. */
static inline bool unit_has_axis(const struct layer_cost *unit, enum axis axis) {
    return unit->parts[axis].weight_bytes + unit->parts[axis].expert_bytes > 0;
}

/* How much of an axis a node has, from 0 to 1. */
double plan_fraction(const struct plan *plan, const struct plan_node *node, enum axis axis);
/* How much of the query heads it leaves to the others that have its KV head. */
double plan_others_queries(const struct plan *plan, const struct plan_node *node);

struct axis_bytes {
    double of[AXIS_COUNT];
    double of_queries; /* among those of the KV heads */
};
/* What each axis takes in those units, when they are whole; and a node's part. */
struct axis_bytes plan_axis_bytes(const struct plan *plan, struct range units, uint32_t n_pages,
                                  uint32_t n_slots);
double plan_part_bytes(const struct plan *plan, const struct plan_node *node,
                       const struct axis_bytes *whole);

/* work.c: the work of one row in a unit, in multiplies by weights. It leaves out attention to
 * earlier positions. */
double unit_row_multiplies(const struct layer_cost *unit);

/* The parts of a step that the members of a group finish together: its work along each axis. */
struct phases {
    double seconds[AXIS_COUNT];
};
struct phases node_phases(const struct plan *plan, const struct plan_node *node,
                          struct step_load load);
double phases_total(struct phases phases);

/* steps.c */
struct step_time {
    double latency_s, period_s; /* through all stages; between steps, when they are full */
    struct bottleneck of_latency, of_period;
    double link_s;            /* of the master's */
    double masters_s, last_s; /* for which it takes up the master's stage, if any, and the last */
    uint32_t n_stages;
};
struct step_time plan_time_step(const struct plan *plan, struct step_load load);
