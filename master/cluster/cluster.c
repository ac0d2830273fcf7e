#include "master/cluster/cluster.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/numbers.h"
#include "master/cluster/membership/memory.h"
#include "master/cluster/membership/profile.h"
#include "master/cluster/state.h"
#include "master/cluster/transfers/transfers.h"

static struct node *nodes_of(const struct cluster *cluster) {
    return BUFFER_ITEMS(&cluster->placement.nodes, struct node);
}

/* A worker that fails here has answered once, so it counts as lost. */
static bool profile(struct cluster *cluster, struct error *err) {
    const struct candidates *candidates = &cluster->candidates;
    while (candidates->are_measured &&
           !profile_all(candidates->items, candidates->count, model_info(cluster->model),
                        &cluster->settings, err))
        if (!cluster->settings.recovers || !membership_check(&cluster->membership, false))
            return false;
    return true;
}

static bool open_cluster(struct cluster *cluster, struct error *err) {
    const struct cluster_settings *settings = &cluster->settings;
    if (settings->n_sequences < 1 || settings->n_sequences > MAX_SEQUENCES)
        return fail(err, "from 1 to %d sequences can run at once, not %u", MAX_SEQUENCES,
                    settings->n_sequences);
    if (!candidates_open(&cluster->candidates, settings, err) ||
        !membership_init(&cluster->membership, &cluster->candidates, settings,
                         model_info(cluster->model), err) ||
        !membership_gather(&cluster->membership, err) || !profile(cluster, err))
        return false;
    candidates_suppose(&cluster->candidates, &settings->supposed);
    return true;
}

static bool makes_room(struct cluster *cluster) {
    const struct siblings *siblings = &cluster->settings.remote.siblings;
    if (!siblings->held_bytes)
        return false;
    memory_recount(&cluster->candidates, siblings);
    return placement_is_crowded(cluster->model, &cluster->settings, &cluster->candidates) &&
           siblings->unload_one(siblings->context);
}

/* A device's limit is fixed when it is opened, so it starts over once a sibling has gone. */
struct cluster *cluster_new(const struct model *model, const struct cluster_settings *settings,
                            struct error *err) {
    for (bool starts_over = true; starts_over;) {
        struct cluster *cluster = malloc(sizeof *cluster);
        if (!cluster) {
            error_set(err, "out of memory");
            return NULL;
        }
        *cluster = (struct cluster){.model = model, .settings = *settings};
        const bool is_open = open_cluster(cluster, err);
        starts_over = is_open && makes_room(cluster);
        if (is_open && !starts_over && recovery_first_plan(cluster, err))
            return cluster;
        cluster_free(cluster);
    }
    return NULL;
}

bool cluster_load(struct cluster *cluster, struct error *err) {
    if (cluster->settings.supposed.count)
        return fail(err, "a plan with supposed workers cannot be loaded");
    return recovery_first_load(cluster, err);
}

void cluster_free(struct cluster *cluster) {
    if (!cluster)
        return;
    prefetch_free(cluster->move.prefetch);
    recovery_learn_speeds(cluster);
    membership_clear(&cluster->membership);
    candidates_close(&cluster->candidates);
    pipeline_free(cluster->pipeline);
    placement_clear(&cluster->placement);
    free(cluster);
}

bool cluster_move_progress(const struct cluster *cluster, uint64_t *done_bytes,
                           uint64_t *total_bytes) {
    const struct prefetch *prefetch = cluster->move.prefetch;
    *total_bytes = prefetch ? prefetch_total_bytes(prefetch) : 0;
    *done_bytes = prefetch ? min_size(prefetch_done_bytes(prefetch), *total_bytes) : 0;
    return prefetch;
}

const struct model *cluster_model(const struct cluster *cluster) {
    return cluster->model;
}

const struct segment_limits *cluster_limits(const struct cluster *cluster) {
    return &cluster->placement.limits;
}

uint32_t cluster_context(const struct cluster *cluster) {
    return cluster->placement.n_context;
}

uint32_t cluster_longest_request(const struct cluster *cluster) {
    const uint32_t pool = cluster_context(cluster),
                   most = model_info(cluster->model)->longest_sequence;
    return cluster->settings.extrapolates || pool < most ? pool : most;
}

