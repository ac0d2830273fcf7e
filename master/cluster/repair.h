/* The steps from one plan to the next. recovery.c has them, and review.c takes them too. */
#pragma once

#include "master/cluster/state.h"

#define REVIEW_S 60 /* after a loss */

/* One attempt to get going again. */
struct repair {
    struct cluster *cluster;
    const struct replanning *again; /* NULL for the first plan */
    double wait_s;
    struct observer user;
    uint64_t lost_bytes;     /* of weights, since the latest plan */
    bool may_end_quarantine; /* once for each new request, so that it cannot loop */
    bool may_cramp;          /* the context may end up shorter than the longest request needs */
    bool starts_over;        /* its plan counts as a first one */
    bool blames_nan;         /* it failed for the trial's sequences alone */
};

struct repair repair_of(struct cluster *cluster, double wait_s);

/* Both mark the candidates. The second also calls the absent, and waits if the rest are too few. */
MUST_CHECK bool repair_try_plan(struct repair *repair, struct placement *placement,
                                struct error *err);
MUST_CHECK bool repair_find_plan(struct repair *repair, struct placement *placement,
                                 struct error *err);

/* These three follow one another. */
MUST_CHECK bool repair_stop_pipeline(struct repair *repair, struct error *err);
void repair_adopt_plan(struct repair *repair, struct placement *placement);
bool repair_load(struct repair *repair, struct error *err);

void recovery_take_as_first_plan(struct cluster *cluster);
bool recovery_has_all_nodes(const struct cluster *cluster, bool must_be_loaded);
void recovery_tell_roles(struct cluster *cluster);

static inline void end_prefetch(struct cluster *cluster) {
    prefetch_free(cluster->move.prefetch);
    cluster->move.prefetch = NULL;
    cluster->move.is_prepared = false;
}

static inline struct givers givers_of(const struct cluster *cluster) {
    return (struct givers){.items = cluster->candidates.items, .count = cluster->candidates.count};
}
