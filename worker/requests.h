/* Carries out a lease's numbered requests, on its device's compute thread. */
#pragma once

#include "worker/devices.h"
#include "worker/lease.h"

/* `request` is the header of `message`. Fills `reply`, with a refusal if need be. Returns whether a
 * step is left suspended. */
bool request_carry_out(struct offer *offer, struct lease_table *leases, struct lease *lease,
                       const Wire__Request *request, struct message *message,
                       struct message *reply);

/* Whether it is a step, or a part of one. */
bool request_computes(const Wire__Request *request);
