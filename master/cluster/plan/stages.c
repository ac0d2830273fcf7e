/* A plan as a pipeline of stages, each a node or a tensor group.
 *
 * Placing takes three turns. First the nodes are put in stages, in the order of the list. Then
 * layers.c gives each stage a run of units, as if a group were one node with all of its members'
 * speed and memory. Last, tensor.c deals each group's units out among its members.
 *
 * A group holds less than its members' memory suggests, since some weights are repeated, a head
 * cannot be cut, and a member may lack an operation. So where a deal fails, that group is limited
 * to as many units as it could deal, and the second turn starts again. Each round lowers a limit,
 * and the master takes what is left, so this ends. */
#include <assert.h>

#include "master/cluster/plan/parts.h"

static bool takes_part(const struct plan *plan, const struct plan_node *node, bool skips_master) {
    return !node->is_excluded && !(node->is_master && skips_master) &&
           (plan->has_shares ? node->share > 0 : node->free_bytes > 0);
}

/* A group that holds units stays together, however many members it has lost. */
static bool joins(const struct plan *plan, const struct plan_node *leader, uint32_t n_members,
                  const struct plan_node *node) {
    if (plan->mode != SPLIT_TENSOR || plan->group_size == 0)
        return plan->mode == SPLIT_TENSOR;
    if (node->held.count > 0 && leader->stage.held.count > 0)
        return node->held.first == leader->stage.held.first;
    return n_members < plan->group_size &&
           (!plan->was_chosen || node->can_link == leader->can_link);
}

static void form_stages(struct plan *plan, bool skips_master) {
    struct plan_node *leader = NULL;
    uint32_t n_members = 0;
    plan->nodes[0].stage = (struct planned_stage){.span = 1, .held = plan->nodes[0].held};
    for (struct plan_node *node = plan->nodes + 1; node < plan->nodes + plan->n_nodes; node++) {
        node->stage = (struct planned_stage){.max_units = plan->n_units};
        node->is_in_stage = takes_part(plan, node, skips_master);
        if (!node->is_in_stage)
            continue;
        if (!leader || !joins(plan, leader, n_members, node)) {
            leader = node;
            n_members = 0;
        }
        n_members++;
        leader->stage.span = (uint32_t)(node - leader) + 1;
        if (node->held.count > 0)
            leader->stage.held = node->held;
    }
}

/* The most units that it can deal, of those at the end of its run, which it could not. */
static uint32_t most_dealt(struct plan *plan, struct plan_node *leader, struct range units,
                           uint32_t n_context, bool heeds_memory) {
    uint32_t enough = 0, too_many = units.count;
    while (enough + 1 < too_many) {
        const uint32_t count = (enough + too_many + 1) / 2;
        const struct range last = {.first = units.first + units.count - count, .count = count};
        *(deal_group(plan, leader, last, n_context, heeds_memory) ? &enough : &too_many) = count;
    }
    return enough;
}

static bool deal_groups(struct plan *plan, uint32_t n_context, bool heeds_memory) {
    bool are_all_dealt = true;
    for (struct plan_node *node = plan->nodes + 1; node < plan->nodes + plan->n_nodes; node++) {
        const struct range units = {.first = node->first_unit, .count = node->n_units};
        if (node->stage.span < 2 || units.count == 0 ||
            deal_group(plan, node, units, n_context, heeds_memory))
            continue;
        assert(units.count <= node->stage.max_units);
        node->stage.max_units = most_dealt(plan, node, units, n_context, heeds_memory);
        are_all_dealt = false;
    }
    return are_all_dealt;
}

/* Returns how many units leave the master. */
static uint32_t place_after(struct plan *plan, uint32_t n_kept, bool skips_master,
                            uint32_t n_context, bool heeds_memory) {
    form_stages(plan, skips_master);
    do
        share_layers(plan, n_kept, n_context, heeds_memory);
    while (!deal_groups(plan, n_context, heeds_memory));
    uint32_t n_offloaded = plan->n_units;
    for (const struct plan_node *node = plan->nodes; node < plan->nodes + plan->n_nodes; node++)
        if (node == plan->nodes || (node->is_master && !node->is_partial))
            n_offloaded -= node->n_units;
    return n_offloaded;
}

static bool is_master_listed(const struct plan *plan) {
    for (size_t i = 1; i < plan->n_nodes; i++)
        if (plan->nodes[i].is_master && !plan->nodes[i].is_excluded)
            return true;
    return false;
}

void place_stages(struct plan *plan, uint32_t n_context, bool heeds_memory) {
    if (place_after(plan, 0, false, n_context, heeds_memory) > plan->max_offloaded ||
        (plan->nodes[0].n_units && is_master_listed(plan)))
        place_after(plan, plan_least_kept(plan), true, n_context, heeds_memory);
}

struct members plan_next_stage(const struct plan *plan, struct members previous) {
    const struct plan_node *end = plan->nodes + plan->n_nodes;
    struct members stage = {.first = previous.end ? previous.end : plan->nodes};
    while (stage.first < end && stage.first->n_units == 0)
        stage.first++;
    stage.end = stage.first;
    for (const struct plan_node *node = stage.first; node < end; node++) {
        if (node->n_units == 0)
            continue;
        if (node->first_unit != stage.first->first_unit)
            break;
        stage.end = node + 1;
        stage.count++;
    }
    return stage;
}
