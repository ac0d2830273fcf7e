/* The worker's socket thread. It grants, renews and ends leases, and hands all work to the compute
 * threads, so that it answers at once however busy they are. */
#pragma once

#include "proto/listener.h"
#include "worker/devices.h"

struct server;

/* Serves until it is freed. The listener and the offers must outlive it. */
struct server *server_new(struct listener *listener, struct offers *offers, struct error *err);
/* Ends every lease. It waits for steps that are running, but not for those that are queued. */
void server_free(struct server *server);
