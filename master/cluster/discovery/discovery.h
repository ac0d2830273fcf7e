/* The workers on the LAN that hold our key, as they come and go. An announcement can be forged or
 * stale, so a listed endpoint is only worth a try. All but `discovery_free` are for any thread. */
#pragma once

#include "proto/endpoint.h"
#include "proto/keys.h"

struct discovery;

/* Keeps a copy of the master's keys. A missing Avahi is no failure, and is waited for. */
struct discovery *discovery_new(const struct keys *keys, struct error *err);
void discovery_free(struct discovery *discovery); /* takes NULL */

/* Appends a `struct endpoint` for each worker that is announced now, sorted, and does not wait. A
 * worker with several addresses is listed once, at the same one for as long as it has that. */
void discovery_list(struct discovery *discovery, struct buffer *endpoints);

/* Waits until the workers that are up have had their time to answer, which is about a second, or
 * until Avahi is known to be missing. Returns false if `timeout_s` passes first. */
bool discovery_wait_settled(struct discovery *discovery, double timeout_s);

/* False if this build lacks Avahi, or its daemon is not running. */
bool discovery_has_avahi(struct discovery *discovery);

/* Says why the list is empty, and what would help. */
void discovery_explain(struct discovery *discovery, struct error *err);
