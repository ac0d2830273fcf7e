/* A worker that the cluster has yet to meet. It is sought, and then measured, on a thread of its
 * own, so that no answer waits for either. Between the two its owner can see which worker it is. */
#pragma once

#include <pthread.h>

#include "engine/base/doorbell.h"
#include "master/cluster/link/remote_worker.h"
#include "master/cluster/nodes/candidate.h"
#include "master/cluster/nodes/settings.h"

/* What a cluster's newcomers share. It outlives them. */
struct newcomer_terms {
    const struct cluster_settings *settings;
    const struct model_info *model;
    const struct keys *keys;   /* optional */
    struct doorbell *changed;  /* rung after each try */
    pthread_mutex_t measuring; /* they go one at a time, as they share the master's link */
};

enum newcomer_state {
    NEWCOMER_UNTRIED,
    NEWCOMER_DOWN,    /* off, frozen or out of reach */
    NEWCOMER_REFUSED, /* something is there, but no worker that this master can use */
    NEWCOMER_CONNECTED,
    NEWCOMER_MEASURING,
    NEWCOMER_MEASURED,
};

struct newcomer;

/* One that the user has listed is tried about once a second, and any other ever more rarely. NULL
 * if memory or threads run out. */
struct newcomer *newcomer_new(struct newcomer_terms *terms, const struct endpoint *endpoint,
                              bool is_listed);
void newcomer_free(struct newcomer *newcomer); /* with the devices that were not taken */

/* `cause` is optional, and is set to why the latest try failed. */
enum newcomer_state newcomer_state(struct newcomer *newcomer, struct error *cause);

/* For one that is connected. If the worker fails meanwhile, it is sought again. */
void newcomer_measure(struct newcomer *newcomer);

/* These two are for one that is connected or measured. The caller frees the taken device. */
const struct remote_worker *newcomer_worker(const struct newcomer *newcomer);
struct candidate newcomer_take(struct newcomer *newcomer, size_t index);
