/* The planner's model of time. docs/internals/planner.md says it in words. */
#include <math.h>

#include "kernels/numbers.h"
#include "master/cluster/plan/parts.h"

enum {
    ROW_MULTIPLE = 12, /* of the CPU kernels' tiles */
    /* No timing may change a logit, so a model that is sensitive to batches is paced by these. */
    FIXED_MIN_ROWS = 48,
    FIXED_OVERHEAD_ROWS = 8,
};
/* A step of many rows takes its multiplies' time, and this much of the time of reading. That is
 * each step's overhead, so it sets the size of a prompt's chunks too. */
#define READ_OVERHEAD 0.9
/* Attention and recurrences multiply floats, at about this share of the rate of the weights'
 * products. */
#define FLOAT_RATE 0.33
/* Nodes of a tensor split wait for whichever was held up last, so each phase runs this long. */
#define LOCK_STEP 1.15
/* What a sum's hop to or from a worker costs beyond an echo's: the threads that carry it have to
 * take a core from those that compute. */
#define BUSY_HOP_S 150e-6
/* What a sum waits, on average, for a node whose cores are always with another program. */
#define CONTENDED_SUM_S 200e-6
#define HAND_OFF_S 40e-6 /* to a device's thread in the master, and back */

/* The parts of a step that nodes of a tensor split finish together: its work along each axis. */
struct phases {
    double seconds[AXIS_COUNT];
};

struct stage_time {
    double busy_s;     /* in which it can take no other step */
    double transit_s;  /* to it and back */
    double sent_bytes; /* by the master */
};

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
                                .keeps_rows = plan->nextn != NULL};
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
    return phases;
}

