/* Keeps a cluster running while its nodes come and go. */
#include <math.h>

#include "engine/base/clock.h"
#include "master/cluster/explanation.h"
#include "master/cluster/state.h"
#include "master/cluster/upload.h"

/* A worker that is back at once still has its weights, on disk at least. So it gets a moment, of
 * about a quarter of the time that they would take to move at 1 Gbit. */
#define GRACE_BYTES_PER_S 4e8
#define SHORTEST_GRACE_S 0.2
#define LONGEST_GRACE_S 2.0
#define REVIEW_S 60
#define WATCH_S 1
#define LEAVING_S 1 /* in which a master that has left one worker leaves the others too */

/* One attempt to get going again. */
struct repair {
    struct cluster *cluster;
    const struct replanning *again; /* NULL for the first plan */
    double wait_s;
    struct observer user;
    uint64_t lost_bytes; /* of weights, since the latest plan */
    bool may_pardon;     /* once for each new request, so that it cannot loop */
    bool may_cramp;      /* the context may end up shorter than the longest request needs */
    bool blames_nan;     /* it failed for the trial's sequences alone */
};

static struct repair repair_of(struct cluster *cluster, double wait_s) {
    return (struct repair){cluster, &cluster->replanning, wait_s, cluster_user(&cluster->settings),
                           .lost_bytes = 0};
}

static size_t index_of(const struct cluster *cluster, const struct node *node) {
    return (size_t)(node->candidate - cluster->candidates.items);
}

/* Fails if the model is at fault. Otherwise the next plan does without the node. */
static bool judge_nan(struct repair *repair, const struct node *node, struct error *err) {
    struct cluster *cluster = repair->cluster;
    const struct fault *fault = &node->fault;
    const struct candidate *other = roster_acquit(&cluster->roster, fault->units);
    cluster->trial = *fault;
    if (!other && !ranges_overlap(cluster->bad_units, fault->units)) {
        roster_suspect(&cluster->roster, index_of(cluster, node), fault->units, &fault->cause);
        return true;
    }
    cluster->bad_units = fault->units;
    repair->blames_nan = true;
    return fail(err, "%s, as on %s, so the model is at fault; its file may be damaged",
                fault->cause.message, other ? other->info.name : "another node before");
}

/* Acts on the nodes' faults, and counts them. Fails at one that no plan can get round. */
static bool take_faults(struct repair *repair, size_t *n_faults, struct error *err) {
    struct cluster *cluster = repair->cluster;
    size_t n_nodes;
    struct node *nodes = placement_nodes(&cluster->placement, &n_nodes);
    bool ok = true;
    for (struct node *node = nodes; ok && node < nodes + n_nodes; node++) {
        if (node->fault.kind == FAULT_NONE)
            continue;
        if (cluster->settings.recovers && node->fault.kind == FAULT_NAN) {
            ok = judge_nan(repair, node, err);
        } else if (cluster->settings.recovers && candidate_is_worker(node->candidate)) {
            roster_lose(&cluster->roster, index_of(cluster, node), &node->fault.cause);
            repair->lost_bytes += node->summary.weight_bytes;
        } else if (cluster->settings.recovers && !node->candidate->is_master) {
            roster_retire(&cluster->roster, index_of(cluster, node), &node->fault.cause);
        } else {
            ok = fail(err, "%s", node->fault.cause.message);
        }
        node->fault = (struct fault){.kind = FAULT_NONE};
        ++*n_faults;
    }
    return ok;
}

/* Whether the failure in `err` was a node's, and another plan may get round it. */
static bool is_recoverable(struct repair *repair, struct error *err) {
    size_t n_faults = 0;
    return take_faults(repair, &n_faults, err) && n_faults > 0;
}

static void tell_of_change(const struct cluster *cluster) {
    if (cluster->settings.on_change.call)
        cluster->settings.on_change.call(cluster->settings.on_change.context);
}

static bool stop_pipeline(struct repair *repair, struct error *err) {
    struct cluster *cluster = repair->cluster;
    cluster->is_ready = false;
    tell_of_change(cluster);
    for (size_t n_faults = 0; cluster->pipeline;) {
        const bool is_quiet = pipeline_wind_down(cluster->pipeline);
        if (!take_faults(repair, &n_faults, err) || !observer_check(&repair->user, err))
            return false;
        if (is_quiet) {
            pipeline_free(cluster->pipeline);
            cluster->pipeline = NULL;
        }
    }
    return true;
}

static void call_absent(struct repair *repair) {
    struct roster *roster = &repair->cluster->roster;
    const double grace_s = (double)repair->lost_bytes / GRACE_BYTES_PER_S;
    const double deadline =
        clock_seconds() + fmax(fmin(grace_s, LONGEST_GRACE_S), SHORTEST_GRACE_S);
    repair->lost_bytes = 0;
    if (repair->again)
        roster_check(roster, true);
    do
        roster_gather(roster);
    while (roster_expects(roster, deadline) && roster_wait(roster, deadline));
}

