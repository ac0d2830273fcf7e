#include "master/cluster/pipeline/topology.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "master/cluster/plan/exchange.h"

static const struct link_speed usual_link = {.round_trip_s = 300e-6, .bytes_per_s = 118e6};

struct placed_node {
    struct range stage;
    struct step_path path;                     /* as if all links were up */
    bool is_through_master, hands_on_directly; /* these two count on a stage's first node */
};

static struct placed_node *stage_of(const struct topology *topology, uint32_t node) {
    return &topology->placed[topology->placed[node].stage.first];
}

static size_t count_workers(const struct topology *topology, struct range stage) {
    size_t count = 0;
    for (uint32_t i = stage.first; i < stage.first + stage.count; i++)
        count += topology->nodes[i].summary.device->worker != 0;
    return count;
}

static struct link_speed slowest_link(const struct topology *topology, struct range stage) {
    struct link_speed slowest = {.round_trip_s = 0, .bytes_per_s = INFINITY};
    for (uint32_t i = stage.first; i < stage.first + stage.count; i++) {
        const struct link_speed link = topology->nodes[i].summary.profile->link;
        slowest.round_trip_s = fmax(slowest.round_trip_s, link.round_trip_s);
        if (link.bytes_per_s > 0)
            slowest.bytes_per_s = fmin(slowest.bytes_per_s, link.bytes_per_s);
    }
    return isinf(slowest.bytes_per_s) ? usual_link : slowest;
}

static void lay_out_group(struct topology *topology, struct range stage) {
    const uint32_t scatter_bytes =
        exchange_scatter_bytes(slowest_link(topology, stage), stage.count);
    for (uint32_t rank = 0; rank < stage.count; rank++) {
        const uint32_t node = stage.first + rank;
        topology->placed[node].path = (struct step_path){.first_member = stage.first,
                                                         .n_members = stage.count,
                                                         .rank = rank,
                                                         .scatter_bytes = scatter_bytes};
        for (uint32_t other = stage.first; other < node; other++)
            BUFFER_PUSH(&topology->pairs, struct pair,
                        .link = {.nodes = {other, node}, .carries_sums = true});
    }
}

/* All members of a group end with the same activations, so they share the sending. */
static void lay_out_hand_off(struct topology *topology, struct range from, struct range to) {
    for (uint32_t rank = 0; rank < to.count; rank++) {
        const uint32_t source = from.first + rank * from.count / to.count, target = to.first + rank;
        struct step_path *path = &topology->placed[source].path;
        if (path->n_targets++ == 0)
            path->first_target = target;
        topology->placed[target].path.source = source;
        BUFFER_PUSH(&topology->pairs, struct pair, .link = {.nodes = {source, target}});
    }
}

static void lay_out(struct topology *topology) {
    for (struct range before = {0}, stage = {0}; (stage.first += stage.count) < topology->n_nodes;
         before = stage) {
        stage.count = (uint32_t)node_stage_size(topology->nodes + stage.first,
                                                topology->n_nodes - stage.first);
        for (uint32_t i = stage.first; i < stage.first + stage.count; i++)
            topology->placed[i] = (struct placed_node){.stage = stage};
        if (stage.count > 1 && count_workers(topology, stage) > 0)
            lay_out_group(topology, stage);
        if (before.count > 0 && count_workers(topology, before) == before.count &&
            count_workers(topology, stage) == stage.count)
            lay_out_hand_off(topology, before, stage);
    }
}

bool topology_init(struct topology *topology, const struct node *nodes, size_t n_nodes,
                   struct error *err) {
    *topology = (struct topology){.nodes = nodes,
                                  .n_nodes = n_nodes,
                                  .placed = calloc(n_nodes + 1, sizeof *topology->placed)};
    if (topology->placed)
        lay_out(topology);
    return (topology->placed && !topology->pairs.failed) || fail_no_memory(err);
}

void topology_clear(struct topology *topology) {
    free(topology->placed);
    buffer_free(&topology->pairs);
}

void topology_choose_ways(struct topology *topology) {
    for (uint32_t i = 0; i < topology->n_nodes; i++) {
        struct placed_node *placed = &topology->placed[i];
        placed->is_through_master =
            topology->nodes[i].summary.share.is_partial && placed->path.n_members == 0;
        placed->hands_on_directly = placed->path.n_targets > 0;
    }
    for (size_t i = 0; i < topology_n_pairs(topology); i++) {
        struct pair *pair = topology_pair(topology, i);
        stage_of(topology, pair->link.nodes[0])->is_through_master |=
            pair->link.carries_sums && !pair->is_up;
    }
    for (size_t i = 0; i < topology_n_pairs(topology); i++) {
        struct pair *pair = topology_pair(topology, i);
        struct placed_node *from = stage_of(topology, pair->link.nodes[0]);
        if (!pair->link.carries_sums)
            from->hands_on_directly &= pair->is_up && !from->is_through_master &&
                                       !stage_of(topology, pair->link.nodes[1])->is_through_master;
    }
    for (size_t i = 0; i < topology_n_pairs(topology); i++) {
        struct pair *pair = topology_pair(topology, i);
        const struct placed_node *from = stage_of(topology, pair->link.nodes[0]);
        pair->link.is_direct =
            pair->link.carries_sums ? !from->is_through_master : from->hands_on_directly;
        if (pair->is_up)
            snprintf(pair->link.cause, sizeof pair->link.cause, "%s",
                     pair->link.is_direct ? "" : "another link of these stages is down");
    }
}

bool topology_path(const struct topology *topology, uint32_t node, struct step_path *path) {
    const struct placed_node *placed = &topology->placed[node];
    const struct placed_node *stage = &topology->placed[placed->stage.first];
    const bool is_last = placed->stage.first + placed->stage.count == topology->n_nodes;
    *path = placed->path;
    path->withholds = stage->hands_on_directly || (!is_last && path->rank > 0);
    if (!stage->hands_on_directly)
        path->n_targets = 0;
    return !stage->is_through_master;
}

uint32_t topology_keeper(const struct topology *topology, uint32_t node) {
    return stage_of(topology, node)->path.source;
}
