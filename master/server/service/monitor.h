/* The state of the service and its nodes. The service's thread writes it, and any may read it. */
#pragma once

#include <jansson.h>

#include "master/cluster/cluster.h"
#include "master/saved/store.h"
#include "master/scheduler/request.h"
#include "master/server/work_done.h"

enum phase {
    PHASE_LOADING,
    PHASE_READY,
    PHASE_RECOVERING,
    PHASE_STOPPING,
    PHASE_STALE, /* the model's file has changed */
    PHASE_UNLOADED,
};
const char *phase_name(enum phase phase);

struct tally {
    enum phase phase;
    uint32_t n_context;
    size_t n_running, n_queued; /* sequences, and requests that have none yet */
    struct pool_use pool;
    struct store_use store; /* which all models share */

    /* Since the start. The prompt's tokens are those that were computed. */
    uint64_t n_requests[N_OUTCOMES];
    uint64_t n_prompt_tokens, n_cached_tokens, n_generated_tokens, n_recoveries;
    uint64_t n_drafted_tokens, n_accepted_tokens, n_restored_tokens;
    double prompt_seconds, generation_seconds;
};

struct monitor;

struct monitor *monitor_new(void); /* NULL if memory runs out */
void monitor_free(struct monitor *monitor);

/* Cheap enough for every step: it looks at the nodes once a second, or if the phase has changed. */
void monitor_update(struct monitor *monitor, const struct tally *tally,
                    const struct cluster *cluster);

/* While there is no cluster. */
void monitor_reset(struct monitor *monitor, const struct tally *tally);

/* What the latest plan takes of a device, even if it is no longer loaded. */
uint64_t monitor_held_bytes(struct monitor *monitor, const char *device);

struct tally monitor_tally(struct monitor *monitor);
/* What /cluster shows, and what it shows where there is no model. */
json_t *monitor_report(struct monitor *monitor);
json_t *monitor_report_nothing(enum phase phase);