static bool try_plan(struct repair *repair, struct placement *placement, struct error *err) {
    struct cluster *cluster = repair->cluster;
    if (repair->again)
        roster_recount_memory(&cluster->roster);
    if (placement_init(placement, cluster->model, &cluster->settings, &cluster->candidates,
                       repair->again, err))
        return true;
    placement_clear(placement);
    return false;
}

/* The misfit is in `err`. */
static bool give_up(struct repair *repair, struct error *err) {
    struct cluster *cluster = repair->cluster;
    struct buffer causes = {0};
    roster_describe_absent(&cluster->roster, true, &causes);
    if (causes.size)
        error_set(err, "%sNo node came back in %g s (--rpc-wait), and on the rest %s",
                  buffer_text(&causes), repair->wait_s, err->message);
    buffer_free(&causes);
    return false;
}

/* The last resort, so that one long request does not take the short ones with it. */
static bool try_cramped_plan(struct repair *repair, struct placement *placement) {
    if (!repair->may_cramp)
        return false;
    repair->cluster->replanning.n_tokens = 0;
    return try_plan(repair, placement, &(struct error){""});
}

static bool give_up_trial(struct repair *repair, struct error *err) {
    struct cluster *cluster = repair->cluster;
    repair->blames_nan = true;
    return fail(err, "%s, and no other node has room to try it; the model file may be damaged",
                cluster->trial.cause.message);
}

static void announce_wait(const struct repair *repair) {
    struct buffer names = {0};
    roster_describe_absent(&repair->cluster->roster, false, &names);
    observer_notice(&repair->user, "waiting up to %g s for %s: the rest cannot hold the model",
                    repair->wait_s, names.size ? buffer_text(&names) : "memory");
    buffer_free(&names);
}

/* A worker that has just come back may still be freeing what it held, so memory is waited for too.
 */
static bool find_plan(struct repair *repair, struct placement *placement, struct error *err) {
    struct roster *roster = &repair->cluster->roster;
    const bool is_trial = repair->cluster->trial.kind == FAULT_NAN;
    call_absent(repair);
    if (try_plan(repair, placement, err))
        return true;
    if (repair->may_pardon)
        roster_pardon(roster);
    repair->may_pardon = false;
    const double deadline = clock_seconds() + repair->wait_s;
    const bool has_hope = roster_expects(roster, deadline) || (repair->again && !is_trial);
    if (has_hope && repair->wait_s > 0)
        announce_wait(repair);
    while (has_hope && roster_wait(roster, deadline)) {
        if (!observer_check(&repair->user, err))
            return false;
        roster_check(roster, true);
        roster_gather(roster);
        if (try_plan(repair, placement, err))
            return true;
    }
    return is_trial ? give_up_trial(repair, err)
                    : try_cramped_plan(repair, placement) || give_up(repair, err);
}

static void announce_plan(const struct repair *repair, uint32_t old_context) {
    const struct cluster *cluster = repair->cluster;
    if (cluster->trial.kind == FAULT_NAN)
        observer_notice(&repair->user, "%s; trying another node", cluster->trial.cause.message);
    struct buffer text = {0};
    for (size_t i = 0; i < cluster_n_nodes(cluster); i++) {
        const struct cluster_node *node = cluster_node(cluster, i);
        const struct share *share = &node->share;
        buffer_printf(&text, "%s%s (%s%s)", i ? ", " : "", node->device->name,
                      share->is_partial ? "a part of " : "",
                      explain_units(share_units(share), model_info(cluster->model)->n_layers).text);
    }
    if (cluster_context(cluster) != old_context)
        buffer_printf(&text, ", and a context of %u tokens", cluster_context(cluster));
    observer_notice(&repair->user, "going on with %s", buffer_text(&text));
    buffer_free(&text);
}

/* There is no pipeline. */
static void adopt_plan(struct repair *repair, struct placement *placement) {
    struct cluster *cluster = repair->cluster;
    const uint32_t old_context = cluster_context(cluster);
    placement_clear(&cluster->placement);
    cluster->placement = *placement;
    roster_release_unused(&cluster->roster);
    cluster->replanning.mode = cluster_forecast(cluster)->mode;
    if (repair->again)
        announce_plan(repair, old_context);
    cluster->trial.kind = FAULT_NONE;
    tell_of_change(cluster);
}

static bool replan(struct repair *repair, struct error *err) {
    struct placement placement;
    repair->cluster->replanning.moves_least = true;
    repair->cluster->review_at = repair->again ? clock_seconds() + REVIEW_S : 0;
    if (!find_plan(repair, &placement, err))
        return false;
    adopt_plan(repair, &placement);
    return true;
}

static bool has_all_nodes(const struct cluster *cluster, bool must_be_loaded) {
    size_t n_nodes;
    const struct node *nodes = placement_nodes(&cluster->placement, &n_nodes);
    for (const struct node *node = nodes; node < nodes + n_nodes; node++)
        if (node->candidate->is_out || (must_be_loaded && !node->candidate->holding.is_touched))
            return false;
    return true;
}

