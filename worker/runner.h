/* A device's compute thread. It does all masters' jobs in the order that they came, and sends each
 * reply itself. Leases' credit bounds its queue. */
#pragma once

#include "proto/listener.h"
#include "worker/devices.h"
#include "worker/lease.h"

/* A numbered request; or else the end of a lease, which frees it and is its last job. */
struct job {
    struct job *next;
    struct lease *lease;
    struct route route; /* empty if nobody waits for a reply */
    struct message message;
    const Wire__Request *request; /* the message's header; NULL for the end of a lease */
};

struct job *job_new(void); /* NULL without memory */
void job_free(struct job *job);

struct runner;

struct runner *runner_new(struct offer *offer, struct lease_table *leases,
                          struct listener *listener, struct error *err);
/* Finishes the queue first. */
void runner_free(struct runner *runner);

void runner_push(struct runner *runner, struct job *job); /* takes the job */
