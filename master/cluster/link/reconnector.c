#include "master/cluster/link/reconnector.h"

#include <stdlib.h>

#include "engine/base/thread.h"
#include "kernels/numbers.h"

enum { FIRST_PAUSE_MS = 20, LONGEST_PAUSE_MS = 1000 };

struct reconnector {
    struct remote_origin origin;
    const struct remote_settings *settings;
    struct doorbell *reconnected, *cancelled;
    struct thread thread;
    atomic_bool is_cancelled;
    _Atomic(struct device *) device;
    pthread_mutex_t lock;
    struct error refusal; /* under the lock; empty while nothing listens */
};

static struct device *try_once(struct reconnector *reconnector) {
    const struct remote_origin *origin = &reconnector->origin;
    struct remote_target target = {.keys = origin->is_keyed ? &origin->keys : NULL,
                                   .settings = reconnector->settings,
                                   .is_cancelled = &reconnector->is_cancelled,
                                   .old_lease = origin->lease};
    struct remote_grant grant;
    struct error err;
    struct device *device = connect_find(&target, &origin->endpoint, 0, &err)
                                ? remote_device_new(&target, origin->index, &grant, &err)
                                : NULL;
    pthread_mutex_lock(&reconnector->lock);
    error_set(&reconnector->refusal, "%s", device || target.is_absent ? "" : err.message);
    pthread_mutex_unlock(&reconnector->lock);
    return device;
}

static void *search(void *argument) {
    struct reconnector *reconnector = argument;
    struct device *device = NULL;
    for (size_t pause_ms = FIRST_PAUSE_MS; !(device = try_once(reconnector)) &&
                                           !doorbell_wait(reconnector->cancelled, (int)pause_ms);)
        pause_ms = min_size(pause_ms * 5 / 4, LONGEST_PAUSE_MS);
    reconnector->device = device;
    doorbell_ring(reconnector->reconnected);
    return NULL;
}

struct reconnector *reconnector_new(const struct remote_origin *origin,
                                    const struct remote_settings *settings,
                                    struct doorbell *reconnected, struct error *err) {
    struct reconnector *reconnector = malloc(sizeof *reconnector);
    if (reconnector)
        *reconnector = (struct reconnector){.origin = *origin,
                                            .settings = settings,
                                            .reconnected = reconnected,
                                            .cancelled = doorbell_new(err),
                                            .lock = PTHREAD_MUTEX_INITIALIZER};
    if (reconnector
            ? reconnector->cancelled && thread_start(&reconnector->thread, search, reconnector, err)
            : fail_no_memory(err))
        return reconnector;
    reconnector_free(reconnector);
    return NULL;
}

void reconnector_free(struct reconnector *reconnector) {
    if (!reconnector)
        return;
    reconnector->is_cancelled = true;
    if (reconnector->cancelled)
        doorbell_ring(reconnector->cancelled);
    thread_join(&reconnector->thread);
    device_free(reconnector->device);
    doorbell_free(reconnector->cancelled);
    keys_wipe(&reconnector->origin.keys);
    free(reconnector);
}

struct device *reconnector_take(struct reconnector *reconnector) {
    return atomic_exchange(&reconnector->device, NULL);
}

bool reconnector_was_refused(struct reconnector *reconnector, struct error *cause) {
    pthread_mutex_lock(&reconnector->lock);
    *cause = reconnector->refusal;
    pthread_mutex_unlock(&reconnector->lock);
    return *cause->message;
}
