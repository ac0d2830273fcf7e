/* How long a step takes through a plan's stages, and what holds it up.
 *
 * A step has a latency, from the master and back to it, and a period, at which steps can follow one
 * another. The first is the sum of all stages and hops. The second is the longest that any one
 * stage or link is taken up, and the master's link carries all that is not sent directly.
 *
 * Only the links between the master and each node are measured. A direct link between two nodes is
 * taken to be like the worse of theirs, as it is where all hang on one switch. */
#include <math.h>

#include "master/cluster/plan/exchange.h"
#include "master/cluster/plan/parts.h"

/* The members of a group wait for whichever was held up last, so each phase runs this long. */
#define LOCK_STEP 1.15
/* What a sum's hop between the master and a worker costs beyond an echo's: the threads that carry
 * it have to take a core from those that compute. */
#define BUSY_HOP_S 150e-6
/* What a sum waits, on average, for a node whose cores are always with another program. */
#define CONTENDED_SUM_S 200e-6
#define HAND_OFF_S 40e-6 /* to a device's thread in the master, and back */

/* NULL after the last. */
static const struct plan_node *next_member(struct members stage, const struct plan_node *node) {
    while (++node < stage.end)
        if (node->n_units > 0)
            return node;
    return NULL;
}

static bool is_remote(const struct plan_node *node) {
    return node->profile.link.bytes_per_s > 0;
}

/* Half of a round trip, with `bytes` in it. */
static double one_way_seconds(const struct plan_node *node, double bytes) {
    const struct link_speed *link = &node->profile.link;
    return is_remote(node) ? link->round_trip_s / 2 + bytes / link->bytes_per_s : HAND_OFF_S / 2;
}

/* The master's link is taken to be as fast as the fastest path from it. */
static double master_bytes_per_s(const struct plan *plan) {
    double fastest = 1;
    for (size_t i = 0; i < plan->n_nodes; i++)
        fastest = fmax(fastest, plan->nodes[i].profile.link.bytes_per_s);
    return fastest;
}

/* Of those that enter a unit. */
static double activation_bytes(const struct plan *plan, uint32_t unit, struct step_load load) {
    return unit < plan->n_units ? load.n_rows * plan->units[unit].input_width * sizeof(float) : 0;
}

/* A nextn head on the last stage is sent every row too. */
static double nextn_bytes(const struct plan *plan, uint32_t end_unit, struct step_load load) {
    return plan->nextn && end_unit == plan->n_units
               ? load.n_rows * plan->nextn->input_width * sizeof(float)
               : 0;
}

static double count_remote(struct members stage) {
    double count = 0;
    for (const struct plan_node *node = stage.first; node; node = next_member(stage, node))
        count += is_remote(node);
    return count;
}

static bool has_master(struct members stage) {
    for (const struct plan_node *node = stage.first; node; node = next_member(stage, node))
        if (node->is_master)
            return true;
    return false;
}

static bool can_all_link(struct members stage) {
    for (const struct plan_node *node = stage.first; node; node = next_member(stage, node))
        if (!node->can_link)
            return false;
    return true;
}

static bool sums_directly(struct members stage) {
    return stage.count > 1 && count_remote(stage) > 0 && can_all_link(stage);
}

static bool hands_off_directly(struct members from, struct members to) {
    return from.count > 0 && to.count > 0 && can_all_link(from) && can_all_link(to) &&
           count_remote(from) == from.count && count_remote(to) == to.count;
}

/* The longest round trip and the lowest rate, of that link and the stage's. */
static struct link_speed worst_link(struct link_speed worst, struct members stage) {
    for (const struct plan_node *node = stage.first; node; node = next_member(stage, node)) {
        const struct link_speed link = node->profile.link;
        worst.round_trip_s = fmax(worst.round_trip_s, link.round_trip_s);
        if (is_remote(node) && (worst.bytes_per_s == 0 || link.bytes_per_s < worst.bytes_per_s))
            worst.bytes_per_s = link.bytes_per_s;
    }
    return worst;
}

static const struct plan_node *worst_linked(struct members stage, double bytes) {
    const struct plan_node *worst = stage.first;
    for (const struct plan_node *node = stage.first; node; node = next_member(stage, node))
        if (one_way_seconds(node, bytes) > one_way_seconds(worst, bytes))
            worst = node;
    return worst;
}

/* A pair swaps its parts through the master. More members send theirs to the master, which sends
 * the sum to each; all of that shares the master's link. */
static double relayed_sum_seconds(const struct plan *plan, struct members group, double bytes,
                                  enum axis axis) {
    double slowest_s = 0, both_s = 0, n_sending = 0;
    for (const struct plan_node *node = group.first; node; node = next_member(group, node)) {
        const double hop_s = one_way_seconds(node, bytes) + (is_remote(node) ? BUSY_HOP_S : 0);
        slowest_s = fmax(slowest_s, hop_s);
        both_s += hop_s;
        n_sending += is_remote(node) && node->parts[axis].count > 0;
    }
    const double n_queued = fmax(n_sending - 1, 0) + fmax(count_remote(group) - 1, 0);
    const double queue_s = bytes / master_bytes_per_s(plan);
    return group.count == 2 ? both_s + n_queued / 2 * queue_s : 2 * slowest_s + n_queued * queue_s;
}

