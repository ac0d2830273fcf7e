/* Keeps a cluster running while its nodes come and go.
 *
 * A node that fails notes its fault, and the pipeline stops. A repair then takes four steps. It
 * hands the faults to the membership, which leaves those nodes out. It lets the sound nodes finish
 * what they were sent, since they read the pipeline's buffers. It plans again, moving as little as
 * it can, after a moment for the lost to return, or a longer wait if the rest cannot hold the
 * model. And it loads what the nodes lack. A fault while loading starts the round again; the
 * membership's quarantines keep that from going on for ever. No state survives a new plan, so the
 * scheduler, which has every request's tokens, computes their history again.
 *
 * NaN may be the node's fault or the model's. So those layers get a trial on another node, and if
 * they give NaN there too, only the sequences that got it fail. */
#include <math.h>

#include "engine/base/clock.h"
#include "engine/base/units.h"
#include "master/cluster/explanation.h"
#include "master/cluster/load/upload.h"
#include "master/cluster/membership/learning.h"
#include "master/cluster/membership/memory.h"
#include "master/cluster/repair.h"
#include "master/cluster/roles.h"

/* A worker that is back at once still has its weights, on disk at least. So it gets a moment, of
 * about a quarter of the time that they would take to move at 1 Gbit. */
#define GRACE_BYTES_PER_S 4e8
#define SHORTEST_GRACE_S 0.2
#define LONGEST_GRACE_S 2.0

struct repair repair_of(struct cluster *cluster, double wait_s) {
    return (struct repair){.cluster = cluster,
                           .again = &cluster->replanning,
                           .wait_s = wait_s,
                           .user = cluster_user(&cluster->settings),
                           .lost_bytes = 0};
}

static size_t index_of(const struct cluster *cluster, const struct node *node) {
    return (size_t)(node->candidate - cluster->candidates.items);
}

