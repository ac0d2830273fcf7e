/* -sm auto. It tries each node alone; then, for each way of splitting, all nodes, and drops them
 * one by one, always the one that is missed least. Last, it offers the output to the nodes that
 * could have nothing with it. */
#include <math.h>

#include "kernels/numbers.h"
#include "master/cluster/plan/parts.h"

/* Simpler plans come first, and a later one must be this much faster. */
#define MARGIN 1.03
/* A split must gain this much more on one node, since its speed rests on more measurements. */
#define SPLIT_MARGIN 1.05
enum { MAX_TRIED_DROPS = 12 }; /* of more nodes, the slowest goes without a trial of each */

static const struct way {
    enum split_mode mode;
    bool favours_fastest, offers_output;
} ways[] = {
    {.mode = SPLIT_LAYER}, {.mode = SPLIT_LAYER, .favours_fastest = true}, {.mode = SPLIT_TENSOR}};

/* The best plan's excluded nodes are the marked ones. */
struct search {
    struct plan *plan;
    uint32_t n_context;
    struct way best_way;
    double best_seconds;
};

static void set_way(struct plan *plan, struct way way) {
    plan->mode = way.mode;
    plan->group_size = 0;
    plan->favours_fastest = way.favours_fastest;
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
                                        .favours_fastest = plan->favours_fastest,
                                        .offers_output = plan->offers_output};
        for (size_t i = 1; i < plan->n_nodes; i++)
            plan->nodes[i].is_marked = plan->nodes[i].is_excluded;
    }
    return seconds;
}

static void drop_slowest(struct search *search) {
    struct plan *plan = search->plan;
    struct plan_node *slowest = NULL;
    for (struct plan_node *node = plan->nodes + 1; node < plan->nodes + plan->n_nodes; node++)
        if (!node->is_excluded &&
            (!slowest || plan_speed(node).read_bytes_per_s <= plan_speed(slowest).read_bytes_per_s))
            slowest = node;
    if (slowest)
        slowest->is_excluded = true;
    try_plan(search);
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
    struct search search = {
        .plan = plan, .n_context = n_context, .best_way = ways[0], .best_seconds = INFINITY};
    plan->has_shares = false;
    plan->was_chosen = true;
    set_way(plan, ways[0]);
    for (size_t i = 1; i < plan->n_nodes; i++)
        plan->nodes[i].is_marked = false;
    for (size_t alone = 1; alone < plan->n_nodes; alone++) {
        for (size_t i = 1; i < plan->n_nodes; i++)
            plan->nodes[i].is_excluded = i != alone;
        try_plan(&search);
    }
    search.best_seconds /= SPLIT_MARGIN;
    for (size_t way = 0; way < COUNT_OF(ways); way++) {
        if (ways[way].mode == SPLIT_TENSOR && plan->bars_tensor)
            continue;
        set_way(plan, ways[way]);
        for (size_t i = 1; i < plan->n_nodes; i++)
            plan->nodes[i].is_excluded = false;
        try_plan(&search);
        for (size_t n_left = plan->n_nodes - 1; n_left > 2; n_left--)
            (n_left > MAX_TRIED_DROPS ? drop_slowest : drop_least_missed)(&search);
    }
    for (size_t i = 1; i < plan->n_nodes; i++)
        if (!plan_supports(&plan->nodes[i], &plan->units[plan->n_units - 2]))
            offer_output(&search, &plan->nodes[i]);
    restore_best(&search);
    return plan_place(plan, n_context);
}
