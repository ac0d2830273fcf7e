#include "master/cluster/scout.h"

#include <stdlib.h>

#include "engine/base/thread.h"
#include "kernels/numbers.h"

enum { FIRST_PAUSE_MS = 20, LONGEST_PAUSE_MS = 1000 };

struct scout {
    struct remote_origin origin;
    const struct remote_settings *settings;
    struct doorbell *news, *cancelled;
    struct thread thread;
    atomic_bool is_cancelled;
    _Atomic(struct device *) device;
    pthread_mutex_t lock;
    struct error refusal; /* under the lock; empty while nothing listens */
};

static struct device *try_once(struct scout *scout) {
    const struct remote_origin *origin = &scout->origin;
    struct remote_target target = {.keys = origin->is_keyed ? &origin->keys : NULL,
                                   .settings = scout->settings,
                                   .is_cancelled = &scout->is_cancelled,
                                   .old_lease = origin->lease};
    struct remote_grant grant;
    struct error err;
    struct device *device = approach_find(&target, &origin->endpoint, 0, &err)
                                ? remote_device_new(&target, origin->index, &grant, &err)
                                : NULL;
    pthread_mutex_lock(&scout->lock);
    error_set(&scout->refusal, "%s", device || target.is_absent ? "" : err.message);
    pthread_mutex_unlock(&scout->lock);
    return device;
}

static void *search(void *argument) {
    struct scout *scout = argument;
    struct device *device = NULL;
    for (size_t pause_ms = FIRST_PAUSE_MS;
         !(device = try_once(scout)) && !doorbell_wait(scout->cancelled, (int)pause_ms);)
        pause_ms = min_size(pause_ms * 5 / 4, LONGEST_PAUSE_MS);
    scout->device = device;
    doorbell_ring(scout->news);
    return NULL;
}

struct scout *scout_new(const struct remote_origin *origin, const struct remote_settings *settings,
                        struct doorbell *news, struct error *err) {
    struct scout *scout = malloc(sizeof *scout);
    if (scout)
        *scout = (struct scout){*origin, settings, news, .cancelled = doorbell_new(err),
                                .lock = PTHREAD_MUTEX_INITIALIZER};
    if (scout ? scout->cancelled && thread_start(&scout->thread, search, scout, err)
              : fail_no_memory(err))
        return scout;
    scout_free(scout);
    return NULL;
}

void scout_free(struct scout *scout) {
    if (!scout)
        return;
    scout->is_cancelled = true;
    if (scout->cancelled)
        doorbell_ring(scout->cancelled);
    thread_join(&scout->thread);
    device_free(scout->device);
    doorbell_free(scout->cancelled);
    keys_wipe(&scout->origin.keys);
    free(scout);
}

struct device *scout_take(struct scout *scout) {
    return atomic_exchange(&scout->device, NULL);
}

bool scout_was_refused(struct scout *scout, struct error *cause) {
    pthread_mutex_lock(&scout->lock);
    *cause = scout->refusal;
    pthread_mutex_unlock(&scout->lock);
    return *cause->message;
}
