/* The inside of a cluster, which cluster.c, recovery.c and review.c share. */
#pragma once

#include "master/cluster/load/prefetch.h"
#include "master/cluster/membership/membership.h"
#include "master/cluster/pipeline/pipeline.h"
#include "master/cluster/pipeline/wiring.h"
#include "master/cluster/placement.h"

/* A server's way to a better plan. */
struct move {
    struct prefetch *prefetch;
    bool is_prepared;     /* its weights have been sent, or are on their way */
    double waits_until;   /* after they failed to arrive, for the cause to show */
    double considered_at; /* a busy cluster has seen to the reviews that were due by then */
    double made_at;       /* of the latest one under load */
    double barred_until;  /* under load, since a node was lost soon after that */
};

struct cluster {
    const struct model *model;
    struct cluster_settings settings;
    struct candidates candidates;
    struct membership membership;
    struct placement placement;
    struct pipeline *pipeline; /* from a load until the nodes are done with its last step */
    bool is_ready;

    struct replanning replanning;
    double review_at;    /* when an idle cluster looks for a better plan; 0: never */
    double watch_at;     /* when a busy one next looks at its spares */
    bool is_provisional; /* the context was chosen with nodes absent, or other masters on them */
    struct move move;
    uint64_t told_roles;
    struct fault trial;     /* NaN that is to be tried on another node */
    struct range bad_units; /* that have given it on two */
};

/* Corrects the nodes' speeds by their steps so far, for the plans to come. */
void recovery_learn_speeds(struct cluster *cluster);

/* The first plan, with a wait for the workers that were lost while they were measured. */
MUST_CHECK bool recovery_first_plan(struct cluster *cluster, struct error *err);
/* Loads the placement, or what takes its place as workers are lost. */
MUST_CHECK bool recovery_first_load(struct cluster *cluster, struct error *err);