/* The time for which a sum holds up all members. */
static double sum_seconds(const struct plan *plan, struct members group, double bytes,
                          enum axis axis) {
    double held_s = 0;
    for (const struct plan_node *node = group.first; node; node = next_member(group, node))
        held_s += plan_speed(node).contention * CONTENDED_SUM_S;
    return held_s + (sums_directly(group)
                         ? exchange_direct_seconds(worst_link((struct link_speed){0}, group),
                                                   group.count, bytes)
                         : relayed_sum_seconds(plan, group, bytes, axis));
}

struct sums {
    double count, floats; /* the second of all of them, for one row */
};

static struct sums count_sums(const struct plan *plan, struct members group, enum axis axis) {
    struct sums sums = {0};
    for (uint32_t unit = group.first->first_unit;
         unit < group.first->first_unit + group.first->n_units; unit++) {
        const struct layer_cost *cost = unit + 1 < plan->n_units ? &plan->units[unit] : plan->nextn;
        sums.count += cost ? cost->parts[axis].n_sums : 0;
        sums.floats += cost ? cost->parts[axis].summed_floats : 0;
    }
    return sums;
}

struct stage_time {
    double compute_s, sums_s;
    double sent_bytes; /* by the master, for the sums */
    const struct plan_node *slowest;
};

static struct stage_time time_stage(const struct plan *plan, struct members stage,
                                    struct step_load load) {
    struct stage_time time = {.slowest = stage.first};
    struct phases longest = {0};
    double slowest_s = 0;
    for (const struct plan_node *node = stage.first; node; node = next_member(stage, node)) {
        const struct phases own = node_phases(plan, node, load);
        for (size_t axis = 0; axis < AXIS_COUNT; axis++)
            longest.seconds[axis] = fmax(longest.seconds[axis], own.seconds[axis]);
        time.slowest = phases_total(own) > slowest_s ? node : time.slowest;
        slowest_s = fmax(slowest_s, phases_total(own));
    }
    time.compute_s = (stage.count > 1 ? LOCK_STEP : 1) * phases_total(longest);
    const double float_bytes = plan->has_narrow_sums ? sizeof(float) / 2 : sizeof(float);
    for (size_t axis = 0; stage.count > 1 && axis < AXIS_COUNT; axis++) {
        const struct sums sums = count_sums(plan, stage, axis);
        const double bytes = load.n_rows * sums.floats * float_bytes;
        if (sums.count > 0)
            time.sums_s += sums.count * sum_seconds(plan, stage, bytes / sums.count, axis);
        time.sent_bytes += sums_directly(stage) ? 0 : count_remote(stage) * bytes;
    }
    return time;
}

/* The way of a step's activations into a stage, or from the last one to the master. */
struct hop {
    double bytes, seconds;
    double wire_s;      /* for which it takes up a node's link */
    double processor_s; /* of each of the two stages */
    double sent_bytes;  /* by the master */
};

/* The master sends a copy to each member of the stage, or is sent one by each. */
static struct hop masters_hop(const struct plan *plan, struct members stage, double bytes) {
    if (stage.count == 0)
        return (struct hop){0};
    const struct plan_node *worst = worst_linked(stage, bytes);
    const double n_remote = count_remote(stage);
    const double queue_s = fmax(n_remote - 1, 0) * bytes / master_bytes_per_s(plan);
    const double busy_s = stage.count > 1 && n_remote > 0 ? BUSY_HOP_S : 0;
    return (struct hop){.bytes = bytes,
                        .seconds = one_way_seconds(worst, bytes) + queue_s + busy_s,
                        .wire_s = is_remote(worst) ? bytes / worst->profile.link.bytes_per_s : 0,
                        .sent_bytes = n_remote * bytes};
}

/* Each member of a stage sends to as few of the next one's as will do. Meanwhile the master hears
 * that the step is done, and tells the next stage to start. */
static struct hop direct_hop(const struct plan *plan, struct members from, struct members to,
                             double bytes) {
    const struct link_speed link = worst_link(worst_link((struct link_speed){0}, from), to);
    const double n_copies = ceil((double)to.count / from.count);
    const double told_s = masters_hop(plan, from, 0).seconds + masters_hop(plan, to, 0).seconds;
    return (struct hop){.bytes = bytes,
                        .seconds = fmax(exchange_direct_seconds(link, 2, n_copies * bytes), told_s),
                        .wire_s = n_copies * bytes / link.bytes_per_s,
                        .processor_s = exchange_processor_seconds(1, bytes)};
}

