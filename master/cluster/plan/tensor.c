/* The parts of one tensor group. Each axis is dealt out by itself, a piece at a time, each piece to
 * the node that would finish it first and has the room.
 *
 * Nodes wait for each other after the work along each axis, so a node with fewer heads gains
 * nothing by more FFN rows. Those make up for heads only in shares by hand, and for memory.
 *
 * A group may have more members than the model has KV heads. Several members can then keep the same
 * KV head and divide its query heads. Each of them makes and caches that head's keys and values, so
 * this is done only where it shortens the slowest member's attention, and all else still fits. */
#include <assert.h>
#include <math.h>

#include "kernels/numbers.h"
#include "master/cluster/plan/parts.h"

enum { PIECES_PER_NODE = 32 };
#define REPEAT_MARGIN 1.05 /* by which repeating KV heads must speed attention up */

struct deal {
    struct plan *plan;
    struct plan_node *first, *end; /* among which the members are */
    struct range units;
    bool heeds_memory;
    struct axis_bytes bytes;
    struct axis_bytes layer_weight_bytes; /* without state, the output and what all repeat */
    uint32_t pieces[AXIS_COUNT];
};

/* In the order of dealing: the coarsest pieces first, and last what makes up for the rest. */
static const struct axis_rule {
    enum axis axis;
    bool is_of_rows; /* every member has some; of heads it may have none */
} rules[] = {
    {.axis = AXIS_KV_HEADS},
    {.axis = AXIS_RECURRENT_HEADS},
    {.axis = AXIS_VOCABULARY, .is_of_rows = true},
    {.axis = AXIS_FFN, .is_of_rows = true},
};

/* Of the unit that gives the axis its size. */
static uint32_t n_experts_along(const struct plan *plan, enum axis axis) {
    for (uint32_t unit = 0; unit < plan->n_units; unit++)
        if (plan->units[unit].parts[axis].n_experts)
            return plan->units[unit].parts[axis].n_experts;
    return 0;
}

/* Only the last group has any of the vocabulary. */
static uint32_t size_along(const struct deal *deal, enum axis axis) {
    const bool has_output = deal->units.first + deal->units.count == deal->plan->n_units;
    return axis == AXIS_VOCABULARY && !has_output ? 0 : deal->plan->axis_sizes[axis];
}

/* Whole strips where they are fine enough, since a worker's cache holds those. */
static uint32_t piece_of(const struct plan *plan, struct axis_rule rule, size_t n_members) {
    const uint32_t size = plan->axis_sizes[rule.axis], n_experts = n_experts_along(plan, rule.axis);
    if (n_experts)
        return size / n_experts;
    uint32_t piece = rule.is_of_rows ? STRIP_LENGTH : 1;
    while (piece > WEIGHT_ROW_ALIGNMENT && size / piece < PIECES_PER_NODE * n_members)
        piece /= 2;
    return piece;
}

static double weight_of(const struct deal *deal, const struct plan_node *node) {
    if (!node->is_in_stage)
        return 0;
    if (deal->plan->has_shares)
        return node->share;
    return deal->heeds_memory ? plan_speed(node).read_bytes_per_s : (double)node->free_bytes;
}

static bool is_willing(const struct deal *deal, const struct plan_node *node) {
    for (uint32_t unit = deal->units.first; unit < deal->units.first + deal->units.count; unit++)
        if (!plan_allows(deal->plan, node, unit))
            return false;
    return weight_of(deal, node) > 0;
}

static bool has_room(const struct deal *deal, const struct plan_node *node) {
    return !deal->heeds_memory ||
           (double)deal->plan->work_bytes + plan_part_bytes(deal->plan, node, &deal->bytes) <
               (double)node->free_bytes;
}

/* Gives each member its first piece of each axis of rows. Returns how many members there are. */
static uint32_t enrol(const struct deal *deal) {
    struct plan *plan = deal->plan;
    uint32_t n_members = 0;
    for (struct plan_node *node = deal->first; node < deal->end; node++) {
        bool has_rows_left = true;
        for (const struct axis_rule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
            const uint32_t count =
                rule->is_of_rows && size_along(deal, rule->axis) ? deal->pieces[rule->axis] : 0;
            node->parts[rule->axis].count = count;
            has_rows_left &= !count || n_members * count < plan->axis_sizes[rule->axis];
        }
        node->queries = (struct range){0};
        node->is_partial = true; /* so that its parts count for its room */
        node->is_partial = has_rows_left && is_willing(deal, node) && has_room(deal, node);
        node->first_unit = deal->units.first;
        node->n_units = node->is_partial ? deal->units.count : 0;
        n_members += node->is_partial;
    }
    return n_members;
}

static struct plan_node *best_taker(const struct deal *deal, enum axis axis) {
    struct plan *plan = deal->plan;
    const bool makes_up = axis == AXIS_FFN && plan->has_shares && deal->bytes.of[axis] > 0;
    struct plan_node *best = NULL;
    double least = INFINITY;
    for (struct plan_node *node = deal->first; node < deal->end; node++) {
        if (!node->is_partial)
            continue;
        struct range *range = &node->parts[axis];
        range->count += deal->pieces[axis];
        const double load =
            (makes_up ? plan_part_bytes(plan, node, &deal->layer_weight_bytes) : range->count) /
            weight_of(deal, node);
        if ((!best || load < least) && has_room(deal, node)) {
            best = node;
            least = load;
        }
        range->count -= deal->pieces[axis];
    }
    return best;
}

