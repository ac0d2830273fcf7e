/* The state of the service and its nodes. The service's thread writes it, and any may read it. */
#pragma once

#include <jansson.h>

#include "master/cluster/cluster.h"

enum phase {
    PHASE_LOADING,
    PHASE_READY,
    PHASE_RECOVERING,
    PHASE_STOPPING,
    PHASE_STALE, /* the model's file has changed */
};
const char *phase_name(enum phase phase);

enum outcome { OUTCOME_COMPLETED, OUTCOME_FAILED, OUTCOME_ABANDONED, OUTCOME_REFUSED, N_OUTCOMES };

struct tally {
    enum phase phase;
    uint32_t n_context;
    size_t n_running, n_queued; /* sequences, and requests that have none yet */

    /* Since the start. The prompt's tokens are those that were computed. */
    uint64_t n_requests[N_OUTCOMES];
    uint64_t n_prompt_tokens, n_cached_tokens, n_generated_tokens, n_recoveries;
    uint64_t n_drafted_tokens, n_accepted_tokens;
    double prompt_seconds, generation_seconds;
};

struct monitor;

struct monitor *monitor_new(void); /* NULL if memory runs out */
void monitor_free(struct monitor *monitor);

/* Cheap enough for every step: it looks at the nodes once a second, or if the phase has changed. */
void monitor_update(struct monitor *monitor, const struct tally *tally,
                    const struct cluster *cluster);

struct tally monitor_tally(struct monitor *monitor);
/* What /cluster shows. */
json_t *monitor_report(struct monitor *monitor);