static struct hop time_hop(const struct plan *plan, struct members from, struct members to,
                           struct step_load load) {
    const uint32_t first = to.count ? to.first->first_unit : plan->n_units;
    const double bytes = activation_bytes(plan, first, load);
    const double of_nextn = to.count ? nextn_bytes(plan, first + to.first->n_units, load) : 0;
    if (hands_off_directly(from, to)) {
        struct hop hop = direct_hop(plan, from, to, bytes);
        hop.sent_bytes = to.count * of_nextn;
        hop.seconds += hop.sent_bytes / master_bytes_per_s(plan);
        return hop;
    }
    const struct hop back = masters_hop(plan, from, bytes);
    struct hop hop = masters_hop(plan, to, bytes + of_nextn);
    hop.seconds += back.seconds;
    hop.wire_s = fmax(hop.wire_s, back.wire_s);
    return hop;
}

/* A node has its next step waiting. A group is sent one only when it has finished the last. */
static double turnaround_seconds(const struct plan *plan, struct members stage, struct hop in) {
    if (stage.count < 2)
        return 0;
    const double bytes = in.sent_bytes / fmax(count_remote(stage), 1);
    return masters_hop(plan, stage, 0).seconds + masters_hop(plan, stage, bytes).seconds;
}

/* What the latency is made of, kind by kind. */
struct delays {
    double total_s[BOTTLENECK_KIND_COUNT];
    struct bottleneck largest[BOTTLENECK_KIND_COUNT]; /* with seconds for their shares */
};

static struct bottleneck blame(const struct plan *plan, enum bottleneck_kind kind,
                               const struct plan_node *node, double seconds) {
    return (struct bottleneck){
        .kind = kind, .node = (size_t)(node - plan->nodes), .share = seconds};
}

static void add_delay(struct step_time *step, struct delays *delays, struct bottleneck delay) {
    step->latency_s += delay.share;
    delays->total_s[delay.kind] += delay.share;
    if (delay.share > delays->largest[delay.kind].share)
        delays->largest[delay.kind] = delay;
}

/* `cause` has its own seconds, of those for which a stage or a link is taken up. */
static void limit_period(struct step_time *step, struct bottleneck cause, double seconds) {
    if (seconds <= step->period_s)
        return;
    step->period_s = seconds;
    step->of_period = cause;
    step->of_period.share /= seconds;
}

static void add_hop(struct step_time *step, struct delays *delays, const struct plan *plan,
                    struct members from, struct members to, struct hop hop) {
    struct bottleneck cause =
        blame(plan, BOTTLENECK_HAND_OFF, from.count ? worst_linked(from, hop.bytes) : plan->nodes,
              hop.seconds);
    cause.peer = to.count ? (size_t)(worst_linked(to, hop.bytes) - plan->nodes) : 0;
    add_delay(step, delays, cause);
    step->link_s += hop.sent_bytes / master_bytes_per_s(plan);
    cause.share = hop.wire_s;
    limit_period(step, cause, hop.wire_s);
}

struct step_time plan_time_step(const struct plan *plan, struct step_load load) {
    struct step_time step = {0};
    struct delays delays = {0};
    struct members stage = plan_next_stage(plan, (struct members){0});
    struct hop in = time_hop(plan, (struct members){0}, stage, load);
    add_hop(&step, &delays, plan, (struct members){0}, stage, in);
    for (; stage.count > 0; step.n_stages++) {
        const struct members next = plan_next_stage(plan, stage);
        const struct hop out = time_hop(plan, stage, next, load);
        const struct stage_time time = time_stage(plan, stage, load);
        const struct bottleneck work = blame(plan, BOTTLENECK_NODE, time.slowest, time.compute_s);
        const struct bottleneck sums =
            blame(plan, BOTTLENECK_SUMS,
                  worst_linked(stage, activation_bytes(plan, stage.first->first_unit, load)),
                  time.sums_s);
        const double busy_s = time.compute_s + time.sums_s +
                              (in.processor_s + out.processor_s) / 2 +
                              turnaround_seconds(plan, stage, in);
        add_delay(&step, &delays, work);
        add_delay(&step, &delays, sums);
        limit_period(&step, time.sums_s > time.compute_s ? sums : work, busy_s);
        add_hop(&step, &delays, plan, stage, next, out);
        step.link_s += time.sent_bytes / master_bytes_per_s(plan);
        step.masters_s += has_master(stage) ? busy_s : 0;
        step.last_s = busy_s;
        stage = next;
        in = out;
    }
    limit_period(&step, blame(plan, BOTTLENECK_MASTER_LINK, plan->nodes, step.link_s), step.link_s);
    size_t most = 0;
    for (size_t kind = 0; kind < BOTTLENECK_KIND_COUNT; kind++)
        most = delays.total_s[kind] > delays.total_s[most] ? kind : most;
    step.of_latency = delays.largest[most];
    step.of_latency.share = delays.total_s[most] / step.latency_s;
    return step;
}