/* The last piece may be short. */
static bool deal_out(const struct deal *deal, struct axis_rule rule, uint32_t n_members) {
    const uint32_t total = size_along(deal, rule.axis), piece = deal->pieces[rule.axis];
    for (uint32_t n_dealt = rule.is_of_rows ? n_members * piece : 0; n_dealt < total;
         n_dealt += piece) {
        struct plan_node *taker = best_taker(deal, rule.axis);
        if (!taker)
            return false;
        taker->parts[rule.axis].count += piece;
    }
    uint32_t first = 0;
    for (struct plan_node *node = deal->first; node < deal->end; node++) {
        struct range *range = &node->parts[rule.axis];
        *range = (struct range){
            .first = first,
            .count = node->is_partial ? (uint32_t)min_size(range->count, total - first) : 0};
        first += range->count;
    }
    assert(first == total);
    return true;
}

/* Among the members from `first` to before `end`, each of which has one already. */
static void deal_queries(const struct deal *deal, struct plan_node *first, struct plan_node *end,
                         uint32_t n_dealt) {
    for (; n_dealt < deal->plan->n_queries_each; n_dealt++) {
        struct plan_node *best = first;
        for (struct plan_node *node = first; node < end; node++)
            if (node->queries.count && (node->queries.count + 1) / weight_of(deal, node) <
                                           (best->queries.count + 1) / weight_of(deal, best))
                best = node;
        best->queries.count++;
    }
    uint32_t next = 0;
    for (struct plan_node *node = first; node < end; node++) {
        node->queries.first = next;
        next += node->queries.count;
        if (node->queries.count == 0 || node->queries.count == deal->plan->n_queries_each)
            node->queries = (struct range){0};
    }
}

static double total_weight(const struct deal *deal, const struct plan_node *first) {
    double total = 0;
    for (const struct plan_node *node = first; node < deal->end; node++)
        total += node->is_partial ? weight_of(deal, node) : 0;
    return total;
}

/* Each KV head goes to a run of members, with about the same weight in each run. */
static void repeat_kv_heads(const struct deal *deal, uint32_t n_members) {
    const uint32_t n_heads = deal->plan->axis_sizes[AXIS_KV_HEADS];
    struct plan_node *node = deal->first;
    for (uint32_t head = 0; head < n_heads; head++) {
        while (!node->is_partial)
            node++;
        const uint32_t n_later = n_heads - head - 1;
        struct plan_node *first = node;
        uint32_t n_takers = 0;
        for (double due = total_weight(deal, first) / (n_later + 1); n_members > n_later; node++) {
            if (!node->is_partial)
                continue;
            if (n_takers > 0 && n_later > 0 && due < weight_of(deal, node) / 2)
                break;
            const bool takes = n_takers < deal->plan->n_queries_each;
            node->parts[AXIS_KV_HEADS] = (struct range){.first = head, .count = takes};
            node->queries.count = takes;
            n_takers += takes;
            n_members--;
            due -= weight_of(deal, node);
        }
        deal_queries(deal, first, node, n_takers);
    }
}

/* In proportion to the time of the slowest member's attention. Infinite if one lacks the room. */
static double attention_load(const struct deal *deal) {
    const struct axis_bytes *weights = &deal->layer_weight_bytes;
    double most = 0;
    for (const struct plan_node *node = deal->first; node < deal->end; node++) {
        if (!node->is_partial)
            continue;
        const double bytes =
            plan_fraction(deal->plan, node, AXIS_KV_HEADS) * weights->of[AXIS_KV_HEADS] -
            plan_others_queries(deal->plan, node) * weights->of_queries;
        most = fmax(most, has_room(deal, node) ? bytes / weight_of(deal, node) : INFINITY);
    }
    return most;
}

static bool deal_axes(const struct deal *deal, size_t first_rule, uint32_t n_members) {
    for (size_t i = first_rule; i < COUNT_OF(rules); i++)
        if (!deal_out(deal, rules[i], n_members))
            return false;
    return true;
}

/* If this is false, enrol the members again. */
static bool deal_with_repeats(const struct deal *deal, uint32_t n_members) {
    const uint32_t n_heads = deal->plan->axis_sizes[AXIS_KV_HEADS];
    assert(rules[0].axis == AXIS_KV_HEADS);
    if (n_heads == 0 || n_members <= n_heads || deal->plan->n_queries_each < 2 ||
        !deal_out(deal, rules[0], n_members))
        return false;
    const double plain_load = attention_load(deal);
    repeat_kv_heads(deal, n_members);
    return attention_load(deal) * REPEAT_MARGIN < plain_load && deal_axes(deal, 1, n_members);
}

bool deal_group(struct plan *plan, struct plan_node *leader, struct range units, uint32_t n_context,
                bool heeds_memory) {
    struct plan plain = *plan;
    plain.nextn = NULL; /* shares by hand must give the same cuts with it */
    struct deal deal = {
        .plan = plan,
        .first = leader,
        .end = leader + leader->stage.span,
        .units = units,
        .heeds_memory = heeds_memory,
        .bytes = plan_axis_bytes(plan, units, plan_pages(plan, n_context), plan->n_slots),
        .layer_weight_bytes = plan_axis_bytes(&plain, units, 0, 0)};
    deal.layer_weight_bytes.of[AXIS_VOCABULARY] = deal.layer_weight_bytes.of[AXIS_NONE] = 0;
    size_t n_willing = 0;
    for (const struct plan_node *node = deal.first; node < deal.end; node++)
        n_willing += is_willing(&deal, node);
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        deal.pieces[rules[i].axis] = piece_of(plan, rules[i], n_willing);
    const uint32_t n_members = enrol(&deal);
    if (n_members == 0 ||
        !(deal_with_repeats(&deal, n_members) || deal_axes(&deal, 0, enrol(&deal))))
        return false;
    for (struct plan_node *node = deal.first; n_members == 1 && node < deal.end; node++)
        node->is_partial = false;
    return true;
}