/* A nextn head attends for every row. Its guesses are left out, as what they gain is unknown. */
static struct phases node_phases(const struct plan *plan, const struct plan_node *node,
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

static double total_seconds(struct phases phases) {
    double seconds = 0;
    for (size_t axis = 0; axis < AXIS_COUNT; axis++)
        seconds += phases.seconds[axis];
    return seconds;
}

double workload_seconds(const struct workload *workload, struct speed speed,
                        struct step_load load) {
    return total_seconds(workload_phases(workload, speed, load, false));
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

static struct stage_time whole_stage(const struct plan *plan, const struct plan_node *node,
                                     struct step_load load) {
    const uint32_t end = node->first_unit + node->n_units;
    const double bytes =
        activation_bytes(plan, node->first_unit, load) + nextn_bytes(plan, end, load);
    const double returned = activation_bytes(plan, end, load);
    const double wire_s = is_remote(node) ? bytes / node->profile.link.bytes_per_s : 0;
    return (struct stage_time){.busy_s = fmax(total_seconds(node_phases(plan, node, load)), wire_s),
                               .transit_s =
                                   one_way_seconds(node, bytes) + one_way_seconds(node, returned),
                               .sent_bytes = is_remote(node) ? bytes : 0};
}

/* The time for which a sum holds up all members. A pair swaps its parts. More members send theirs
 * to the master, which sends the sum to each; all of that shares the master's link. */
static double exchange_seconds(const struct plan *plan, struct members group, double bytes,
                               enum axis axis) {
    double slowest_s = 0, both_s = 0, n_members = 0, n_remote = 0, n_sending = 0, held_s = 0;
    for (const struct plan_node *node = group.first; node < group.end; node++) {
        if (!node->is_partial)
            continue;
        const double hop_s = one_way_seconds(node, bytes) + (is_remote(node) ? BUSY_HOP_S : 0);
        slowest_s = fmax(slowest_s, hop_s);
        both_s += hop_s;
        held_s += plan_speed(node).contention * CONTENDED_SUM_S;
        n_members++;
        n_remote += is_remote(node);
        n_sending += is_remote(node) && node->parts[axis].count > 0;
    }
    const double n_queued = fmax(n_sending - 1, 0) + fmax(n_remote - 1, 0);
    const double queue_s = bytes / master_bytes_per_s(plan);
    return held_s +
           (n_members == 2 ? both_s + n_queued / 2 * queue_s : 2 * slowest_s + n_queued * queue_s);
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

static struct stage_time shared_stage(const struct plan *plan, struct members group,
                                      struct step_load load) {
    struct phases slowest = {0};
    double n_remote = 0;
    for (const struct plan_node *node = group.first; node < group.end; node++) {
        if (!node->is_partial)
            continue;
        const struct phases own = node_phases(plan, node, load);
        for (size_t axis = 0; axis < AXIS_COUNT; axis++)
            slowest.seconds[axis] = fmax(slowest.seconds[axis], own.seconds[axis]);
        n_remote += is_remote(node);
    }
    const double input_bytes = activation_bytes(plan, group.first->first_unit, load);
    const double float_bytes = plan->has_narrow_sums ? sizeof(float) / 2 : sizeof(float);
    struct stage_time stage = {
        .busy_s = LOCK_STEP * total_seconds(slowest),
        .transit_s = exchange_seconds(plan, group, input_bytes * float_bytes / sizeof(float),
                                      AXIS_VOCABULARY),
        .sent_bytes = n_remote * (input_bytes + nextn_bytes(plan, plan->n_units, load))};
    for (size_t axis = 0; axis < AXIS_COUNT; axis++) {
        const struct sums sums = count_sums(plan, group, axis);
        const double bytes = load.n_rows * sums.floats * float_bytes;
        stage.busy_s +=
            sums.count * exchange_seconds(plan, group, bytes / fmax(sums.count, 1), axis);
        stage.sent_bytes += n_remote * bytes;
    }
    return stage;
}

struct step_time {
    double latency_s, period_s; /* through all stages; between steps, when they are full */
    double link_s;              /* of the master's */
    uint32_t n_stages;
};

static void add_stage(struct step_time *step, const struct plan *plan, struct stage_time stage) {
    step->latency_s += stage.busy_s + stage.transit_s;
    step->link_s += stage.sent_bytes / master_bytes_per_s(plan);
    step->period_s = fmax(fmax(step->period_s, stage.busy_s), step->link_s);
    step->n_stages++;
}

static struct step_time time_step(const struct plan *plan, struct step_load load) {
    struct step_time step = {0};
    for (struct members stage = {0}; (stage = plan_next_stage(plan, stage)).count;)
        add_stage(&step, plan,
                  stage.count > 1 ? shared_stage(plan, stage, load)
                                  : whole_stage(plan, stage.first, load));
    return step;
}

struct pacing plan_pacing(const struct plan *plan) {
    enum { MANY = 1024 };
    const struct step_time once =
        time_step(plan, (struct step_load){.n_rows = MANY, .n_sequences = 1});
    for (size_t i = 0; plan->is_batch_sensitive && i < plan->n_nodes; i++)
        if (plan->nodes[i].n_units && plan->nodes[i].is_cpu)
            return (struct pacing){.n_stages = once.n_stages,
                                   .min_rows = FIXED_MIN_ROWS,
                                   .max_rows = plan->max_step_rows,
                                   .overhead_rows = FIXED_OVERHEAD_ROWS};
    const struct step_time twice =
        time_step(plan, (struct step_load){.n_rows = 2 * MANY, .n_sequences = 1});
    const double row_s = (twice.period_s - once.period_s) / MANY;
    return (struct pacing){.n_stages = once.n_stages,
                           .min_rows = 1,
                           .max_rows = plan->max_step_rows,
                           .overhead_rows = row_s > 0 ? fmax(once.period_s / row_s - MANY, 0) : 0};
}

/* Filling the pipeline costs a chunk for each further stage, and each chunk has its overhead. */
uint32_t pacing_rows(const struct pacing *pacing, size_t n_prompt) {
    if (pacing->n_stages < 2)
        return pacing->max_rows;
    const double best = sqrt((double)n_prompt * pacing->overhead_rows / (pacing->n_stages - 1));
    const size_t n_rows = max_size((size_t)fmin(best + 1, pacing->max_rows), pacing->min_rows);
    return (uint32_t)min_size(round_up(n_rows, ROW_MULTIPLE), pacing->max_rows);
}

/* Enough that the step's overhead is no more than a fifth of it. */
uint32_t pacing_shared_rows(const struct pacing *pacing) {
    const size_t n_rows = max_size((size_t)fmin(4 * pacing->overhead_rows, pacing->max_rows),
                                   max_size(pacing->min_rows, 2 * ROW_MULTIPLE));
    return (uint32_t)min_size(round_up(n_rows, ROW_MULTIPLE), pacing->max_rows);
}

static struct rate predict_prompt(const struct plan *plan) {
    const struct pacing pacing = plan_pacing(plan);
    const double n_steps = (double)divide_up(USUAL_PROMPT, pacing_rows(&pacing, USUAL_PROMPT));
    struct step_load load = {
        .n_rows = USUAL_PROMPT / n_steps, .n_sequences = 1, .position = USUAL_PROMPT / 2.0};
    const struct step_time step = time_step(plan, load);
    load.n_outputs = 1;
    const double seconds = (n_steps - 1) * step.period_s + time_step(plan, load).latency_s;
    return (struct rate){USUAL_PROMPT / seconds, n_steps * step.link_s / seconds};
}

/* Sequences go round in a group for each stage. */
static struct rate predict_answers(const struct plan *plan, uint32_t n_sequences) {
    const double group =
        fmin(ceil((double)n_sequences / plan_pacing(plan).n_stages), plan->max_step_rows);
    const double n_groups = ceil(n_sequences / group), n = n_sequences / n_groups;
    const struct step_load load = {
        .n_rows = n, .n_outputs = n, .n_sequences = n, .position = USUAL_ANSWER / 2.0};
    const struct step_time step = time_step(plan, load);
    const double seconds = fmax(step.latency_s, n_groups * step.period_s);
    return (struct rate){n_sequences / seconds, n_groups * step.link_s / seconds};
}

struct prediction plan_predict(const struct plan *plan) {
    struct prediction all = {.prompt = predict_prompt(plan),
                             .answer = predict_answers(plan, 1),
                             .sequences = predict_answers(plan, USUAL_SEQUENCES)};
    all.seconds = USUAL_PROMPT / all.prompt.tokens_per_s + USUAL_ANSWER / all.answer.tokens_per_s;
    return all;
}