/* Fails if the model is at fault. Otherwise the next plan does without the node. */
static bool judge_nan(struct repair *repair, const struct node *node, struct error *err) {
    struct cluster *cluster = repair->cluster;
    const struct fault *fault = &node->fault;
    const struct candidate *other = membership_explain_nan(&cluster->membership, fault->units);
    cluster->trial = *fault;
    if (!other && !ranges_overlap(cluster->bad_units, fault->units)) {
        membership_suspect(&cluster->membership, index_of(cluster, node), fault->units,
                           &fault->cause);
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
        } else if (cluster->settings.recovers && cluster->pipeline &&
                   !node->candidate->holding.is_touched) {
            /* It failed while the cluster was idle, and a check has let it go since. */
        } else if (cluster->settings.recovers && candidate_is_worker(node->candidate)) {
            membership_lose(&cluster->membership, index_of(cluster, node), &node->fault.cause);
            repair->lost_bytes += node->summary.weight_bytes;
        } else if (cluster->settings.recovers && !node->candidate->is_master) {
            membership_retire(&cluster->membership, index_of(cluster, node), &node->fault.cause);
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

bool repair_stop_pipeline(struct repair *repair, struct error *err) {
    struct cluster *cluster = repair->cluster;
    end_prefetch(cluster);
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
    struct membership *membership = &repair->cluster->membership;
    const double grace_s = (double)repair->lost_bytes / GRACE_BYTES_PER_S;
    const double deadline =
        clock_seconds() + fmax(fmin(grace_s, LONGEST_GRACE_S), SHORTEST_GRACE_S);
    repair->lost_bytes = 0;
    if (repair->again)
        membership_check(membership, true);
    do
        membership_admit(membership);
    while (membership_expects(membership, deadline) && membership_wait(membership, deadline));
}

/* Nobody knows how many devices a missing worker has, so -ts must count it as one. And a listed
 * worker may later turn out to be another under a second name. */
static void check_shares(struct repair *repair) {
    struct cluster *cluster = repair->cluster;
    const size_t n_shares = cluster->settings.n_shares;
    const size_t n_listed = candidates_n_listed(&cluster->candidates);
    const bool has_missing = cluster->candidates.missing.size > 0;
    if (!n_shares || n_shares == n_listed || !(has_missing || repair->again))
        return;
    observer_notice(&repair->user,
                    "warning: -ts is set aside, and shares follow speed: it gives %zu for %zu "
                    "device%s%s",
                    n_shares, n_listed, plural(n_listed),
                    has_missing ? ", where a worker that is missing counts as one" : "");
    cluster->settings.n_shares = 0;
}

bool repair_try_plan(struct repair *repair, struct placement *placement, struct error *err) {
    struct cluster *cluster = repair->cluster;
    check_shares(repair);
    if (repair->again)
        memory_recount(&cluster->candidates, &cluster->settings.remote.siblings);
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
    membership_describe_absent(&cluster->membership, true, &causes);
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
    return repair_try_plan(repair, placement, &(struct error){""});
}

static bool give_up_trial(struct repair *repair, struct error *err) {
    struct cluster *cluster = repair->cluster;
    repair->blames_nan = true;
    return fail(err, "%s, and no other node has room to try it; the model file may be damaged",
                cluster->trial.cause.message);
}

static void announce_wait(const struct repair *repair) {
    struct buffer names = {0};
    membership_describe_absent(&repair->cluster->membership, false, &names);
    observer_notice(&repair->user, "waiting up to %g s for %s: the rest cannot hold the model",
                    repair->wait_s,
                    names.size                              ? buffer_text(&names)
                    : repair->cluster->membership.discovery ? "another worker"
                                                            : "memory");
    buffer_free(&names);
}

/* A worker that has just come back may still be freeing what it held, so memory is waited for too.
 */
bool repair_find_plan(struct repair *repair, struct placement *placement, struct error *err) {
    struct membership *membership = &repair->cluster->membership;
    const bool is_trial = repair->cluster->trial.kind == FAULT_NAN;
    call_absent(repair);
    if (repair_try_plan(repair, placement, err))
        return true;
    if (repair->may_end_quarantine)
        membership_tell_all(membership, MEMBER_NEEDED);
    repair->may_end_quarantine = false;
    const double deadline = clock_seconds() + repair->wait_s;
    const bool has_hope = membership_expects(membership, deadline) || (repair->again && !is_trial);
    if (has_hope && repair->wait_s > 0)
        announce_wait(repair);
    while (has_hope && membership_wait(membership, deadline)) {
        if (!observer_check(&repair->user, err))
            return false;
        membership_check(membership, true);
        membership_admit(membership);
        if (repair_try_plan(repair, placement, err))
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
void repair_adopt_plan(struct repair *repair, struct placement *placement) {
    struct cluster *cluster = repair->cluster;
    const uint32_t old_context = cluster_context(cluster);
    placement_clear(&cluster->placement);
    cluster->placement = *placement;
    memory_release_unused(&cluster->candidates);
    cluster->replanning.mode = cluster_forecast(cluster)->mode;
    if (repair->again)
        announce_plan(repair, old_context);
    cluster->trial.kind = FAULT_NONE;
    tell_of_change(cluster);
}

static bool replan(struct repair *repair, bool moves_least, struct error *err) {
    struct placement placement;
    repair->cluster->replanning.moves_least = moves_least;
    repair->cluster->review_at = repair->again ? clock_seconds() + REVIEW_S : 0;
    if (!repair_find_plan(repair, &placement, err))
        return false;
    repair_adopt_plan(repair, &placement);
    return true;
}

bool recovery_has_all_nodes(const struct cluster *cluster, bool must_be_loaded) {
    size_t n_nodes;
    const struct node *nodes = placement_nodes(&cluster->placement, &n_nodes);
    for (const struct node *node = nodes; node < nodes + n_nodes; node++)
        if (node->candidate->is_out || (must_be_loaded && !node->candidate->holding.is_touched))
            return false;
    return true;
}

void recovery_tell_roles(struct cluster *cluster) {
    if (cluster->is_ready)
        roles_tell(cluster, &cluster->told_roles);
}

/* A plan that was chosen for links that cannot be had is chosen again, before any weight moves. */
bool repair_load(struct repair *repair, struct error *err) {
    struct cluster *cluster = repair->cluster;
    bool is_present, lacks_links;
    do {
        size_t n_nodes;
        struct node *nodes = placement_nodes(&cluster->placement, &n_nodes);
        is_present = recovery_has_all_nodes(cluster, false);
        struct wiring *wiring =
            is_present ? wiring_new(nodes, n_nodes, &cluster->settings, err) : NULL;
        lacks_links =
            wiring && cluster->settings.mode == SPLIT_AUTO && wiring_mark_unlinked(wiring);
        if (wiring && !lacks_links &&
            upload_all(cluster->model, nodes, n_nodes, givers_of(cluster), &cluster->settings,
                       err)) {
            cluster->pipeline = pipeline_new(cluster->model, nodes, n_nodes, wiring, err);
            cluster->is_ready = cluster->pipeline;
            cluster->told_roles = 0;
            recovery_tell_roles(cluster);
            return cluster->is_ready;
        }
        wiring_free(wiring);
    } while ((!is_present || lacks_links || is_recoverable(repair, err)) &&
             replan(repair, !lacks_links, err));
    return false;
}

/* Later plans keep to this one's context and mode, unless it had to make do with a part of the
 * cluster. Then an idle cluster starts over as it gets the rest. Siblings do not count for that:
 * they come and go all the time, and each new context would cost the KV cache. */
void recovery_take_as_first_plan(struct cluster *cluster) {
    cluster->replanning.n_context = cluster_context(cluster);
    cluster->replanning.n_sequences = cluster_limits(cluster)->n_sequences;
    cluster->replanning.bars_tensor = cluster->replanning.mode == SPLIT_LAYER;
    cluster->is_provisional =
        memory_is_shared(&cluster->candidates, &cluster->settings.remote.siblings) ||
        membership_expects(&cluster->membership, INFINITY);
}

void recovery_learn_speeds(struct cluster *cluster) {
    size_t n_nodes;
    const struct node *nodes = placement_nodes(&cluster->placement, &n_nodes);
    if (cluster->is_ready)
        learning_update(&cluster->candidates, nodes, n_nodes, pipeline_paces(cluster->pipeline),
                        model_info(cluster->model));
}

bool recovery_first_plan(struct cluster *cluster, struct error *err) {
    struct repair repair = repair_of(cluster, cluster->settings.remote.wait_s);
    repair.again = NULL;
    if (!replan(&repair, true, err))
        return false;
    recovery_take_as_first_plan(cluster);
    return true;
}

bool recovery_first_load(struct cluster *cluster, struct error *err) {
    struct repair repair = repair_of(cluster, cluster->settings.remote.wait_s);
    return repair_load(&repair, err);
}

bool cluster_recover(struct cluster *cluster, uint32_t n_tokens, struct casualties *casualties,
                     struct error *err) {
    struct repair repair = repair_of(cluster, cluster->settings.remote.wait_s);
    const bool has_just_failed = cluster->is_ready;
    recovery_learn_speeds(cluster);
    repair.may_end_quarantine = !has_just_failed;
    repair.may_cramp = true;
    if (cluster->move.made_at && clock_seconds() < cluster->move.made_at + REVIEW_S)
        cluster->move.barred_until = clock_seconds() + REVIEW_S;
    cluster->is_ready = false;
    cluster->replanning.n_tokens = n_tokens;
    if ((has_just_failed ? is_recoverable(&repair, err)
                         : cluster->settings.recovers || fail(err, "a node failed earlier")) &&
        repair_stop_pipeline(&repair, err) && replan(&repair, true, err) &&
        repair_load(&repair, err))
        return true;
    const bool is_interrupted = !observer_check(&repair.user, err);
    for (size_t i = 0; i < MAX_SEQUENCES; i++)
        casualties->includes[i] = !is_interrupted;
    if (repair.blames_nan)
        *casualties = cluster->trial.sequences;
    if (cluster->trial.kind == FAULT_NAN) /* nothing has shown the node to be at fault */
        membership_explain_nan(&cluster->membership, cluster->trial.units);
    cluster->trial.kind = FAULT_NONE;
    cluster->review_at = clock_seconds(); /* it may get well without another request */
    return false;
}

void cluster_note_progress(struct cluster *cluster) {
    membership_tell_all(&cluster->membership, MEMBER_PROGRESSED);
}