static bool load(struct repair *repair, struct error *err) {
    struct cluster *cluster = repair->cluster;
    bool is_present;
    do {
        size_t n_nodes;
        struct node *nodes = placement_nodes(&cluster->placement, &n_nodes);
        is_present = has_all_nodes(cluster, false);
        if (is_present && upload_all(cluster->model, nodes, n_nodes, &cluster->settings, err)) {
            cluster->pipeline = pipeline_new(cluster->model, nodes, n_nodes, err);
            return cluster->is_ready = cluster->pipeline;
        }
    } while ((!is_present || is_recoverable(repair, err)) && replan(repair, err));
    return false;
}

/* Later plans keep to this one's context and mode, unless it had to make do with a part of the
 * cluster. Then an idle cluster starts over as it gets the rest. */
static void take_as_first_plan(struct cluster *cluster) {
    cluster->replanning.n_context = cluster_context(cluster);
    cluster->replanning.bars_tensor = cluster->replanning.mode == SPLIT_LAYER;
    cluster->is_provisional =
        roster_is_shared(&cluster->roster) || roster_expects(&cluster->roster, INFINITY);
}

bool recovery_first_plan(struct cluster *cluster, struct error *err) {
    struct repair repair = repair_of(cluster, cluster->settings.remote.wait_s);
    repair.again = NULL;
    if (!replan(&repair, err))
        return false;
    take_as_first_plan(cluster);
    return true;
}

bool recovery_first_load(struct cluster *cluster, struct error *err) {
    struct repair repair = repair_of(cluster, cluster->settings.remote.wait_s);
    return load(&repair, err);
}

bool cluster_recover(struct cluster *cluster, uint32_t n_tokens, struct casualties *casualties,
                     struct error *err) {
    struct repair repair = repair_of(cluster, cluster->settings.remote.wait_s);
    const bool has_just_failed = cluster->is_ready;
    repair.may_pardon = !has_just_failed;
    repair.may_cramp = true;
    cluster->is_ready = false;
    cluster->replanning.n_tokens = n_tokens;
    if ((has_just_failed ? is_recoverable(&repair, err)
                         : cluster->settings.recovers || fail(err, "a node failed earlier")) &&
        stop_pipeline(&repair, err) && replan(&repair, err) && load(&repair, err))
        return true;
    const bool is_interrupted = !observer_check(&repair.user, err);
    for (size_t i = 0; i < MAX_SEQUENCES; i++)
        casualties->includes[i] = !is_interrupted;
    if (repair.blames_nan)
        *casualties = cluster->trial.sequences;
    if (cluster->trial.kind == FAULT_NAN) /* nothing has shown the node to be at fault */
        roster_acquit(&cluster->roster, cluster->trial.units);
    cluster->trial.kind = FAULT_NONE;
    cluster->review_at = clock_seconds(); /* it may get well without another request */
    return false;
}

void cluster_note_progress(struct cluster *cluster) {
    roster_forgive(&cluster->roster, true);
}

void cluster_watch(struct cluster *cluster) {
    if (!cluster->settings.recovers || !cluster->is_ready || clock_seconds() < cluster->watch_at)
        return;
    cluster->watch_at = clock_seconds() + WATCH_S;
    roster_check_spares(&cluster->roster);
    if (roster_gather(&cluster->roster))
        cluster->review_at = clock_seconds();
}

/* Moves to the best plan, or after a loss to the nearest. Returns whether the KV cache is gone. */
static bool review(struct cluster *cluster, bool has_lost) {
    struct repair repair = repair_of(cluster, 0);
    struct placement placement = {0};
    struct error err;
    const bool starts_over = cluster->is_provisional && !has_lost;
    cluster->replanning.moves_least = has_lost;
    cluster->replanning.starts_over = starts_over;
    cluster->review_at = has_lost || !cluster->is_ready ? clock_seconds() + REVIEW_S : 0;
    const bool has_plan = find_plan(&repair, &placement, &err);
    cluster->replanning.starts_over = false;
    cluster->is_ready &= has_all_nodes(cluster, true);
    if (!has_plan)
        return false;
    const bool is_same = cluster->is_ready && placement_is_same(&placement, &cluster->placement);
    const bool moves = !is_same && stop_pipeline(&repair, &err);
    if (moves)
        adopt_plan(&repair, &placement);
    else
        placement_clear(&placement);
    if (starts_over && (is_same || moves))
        take_as_first_plan(cluster);
    if (moves)
        (void)load(&repair, &err); /* if it fails, the next request tries again, and is told */
    return !is_same;
}

bool cluster_tend(struct cluster *cluster, uint32_t n_tokens) {
    struct roster *roster = &cluster->roster;
    if (!cluster->settings.recovers)
        return false;
    roster_forgive(roster, false); /* a laptop may sleep as often as it likes */
    const bool has_lost =
        roster_check(roster, roster_is_shared(roster)) && !has_all_nodes(cluster, true);
    const bool has_gained = roster_gather(roster);
    const bool is_due = cluster->review_at && clock_seconds() >= cluster->review_at;
    cluster->replanning.n_tokens = n_tokens;
    if (has_lost || has_gained || is_due)
        return review(cluster, has_lost);
    if (roster_has_freed_memory(roster))
        cluster->review_at =
            fmin(cluster->review_at ? cluster->review_at : INFINITY, clock_seconds() + LEAVING_S);
    return false;
}
