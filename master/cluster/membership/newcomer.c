#include "master/cluster/membership/newcomer.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "engine/base/thread.h"
#include "master/cluster/membership/profile.h"

/* The first pause after a failed try, and the longest. Each is half as long again as the last. A
 * worker logs every master that it refuses. */
static const struct pauses {
    double first_s, longest_s;
} listed_and_down = {.first_s = 0.05, .longest_s = 1},
  listed_and_refused = {.first_s = 0.5, .longest_s = 10},
  found_and_down = {.first_s = 1, .longest_s = 60},
  found_and_refused = {.first_s = 60, .longest_s = 3600};

struct newcomer {
    struct newcomer_terms *terms;
    bool is_listed;
    struct thread thread;
    struct doorbell *cancelled;
    atomic_bool is_cancelled;

    /* The thread's, unless the state is connected or measured. */
    struct remote_worker worker;
    struct candidate candidates[MAX_WORKER_DEVICES];
    enum newcomer_state latest_failure;
    unsigned n_failures; /* of that kind, running */

    pthread_mutex_t lock; /* for these */
    enum newcomer_state state;
    struct error cause;
};

static void set_state(struct newcomer *newcomer, enum newcomer_state state,
                      const struct error *cause) {
    pthread_mutex_lock(&newcomer->lock);
    newcomer->state = state;
    if (cause)
        newcomer->cause = *cause;
    pthread_mutex_unlock(&newcomer->lock);
    doorbell_ring(newcomer->terms->changed);
}

enum newcomer_state newcomer_state(struct newcomer *newcomer, struct error *cause) {
    pthread_mutex_lock(&newcomer->lock);
    const enum newcomer_state state = newcomer->state;
    if (cause)
        *cause = newcomer->cause;
    pthread_mutex_unlock(&newcomer->lock);
    return state;
}

static enum newcomer_state try_once(struct newcomer *newcomer, struct error *cause) {
    const struct remote_target target = {.keys = newcomer->terms->keys,
                                         .settings = &newcomer->terms->settings->remote,
                                         .is_cancelled = &newcomer->is_cancelled};
    struct remote_worker *worker = &newcomer->worker;
    if (remote_worker_open(worker, target, 0, cause))
        return NEWCOMER_CONNECTED;
    error_prefix(cause, "%s", endpoint_name(&worker->endpoint).text);
    return worker->is_down ? NEWCOMER_DOWN : NEWCOMER_REFUSED;
}

/* Returns whether to try again. */
static bool pause_after(struct newcomer *newcomer, enum newcomer_state state,
                        const struct error *cause) {
    const bool is_down = state == NEWCOMER_DOWN;
    const struct pauses *pauses = newcomer->is_listed
                                      ? (is_down ? &listed_and_down : &listed_and_refused)
                                      : (is_down ? &found_and_down : &found_and_refused);
    if (state != newcomer->latest_failure)
        newcomer->n_failures = 0;
    newcomer->latest_failure = state;
    const double pause_s =
        fmin(pauses->first_s * pow(1.5, newcomer->n_failures++), pauses->longest_s);
    set_state(newcomer, state, cause);
    return !doorbell_wait(newcomer->cancelled, (int)(pause_s * 1000));
}

static void *seek(void *argument) {
    struct newcomer *newcomer = argument;
    struct error cause = {""};
    enum newcomer_state state;
    while ((state = try_once(newcomer, &cause)) != NEWCOMER_CONNECTED)
        if (!pause_after(newcomer, state, &cause))
            return NULL;
    for (size_t i = 0; i < newcomer->worker.n_devices; i++) {
        struct device *device = newcomer->worker.devices[i];
        newcomer->candidates[i] =
            (struct candidate){.device = device, .info = device->info, .is_listed = true};
    }
    set_state(newcomer, NEWCOMER_CONNECTED, NULL);
    return NULL;
}

static void *measure(void *argument) {
    struct newcomer *newcomer = argument;
    struct newcomer_terms *terms = newcomer->terms;
    struct error cause = {""};
    bool ok = true;
    pthread_mutex_lock(&terms->measuring);
    for (size_t i = 0; ok && i < newcomer->worker.n_devices; i++)
        ok = !newcomer->is_cancelled &&
             profile_newcomer(&newcomer->candidates[i], terms->model, terms->settings, &cause);
    pthread_mutex_unlock(&terms->measuring);
    if (ok) {
        set_state(newcomer, NEWCOMER_MEASURED, NULL);
        return NULL;
    }
    remote_worker_close(&newcomer->worker);
    return pause_after(newcomer, NEWCOMER_DOWN, &cause) ? seek(newcomer) : NULL;
}

void newcomer_measure(struct newcomer *newcomer) {
    assert(newcomer_state(newcomer, NULL) == NEWCOMER_CONNECTED);
    thread_join(&newcomer->thread);
    set_state(newcomer, NEWCOMER_MEASURING, NULL);
    if (!thread_start(&newcomer->thread, measure, newcomer, &(struct error){""}))
        set_state(newcomer, NEWCOMER_CONNECTED, NULL);
}

struct newcomer *newcomer_new(struct newcomer_terms *terms, const struct endpoint *endpoint,
                              bool is_listed) {
    struct newcomer *newcomer = malloc(sizeof *newcomer);
    struct error err;
    if (!newcomer)
        return NULL;
    *newcomer = (struct newcomer){.terms = terms,
                                  .worker.endpoint = *endpoint,
                                  .is_listed = is_listed,
                                  .cancelled = doorbell_new(&err),
                                  .lock = PTHREAD_MUTEX_INITIALIZER};
    if (newcomer->cancelled && thread_start(&newcomer->thread, seek, newcomer, &err))
        return newcomer;
    newcomer_free(newcomer);
    return NULL;
}

void newcomer_free(struct newcomer *newcomer) {
    if (!newcomer)
        return;
    newcomer->is_cancelled = true;
    if (newcomer->cancelled)
        doorbell_ring(newcomer->cancelled);
    thread_join(&newcomer->thread);
    remote_worker_close(&newcomer->worker);
    doorbell_free(newcomer->cancelled);
    free(newcomer);
}

const struct remote_worker *newcomer_worker(const struct newcomer *newcomer) {
    return &newcomer->worker;
}

struct candidate newcomer_take(struct newcomer *newcomer, size_t index) {
    assert(newcomer->worker.devices[index]);
    newcomer->worker.devices[index] = NULL;
    return newcomer->candidates[index];
}
