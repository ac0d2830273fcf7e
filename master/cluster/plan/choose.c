/* -sm auto. It tries each node alone. Then it tries each way of splitting: single nodes, one group,
 * and pipelines of groups from the largest down. Each way starts with all nodes and drops them. Of
 * a few nodes it always drops the one that is missed least. Of many it drops the slowest, several
 * at a time, so that the search stays short. Last, it offers the output to the nodes that could
 * have nothing with it.
 *
 * A later plan must be clearly faster to win, and nodes that are nearly alike go in the order of
 * the list. So a small change in a measurement seldom changes the choice. */
#include <assert.h>
#include <math.h>

#include "kernels/numbers.h"
#include "master/cluster/plan/parts.h"

/* Simpler plans come first, and a later one must be this much faster. */
#define MARGIN 1.03
/* A split must gain this much more on one node, since its speed rests on more measurements. */
#define SPLIT_MARGIN 1.05
#define LIKE_LAG 1.15 /* the most by which the lags of two nodes differ, if they count as alike */
enum {
    MAX_TRIED_DROPS = 12,      /* of more nodes, the slowest go without a trial of each */
    MAX_TRIED_GROUP_DROPS = 6, /* the same for pipelines of groups, of which there are many */
    DROP_DIVISOR = 8,          /* at most this part of them go at a time */
    USUAL_GROUP = 4,
};

struct way {
    enum split_mode mode;
    uint32_t group_size;
    bool favours_fastest, favours_answers, offers_output;
};

static const uint32_t group_sizes[] = {32, 24, 16, 12, 8, 7, 6, 5, 4, 3, 2};

/* The best plan's excluded nodes are the marked ones. */
struct search {
    struct plan *plan;
    uint32_t n_context;
    struct way best_way;
    double best_seconds;
};

static void set_way(struct plan *plan, struct way way) {
    plan->mode = way.mode;
    plan->group_size = way.group_size;
    plan->favours_fastest = way.favours_fastest;
    plan->favours_answers = way.favours_answers;
    plan->offers_output = way.offers_output;
}

static void restore_best(const struct search *search) {
    struct plan *plan = search->plan;
    set_way(plan, search->best_way);
    for (size_t i = 1; i < plan->n_nodes; i++)
        plan->nodes[i].is_excluded = plan->nodes[i].is_marked;
}

static double try_plan(struct search *search) {
    struct plan *plan = search->plan;
    const double seconds =
        plan_place(plan, search->n_context) ? plan_predict(plan).seconds : INFINITY;
    if (seconds * MARGIN < search->best_seconds) {
        search->best_seconds = seconds;
        search->best_way = (struct way){.mode = plan->mode,
                                        .group_size = plan->group_size,
                                        .favours_fastest = plan->favours_fastest,
                                        .favours_answers = plan->favours_answers,
                                        .offers_output = plan->offers_output};
        for (size_t i = 1; i < plan->n_nodes; i++)
            plan->nodes[i].is_marked = plan->nodes[i].is_excluded;
    }
    return seconds;
}

/* The time for its part of a token's layer in a usual group, with two sums on its link. */
static double lag_of(const struct plan *plan, const struct plan_node *node) {
    const struct layer_cost *layer = &plan->units[(plan->n_units - 1) / 2];
    const struct link_speed link = node->profile.link;
    const double part_s = (double)plan_unit_bytes(plan, (plan->n_units - 1) / 2, 0) / USUAL_GROUP /
                          plan_speed(node).read_bytes_per_s;
    const double wire_s =
        link.bytes_per_s > 0 ? (double)layer->input_width * sizeof(float) / link.bytes_per_s : 0;
    return part_s + (node->can_link ? 1 : 2) * (link.round_trip_s + 2 * wire_s);
}

static double worst_lag(const struct plan *plan) {
    double worst = 0;
    for (const struct plan_node *node = plan->nodes + 1; node < plan->nodes + plan->n_nodes; node++)
        worst = fmax(worst, node->is_excluded ? 0 : lag_of(plan, node));
    return worst;
}

/* Drops up to `most` of those that are like the slowest, from the end. Returns how many. */
static size_t drop_slowest(struct plan *plan, size_t most) {
    const double worst = worst_lag(plan);
    size_t n_dropped = 0;
    for (struct plan_node *node = plan->nodes + plan->n_nodes - 1;
         node > plan->nodes && n_dropped < most; node--)
        if (!node->is_excluded && LIKE_LAG * lag_of(plan, node) >= worst) {
            node->is_excluded = true;
            n_dropped++;
        }
    assert(n_dropped > 0);
    return n_dropped;
}

