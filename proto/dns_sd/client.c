/* Avahi's library waits by itself for a daemon that has not started yet. It does not wait for a
 * missing D-Bus, and a client whose daemon has ended is of no further use. So the thread makes one
 * client after another, with a pause between them.
 *
 * A daemon forgets all that was asked of it when it ends, and a service must be withdrawn while the
 * daemon looks for a new host name. So every change of state detaches the user, and a running
 * daemon attaches it anew. That is done between callbacks, where objects can safely be freed.
 *
 * Every call into the library waits for the daemon, for 25 s if that is frozen. The owner therefore
 * waits only briefly for the thread to end, and otherwise leaves it behind. */
#include "proto/dns_sd/client.h"

#include <avahi-common/simple-watch.h>

enum { RETRY_MS = 1000, PATIENCE_MS = 1000 };

static void on_state(AvahiClient *avahi, AvahiClientState state, void *context) {
    struct dns_sd_client *client = context;
    (void)avahi;
    client->has_changed = true;
    client->has_failed |= state == AVAHI_CLIENT_FAILURE;
}

static void on_stop(AvahiWatch *watch, int descriptor, AvahiWatchEvent event, void *context) {
    (void)watch, (void)descriptor, (void)event;
    ((struct dns_sd_client *)context)->is_stopping = true;
}

static void follow_daemon(struct dns_sd_client *client, AvahiClient *avahi, AvahiSimplePoll *loop) {
    while (!client->is_stopping && !client->has_failed) {
        if (client->has_changed) {
            client->has_changed = false;
            const AvahiClientState state = avahi_client_get_state(avahi);
            client->detach(client, state == AVAHI_CLIENT_CONNECTING);
            if (state == AVAHI_CLIENT_S_RUNNING && !client->attach(client, avahi))
                return;
        } else if (avahi_simple_poll_iterate(loop, -1) != 0) {
            return;
        }
    }
}

static void connect_once(struct dns_sd_client *client, AvahiSimplePoll *loop) {
    const AvahiPoll *api = avahi_simple_poll_get(loop);
    client->has_failed = false;
    client->has_changed = true;
    AvahiClient *avahi =
        api->watch_new(api, doorbell_descriptor(client->stop), AVAHI_WATCH_IN, on_stop, client)
            ? avahi_client_new(api, AVAHI_CLIENT_NO_FAIL, on_state, client, NULL)
            : NULL;
    if (avahi)
        follow_daemon(client, avahi, loop);
    client->detach(client, true);
    if (avahi)
        avahi_client_free(avahi);
}

static void release(struct dns_sd_client *client) {
    doorbell_free(client->stop);
    doorbell_free(client->stopped);
    client->release(client);
}

static void *run(void *argument) {
    struct dns_sd_client *client = argument;
    do {
        AvahiSimplePoll *loop = avahi_simple_poll_new();
        if (loop) {
            connect_once(client, loop);
            avahi_simple_poll_free(loop);
        }
    } while (!doorbell_wait(client->stop, RETRY_MS));
    doorbell_ring(client->stopped);
    if (atomic_exchange(&client->is_left, true))
        release(client);
    return NULL;
}

bool dns_sd_client_start(struct dns_sd_client *client, struct error *err) {
    if ((client->stop = doorbell_new(err)) && (client->stopped = doorbell_new(err)) &&
        thread_start(&client->thread, run, client, err))
        return true;
    release(client);
    return false;
}

void dns_sd_client_stop(struct dns_sd_client *client) {
    doorbell_ring(client->stop);
    if (doorbell_wait(client->stopped, PATIENCE_MS))
        thread_join(&client->thread);
    else
        pthread_detach(client->thread.id);
    if (atomic_exchange(&client->is_left, true))
        release(client);
}
