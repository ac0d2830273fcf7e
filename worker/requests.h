/* Carries out a lease's numbered requests, on its device's compute thread. */
#pragma once

#include "worker/devices.h"
#include "worker/lease.h"

enum request_outcome {
    REQUEST_ANSWERED,
    REQUEST_SUSPENDED, /* answered too, but its step waits for a sum from the master */
    REQUEST_WAITS,     /* for a peer; carry it out again when links_watch says so */
};

/* `request` is the header of `message`. Unless it waits, this fills `reply`, with a refusal if need
 * be. */
enum request_outcome request_carry_out(struct offer *offer, struct lease_table *leases,
                                       struct lease *lease, const Wire__Request *request,
                                       struct message *message, struct message *reply);

/* Whether it is a step, or a part of one. */
bool request_computes(const Wire__Request *request);
