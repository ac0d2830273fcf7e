/* What a worker says of itself, to a master without a lease. It runs on the socket thread. */
#pragma once

#include "worker/devices.h"
#include "worker/lease.h"

void status_encode(struct message *reply, const struct offers *offers,
                   const struct lease_table *leases);
