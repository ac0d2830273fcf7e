/* A connection to Avahi's daemon that is kept up, on a thread of its own. */
#pragma once

#include <avahi-client/client.h>
#include <stdatomic.h>

#include "engine/base/doorbell.h"
#include "engine/base/thread.h"

/* The keys of an announcement's TXT record. */
#define TXT_ID "id"
#define TXT_TAG "tag"
#define TXT_ADDRESS "address"

/* The first member of its user's own struct, which sets the three functions. */
struct dns_sd_client {
    /* On the client's thread. The daemon runs: make what is wanted of it, or return false. */
    bool (*attach)(struct dns_sd_client *client, AvahiClient *avahi);
    /* Likewise. Its state has changed: free what `attach` made, if anything. */
    void (*detach)(struct dns_sd_client *client, bool is_absent);
    /* On either thread, when both are done with the client. */
    void (*release)(struct dns_sd_client *client);

    bool has_failed; /* an Avahi callback sets it to start again with a new connection */

    bool has_changed, is_stopping;
    struct thread thread;
    struct doorbell *stop, *stopped;
    atomic_bool is_left; /* by the thread or by its owner; the second to leave releases it */
};

/* After a failure it has been released. */
MUST_CHECK bool dns_sd_client_start(struct dns_sd_client *client, struct error *err);
void dns_sd_client_stop(struct dns_sd_client *client);