static void drop_least_missed(struct search *search) {
    struct plan *plan = search->plan;
    struct plan_node *least_missed = NULL;
    double best_seconds = INFINITY;
    for (struct plan_node *node = plan->nodes + 1; node < plan->nodes + plan->n_nodes; node++) {
        if (node->is_excluded)
            continue;
        node->is_excluded = true;
        const double seconds = try_plan(search);
        node->is_excluded = false;
        if (!least_missed || seconds < best_seconds) {
            least_missed = node;
            best_seconds = seconds;
        }
    }
    if (least_missed)
        least_missed->is_excluded = true;
}

/* Returns how many there are. */
static size_t include_all(struct plan *plan) {
    size_t count = 0;
    for (struct plan_node *node = plan->nodes + 1; node < plan->nodes + plan->n_nodes; node++) {
        node->is_excluded = node->free_bytes == 0;
        count += !node->is_excluded;
    }
    return count;
}

/* With drafts, an answer too goes at the pace of the slowest stage, and that often has the output.
 */
static void try_for_answers(struct search *search) {
    struct plan *plan = search->plan;
    if (plan->drafter.hit_rate == 0)
        return;
    plan->favours_answers = true;
    try_plan(search);
    plan->favours_answers = false;
}

/* A pipeline of groups drops down to whole groups, and keeps at least two. */
static void try_way(struct search *search, struct way way) {
    const size_t size = max_size(way.group_size, 1);
    size_t n_left = include_all(search->plan);
    if (way.group_size >= n_left)
        return;
    set_way(search->plan, way);
    try_plan(search);
    try_for_answers(search);
    while (n_left > (way.group_size ? size + 1 : 2)) {
        if (n_left <= MAX_TRIED_DROPS && (!way.group_size || n_left <= MAX_TRIED_GROUP_DROPS)) {
            drop_least_missed(search);
            n_left--;
            continue;
        }
        const size_t n_wanted = (n_left - max_size(n_left / DROP_DIVISOR, 1)) / size * size;
        if (n_wanted <= size)
            return;
        n_left -= drop_slowest(search->plan, n_left - n_wanted);
        while (n_left % size > 0)
            n_left -= drop_slowest(search->plan, n_left % size);
        try_plan(search);
    }
}

/* A master that is listed after the node cannot come before it, except by taking what is left. */
static void offer_output(struct search *search, struct plan_node *node) {
    struct plan *plan = search->plan;
    restore_best(search);
    plan->offers_output = true;
    node->is_excluded = false;
    try_plan(search);
    for (size_t i = 1; i < plan->n_nodes; i++)
        plan->nodes[i].is_excluded |= plan->nodes[i].is_master;
    try_plan(search);
}

bool plan_choose(struct plan *plan, uint32_t n_context) {
    struct search search = {.plan = plan,
                            .n_context = n_context,
                            .best_way = {.mode = SPLIT_LAYER},
                            .best_seconds = INFINITY};
    plan->has_shares = false;
    plan->was_chosen = true;
    set_way(plan, search.best_way);
    for (size_t i = 1; i < plan->n_nodes; i++)
        plan->nodes[i].is_marked = false;
    for (size_t alone = 1; alone < plan->n_nodes; alone++) {
        for (size_t i = 1; i < plan->n_nodes; i++)
            plan->nodes[i].is_excluded = i != alone;
        try_plan(&search);
    }
    search.best_seconds /= SPLIT_MARGIN;
    try_way(&search, (struct way){.mode = SPLIT_LAYER});
    try_way(&search, (struct way){.mode = SPLIT_LAYER, .favours_fastest = true});
    if (!plan->bars_tensor)
        try_way(&search, (struct way){.mode = SPLIT_TENSOR});
    for (size_t i = 0; i < COUNT_OF(group_sizes) && !plan->bars_tensor; i++)
        try_way(&search, (struct way){.mode = SPLIT_TENSOR, .group_size = group_sizes[i]});
    restore_best(&search);
    try_for_answers(&search);
    for (size_t i = 1; i < plan->n_nodes; i++)
        if (!plan_supports(&plan->nodes[i], &plan->units[plan->n_units - 2]))
            offer_output(&search, &plan->nodes[i]);
    restore_best(&search);
    return plan_place(plan, n_context);
}