const struct forecast *cluster_forecast(const struct cluster *cluster) {
    return &cluster->placement.forecast;
}

size_t cluster_bottlenecks(const struct cluster *cluster,
                           struct load_bottleneck found[MAX_FORECAST_LOADS]) {
    const struct forecast *forecast = cluster_forecast(cluster);
    const struct prediction *rates = &forecast->prediction;
    const struct rate *answer = forecast->hit_rate > 0 ? &rates->drafted : &rates->answer;
    found[0] = (struct load_bottleneck){.load = "prompt", .bottleneck = rates->prompt.bottleneck};
    found[1] = (struct load_bottleneck){.load = "answer", .bottleneck = answer->bottleneck};
    found[2] =
        (struct load_bottleneck){.load = "sequences", .bottleneck = rates->sequences.bottleneck};
    if (!forecast->is_measured)
        return 0;
    return model_info(cluster->model)->is_encoder ? 1 : MAX_FORECAST_LOADS;
}

const struct pacing *cluster_pacing(const struct cluster *cluster) {
    return &cluster->placement.pacing;
}

bool cluster_has_nextn(const struct cluster *cluster) {
    return cluster->placement.has_nextn;
}

uint64_t cluster_nextn_bytes(const struct cluster *cluster) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < cluster_n_nodes(cluster); i++)
        bytes += cluster_node(cluster, i)->nextn_bytes;
    return bytes;
}

/* A CPU picks its kernels by the number of rows only for unquantised models. A GPU's steps of up to
 * 32 rows are built to be exact, but that is not relied on before a real GPU has shown it. */
static uint32_t exact_rows_on(const struct backend_info *hardware, const struct model_info *model) {
    if (!backend_info_is_cpu(hardware))
        return 1;
    if (model->is_quantised)
        return MAX_STEP_ROWS;
    /* With such state, drafts change how much of a later prompt is cached, and so its kernels. */
    return model->window || model->is_recurrent ? 1 : PROMPT_KERNEL_ROWS - 1;
}

uint32_t cluster_exact_rows(const struct cluster *cluster) {
    size_t n_rows = MAX_STEP_ROWS;
    for (size_t i = 0; i < cluster_n_nodes(cluster); i++)
        n_rows = min_size(n_rows, exact_rows_on(&cluster_node(cluster, i)->device->hardware,
                                                model_info(cluster->model)));
    return (uint32_t)n_rows;
}

const struct candidate *cluster_candidates(const struct cluster *cluster, size_t *count) {
    *count = cluster->candidates.count;
    return cluster->candidates.items;
}

const char *cluster_absence(const struct cluster *cluster, size_t index) {
    return membership_cause(&cluster->membership, candidates_owner(&cluster->candidates, index));
}

bool cluster_is_missing(const struct cluster *cluster, size_t index) {
    return membership_is_missing(&cluster->membership, index);
}

struct pipeline *cluster_pipeline(struct cluster *cluster) {
    return cluster->is_ready ? cluster->pipeline : NULL;
}

struct transfers *cluster_new_transfers(struct cluster *cluster, struct error *err) {
    return transfers_new(model_info(cluster->model), nodes_of(cluster), cluster_n_nodes(cluster),
                         err);
}

size_t cluster_n_nodes(const struct cluster *cluster) {
    return BUFFER_COUNT(&cluster->placement.nodes, struct node);
}

const struct cluster_node *cluster_node(const struct cluster *cluster, size_t index) {
    return &nodes_of(cluster)[index].summary;
}

/* By name, as the master is two candidates. */
const struct cluster_node *cluster_find_node(const struct cluster *cluster,
                                             const struct candidate *candidate) {
    for (size_t i = 0; i < cluster_n_nodes(cluster); i++)
        if (strcmp(cluster_node(cluster, i)->device->name, candidate->info.name) == 0)
            return cluster_node(cluster, i);
    return NULL;
}

const struct cluster_link *cluster_link(const struct cluster *cluster, size_t index) {
    return cluster->is_ready ? wiring_link(pipeline_wiring(cluster->pipeline), index) : NULL;
}

struct device_stats cluster_node_stats(const struct cluster *cluster, size_t index) {
    struct device *device = node_device(&nodes_of(cluster)[index]);
    return device ? device->ops->stats(device) : (struct device_stats){0};
}
