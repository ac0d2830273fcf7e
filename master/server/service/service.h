/* Runs the jobs of all connections on one model's scheduler. One thread runs it, and any may
 * submit. It outlives each load of its model, so its counts go on. */
#pragma once

#include "engine/base/observer.h"
#include "master/server/service/job.h"
#include "master/server/service/monitor.h"

struct service_settings {
    size_t n_parallel; /* the most tasks at a time */
    size_t max_queued; /* jobs beyond that many */
    double stop_timeout_s;
    struct observer user;           /* for its notices */
    pthread_mutex_t *planning_lock; /* while another holds this, it takes no better plan */
};

struct service;

struct service *service_new(const struct service_settings *settings, struct error *err);
void service_free(struct service *service); /* once no job is submitted */

/* Before its model loads, and after it has gone. This forgets any interrupt. */
void service_reset(struct service *service, enum phase phase);
/* From here on it takes jobs, and must be run. `n_parallel` is at most that of its settings. */
MUST_CHECK bool service_start(struct service *service, struct cluster *cluster,
                              struct scheduler *scheduler, size_t n_parallel, struct error *err);
/* Returns after an interrupt, when the jobs that had started have ended or the timeout has passed.
 * A second interrupt ends them at once, and so does a lost node. */
void service_run(struct service *service);

/* False if it has yet to heed the one before. */
bool service_interrupt(struct service *service);
/* For its cluster's settings: the flag that an interrupt sets, and the `on_change`. */
const volatile sig_atomic_t *service_interrupted(const struct service *service);
void service_note_change(void *service);

/* One of the `n_parallel` places, as of the latest step. */
struct slot {
    const struct task *task; /* NULL if it is free; only its `job` may be read */
    uint64_t task_number;
    size_t n_prompt, n_cached, n_generated;
    /* Of its latest task. The text is kept only on a server with a folder for saved state. */
    size_t key_number;
    struct buffer text; /* of int32_t: once it has ended, the tokens that have state */
};
/* The visitor runs under the service's lock. */
typedef void slot_visitor(void *context, size_t index, const struct slot *slot);
void service_visit_slots(struct service *service, slot_visitor *visit, void *context);

/* Runs between steps, on the service's thread and under its lock, until it returns true. */
typedef bool slot_work(void *context, struct scheduler *scheduler, struct slot *slot);
/* Waits for that, or refuses the call if the service stops first. */
MUST_CHECK bool service_work_on_slot(struct call *call, size_t index, slot_work *work,
                                     void *context);

struct monitor *service_monitor(struct service *service);

/* Reads the call's body into `request`, or refuses the call. A prompt that is far too long for the
 * context is refused before it is made. */
MUST_CHECK bool service_read_request(struct call *call, api_request_reader *read,
                                     struct api_request *request);

/* Makes a job of the request and queues it, or refuses the call and returns NULL. It drops the
 * call's body. */
struct job *service_submit(struct call *call, const struct api_request *request);
/* Stops what is left of a job's work, waits until it is let go, and frees it. Its tokens are
 * added to its call's `work`. Accepts NULL. */
void service_withdraw(struct service *service, struct job *job);
