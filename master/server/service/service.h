/* Runs the jobs of all connections on one scheduler. One thread runs it, and any may submit. */
#pragma once

#include "engine/base/observer.h"
#include "master/server/service/job.h"
#include "master/server/service/monitor.h"

struct service_settings {
    size_t n_parallel; /* tasks at a time */
    size_t max_queued; /* jobs beyond that many */
    double stop_timeout_s;
    struct observer user; /* for its notices */
    /* Whether the user has asked for a stop since the last call. */
    bool (*take_interrupt)(void);
    void (*interrupt)(void); /* asks for one, which breaks off the cluster's waits */
};

struct service;

struct service *service_new(const struct service_settings *settings, struct error *err);
void service_free(struct service *service); /* once no job is submitted */

/* Lowers `n_parallel`, before it runs. */
void service_limit_parallel(struct service *service, size_t n_parallel);

/* Returns after an interrupt, when the jobs that had started have ended or the timeout has passed.
 * A second interrupt ends them at once, and so does a lost node. */
void service_run(struct service *service, struct cluster *cluster, struct scheduler *scheduler);
/* For the cluster's `on_change`. */
void service_note_change(void *service);

struct monitor *service_monitor(struct service *service);

/* Reads the call's body into `request`, or refuses the call. A prompt that is far too long for the
 * context is refused before it is made. */
MUST_CHECK bool service_read_request(struct call *call, api_request_reader *read,
                                     struct api_request *request);

/* Makes a job of the request and queues it, or refuses the call and returns NULL. It drops the
 * call's body. */
struct job *service_submit(struct call *call, const struct api_request *request);
/* Stops what is left of a job's work, waits until it is let go, and frees it. Accepts NULL. */
void service_withdraw(struct service *service, struct job *job);
