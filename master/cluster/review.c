/* Looks after a cluster that works, and moves it to a better plan.
 *
 * An idle cluster reviews its plan when a node or some memory has come back, and a while after a
 * loss, and then takes the fastest one, whatever has to move.
 *
 * A server may never be idle, so it reviews under load too, in two steps. It first makes the new
 * plan only to see which weights the workers would lack, and sends those ahead (prefetch.h) while
 * the old plan goes on. Then it reviews as usual, and the load finds them in place. Nothing is
 * reserved in between, so a loss or a further node simply gives another plan. Answers that are
 * under way must not suffer for it: their context does not shrink, and a layer split stays one,
 * unless it is only what is left of a tensor split that the user asked for. */
#include <math.h>
#include <stdlib.h>

#include "engine/base/clock.h"
#include "engine/base/spare_memory.h"
#include "engine/base/units.h"
#include "master/cluster/membership/memory.h"
#include "master/cluster/repair.h"

#define WATCH_S 0.25
#define LEAVING_S 1 /* in which a master that has left one worker leaves the others too */

static void admit(struct cluster *cluster) {
    if (!membership_admit(&cluster->membership))
        return;
    cluster->review_at = clock_seconds();
    cluster->move.is_prepared = false;
}

void cluster_watch(struct cluster *cluster) {
    if (!cluster->settings.recovers || !cluster->is_ready || clock_seconds() < cluster->watch_at)
        return;
    cluster->watch_at = clock_seconds() + WATCH_S;
    membership_check_spares(&cluster->membership, false);
    admit(cluster);
    recovery_tell_roles(cluster);
}

/* What a plan notes on a candidate. */
struct marks {
    bool is_used;
    struct range units;
};

static struct marks *save_marks(const struct candidates *candidates) {
    struct marks *marks = calloc(candidates->count, sizeof *marks);
    for (size_t i = 0; marks && i < candidates->count; i++)
        marks[i] = (struct marks){.is_used = candidates->items[i].is_used,
                                  .units = candidates->items[i].units};
    return marks;
}

static void restore_marks(struct candidates *candidates, const struct marks *marks) {
    for (size_t i = 0; i < candidates->count; i++) {
        candidates->items[i].is_used = marks[i].is_used;
        candidates->items[i].units = marks[i].units;
    }
}

static bool suits_running_answers(const struct cluster *cluster,
                                  const struct placement *placement) {
    const bool stays_exact =
        cluster->settings.mode == SPLIT_AUTO && cluster->replanning.mode == SPLIT_LAYER;
    return placement->n_context >= cluster_context(cluster) &&
           (!stays_exact || placement->forecast.mode == SPLIT_LAYER);
}

/* The best plan for a ready cluster, without any wait. If it `is_a_trial`, or there is none, the
 * candidates stay as the present plan has them. */
static bool plan_at_once(struct repair *repair, bool is_busy, bool is_a_trial,
                         struct placement *placement) {
    struct cluster *cluster = repair->cluster;
    struct marks *marks = save_marks(&cluster->candidates);
    bool has_plan = false;
    cluster->replanning.moves_least = false;
    for (int starts_over = cluster->is_provisional; marks && !has_plan && starts_over >= 0;
         starts_over--) {
        cluster->replanning.starts_over = repair->starts_over = starts_over;
        has_plan = repair_try_plan(repair, placement, &(struct error){""});
        if (has_plan && is_busy && !suits_running_answers(cluster, placement)) {
            placement_clear(placement);
            has_plan = false;
        }
        if (!has_plan || is_a_trial)
            restore_marks(&cluster->candidates, marks);
    }
    cluster->replanning.starts_over = false;
    free(marks);
    return has_plan;
}

enum readiness { MOVE_NEEDLESS, MOVE_AWAITS_WEIGHTS, MOVE_READY };

static enum readiness send_ahead(struct cluster *cluster, bool is_busy) {
    struct move *move = &cluster->move;
    if (move->prefetch && !prefetch_is_over(move->prefetch))
        return MOVE_AWAITS_WEIGHTS;
    /* If a worker has gone, its own lease should say so before a working plan is given up. */
    if (move->prefetch && prefetch_has_failed(move->prefetch))
        move->waits_until = clock_seconds() + cluster->settings.remote.timeout_s + LEAVING_S;
    prefetch_free(move->prefetch);
    move->prefetch = NULL;
    membership_check_spares(&cluster->membership, true);
    if (clock_seconds() < move->waits_until)
        return MOVE_AWAITS_WEIGHTS;
    if (move->is_prepared)
        return MOVE_READY;
    struct repair repair = repair_of(cluster, 0);
    struct placement placement = {0};
    const bool is_other = plan_at_once(&repair, is_busy, true, &placement) &&
                          !placement_is_same(&placement, &cluster->placement);
    size_t n_nodes;
    const struct node *nodes = placement_nodes(&placement, &n_nodes);
    if (is_other)
        move->prefetch =
            prefetch_new(cluster->model, nodes, n_nodes, givers_of(cluster), &cluster->settings);
    placement_clear(&placement);
    move->is_prepared = is_other;
    if (!move->prefetch)
        return is_other ? MOVE_READY : MOVE_NEEDLESS;
    observer_notice(&repair.user, "sending %s of weights ahead for a better plan",
                    units_size(prefetch_total_bytes(move->prefetch)).text);
    return MOVE_AWAITS_WEIGHTS;
}

/* Takes the placement, or clears it. Returns whether the KV cache is gone. */
static bool switch_to(struct repair *repair, struct placement *placement) {
    struct cluster *cluster = repair->cluster;
    struct error err;
    const bool is_same = cluster->is_ready && placement_is_same(placement, &cluster->placement);
    const bool moves = !is_same && repair_stop_pipeline(repair, &err);
    if (moves)
        repair_adopt_plan(repair, placement);
    else
        placement_clear(placement);
    if (repair->starts_over && (is_same || moves))
        recovery_take_as_first_plan(cluster);
    if (moves)
        (void)repair_load(repair,
                          &err); /* if it fails, the next request tries again, and is told */
    return !is_same;
}

static bool is_review_due(const struct cluster *cluster) {
    return cluster->review_at && clock_seconds() >= cluster->review_at;
}

/* The review stays due, since an idle cluster may take a plan that a busy one cannot. */
bool cluster_prepare_move(struct cluster *cluster, uint32_t n_tokens) {
    struct move *move = &cluster->move;
    if (!cluster->settings.moves_while_busy || !cluster->is_ready || !is_review_due(cluster) ||
        move->considered_at >= cluster->review_at || clock_seconds() < move->barred_until)
        return false;
    cluster->replanning.n_tokens = n_tokens;
    const enum readiness readiness = send_ahead(cluster, true);
    if (readiness == MOVE_NEEDLESS)
        move->considered_at = clock_seconds();
    return readiness == MOVE_READY;
}

bool cluster_move(struct cluster *cluster, uint32_t n_tokens) {
    struct repair repair = repair_of(cluster, 0);
    struct placement placement = {0};
    recovery_learn_speeds(cluster);
    end_prefetch(cluster);
    cluster->replanning.n_tokens = n_tokens;
    cluster->move.considered_at = clock_seconds();
    if (!cluster->is_ready || !plan_at_once(&repair, true, false, &placement) ||
        !switch_to(&repair, &placement))
        return false;
    cluster->move.made_at = clock_seconds();
    return true;
}

/* Moves to the best plan, or after a loss to the nearest. Returns whether the KV cache is gone. */
static bool review(struct cluster *cluster, bool has_lost) {
    struct repair repair = repair_of(cluster, 0);
    struct placement placement = {0};
    struct error err;
    end_prefetch(cluster);
    repair.starts_over = cluster->is_provisional && !has_lost;
    cluster->replanning.moves_least = has_lost;
    cluster->replanning.starts_over = repair.starts_over;
    cluster->review_at = has_lost || !cluster->is_ready ? clock_seconds() + REVIEW_S : 0;
    const bool has_plan = repair_find_plan(&repair, &placement, &err);
    cluster->replanning.starts_over = false;
    cluster->is_ready &= recovery_has_all_nodes(cluster, true);
    return has_plan && switch_to(&repair, &placement);
}

bool cluster_tend(struct cluster *cluster, uint32_t n_tokens) {
    struct membership *membership = &cluster->membership;
    recovery_learn_speeds(cluster);
    if (!cluster->settings.recovers)
        return false;
    spare_memory_reclaim();
    membership_tell_all(membership, MEMBER_RESTED);
    if (cluster->is_ready) /* a node that fails in this is found to be lost just below */
        (void)pipeline_mend_links(cluster->pipeline, &(struct error){""});
    const bool has_lost = membership_check(membership, memory_is_shared(&cluster->candidates,
                                                                        &(struct siblings){0})) &&
                          !recovery_has_all_nodes(cluster, true);
    admit(cluster);
    recovery_tell_roles(cluster);
    cluster->replanning.n_tokens = n_tokens;
    if (has_lost)
        return review(cluster, true);
    if (is_review_due(cluster))
        return (!cluster->settings.moves_while_busy || !cluster->is_ready ||
                send_ahead(cluster, false) != MOVE_AWAITS_WEIGHTS) &&
               review(cluster, false);
    if (memory_was_freed(&cluster->candidates))
        cluster->review_at =
            fmin(cluster->review_at ? cluster->review_at : INFINITY, clock_seconds() + LEAVING_S);
    return false;
}
