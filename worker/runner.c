#include "worker/runner.h"

#include <math.h>
#include <stdlib.h>

#include "engine/base/clock.h"
#include "engine/base/linger.h"
#include "engine/base/platform.h"
#include "engine/base/thread.h"
#include "worker/requests.h"

/* How often to look at the machine's memory, while there are idle weights. */
enum { IDLE_WATCH_S = 1 };
static const double busy_watch_s = 0.1;
static const double unseen_work_s = 120;

struct runner {
    struct offer *offer;
    struct lease_table *leases;
    struct listener *listener;
    struct thread thread;

    pthread_mutex_t lock; /* for what follows */
    pthread_cond_t has_work_or_stop;
    struct work_item *first, *last;
    bool is_stopping;
    atomic_size_t n_pushed;

    atomic_size_t n_done, n_ends_due;
    atomic_bool is_work_unseen;
    uint64_t seen_progress; /* these two are the socket thread's */
    double progressed_at;
};

struct work_item *work_item_new(void) {
    return calloc(1, sizeof(struct work_item));
}

void work_item_free(struct work_item *item) {
    if (item)
        message_clear(&item->message);
    free(item);
}

/* Gives up after a while if `is_brief`. */
static struct work_item *await_item(struct runner *runner, bool is_brief, bool *is_over) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += IDLE_WATCH_S;
    pthread_mutex_lock(&runner->lock);
    for (int status = 0; status == 0 && !runner->first && !runner->is_stopping;)
        status = is_brief
                     ? pthread_cond_timedwait(&runner->has_work_or_stop, &runner->lock, &deadline)
                     : pthread_cond_wait(&runner->has_work_or_stop, &runner->lock);
    struct work_item *item = runner->first;
    if (item)
        runner->first = item->next;
    *is_over = !item && runner->is_stopping;
    pthread_mutex_unlock(&runner->lock);
    return item;
}

static void end_lease(struct lease *lease) {
    loading_free(lease->loading);
    executor_free(lease->executor);
    replies_clear(&lease->replies);
    free(lease);
}

/* Returns whether it left a step waiting for a sum. */
static bool do_request(struct runner *runner, struct work_item *item, struct message *reply) {
    struct lease *lease = item->lease;
    const size_t credited_bytes = message_bytes(&item->message); /* decoding may widen it */
    const Wire__Request *request = (const Wire__Request *)item->message.header;
    if (lease->has_ended)
        return false;
    runner->is_work_unseen = !request_computes(request) || !runner->offer->backend->ops->progress;
    const bool is_suspended =
        request_carry_out(runner->offer, runner->leases, lease, request, &item->message, reply);
    if (lease->has_ended) { /* perhaps halfway through this step */
        message_clear(reply);
        return false;
    }
    lease_settle(lease, credited_bytes);
    replies_keep(&lease->replies, item->number, reply);
    return is_suspended;
}

/* Likewise. */
static bool do_item(struct runner *runner, struct work_item *item) {
    bool is_suspended = false;
    struct message reply = {0};
    if (item->kind == WORK_REQUEST) {
        is_suspended = do_request(runner, item, &reply);
    } else if (item->kind == WORK_REPEAT) {
        item->lease->n_repeats_due--;
        replies_repeat(&item->lease->replies, item->number, &reply);
    } else {
        runner->is_work_unseen = true;
        end_lease(item->lease);
        runner->n_ends_due--;
        if (item->route.size > 0)
            encode_done(&reply, 0);
    }
    runner->n_done++;
    runner->is_work_unseen = false;
    if (reply.n_frames > 0)
        listener_send(runner->listener, &item->route, &reply);
    return is_suspended;
}

static void *compute(void *argument) {
    struct runner *runner = argument;
    const struct memory_budget *budget = &runner->offer->budget;
    double watched_at = 0;
    platform_name_thread("compute");
    for (bool is_over = false; !is_over;) {
        struct work_item *item = await_item(runner, budget->idle_bytes > 0, &is_over);
        if (budget->idle_bytes > 0 && clock_seconds() - watched_at > busy_watch_s) {
            runner->is_work_unseen = true;
            offer_relieve_machine(runner->offer);
            runner->is_work_unseen = false;
            watched_at = clock_seconds();
        }
        const bool awaits_sum = item && do_item(runner, item);
        work_item_free(item);
        if (awaits_sum)
            linger(&runner->n_pushed, runner->n_done);
    }
    return NULL;
}

struct runner *runner_new(struct offer *offer, struct lease_table *leases,
                          struct listener *listener, struct error *err) {
    struct runner *runner = malloc(sizeof *runner);
    if (!runner) {
        error_set(err, "out of memory");
        return NULL;
    }
    *runner = (struct runner){.offer = offer, .leases = leases, .listener = listener};
    pthread_mutex_init(&runner->lock, NULL);
    pthread_cond_init(&runner->has_work_or_stop, NULL);
    if (thread_start(&runner->thread, compute, runner, err))
        return runner;
    runner_free(runner);
    return NULL;
}

void runner_free(struct runner *runner) {
    if (!runner)
        return;
    pthread_mutex_lock(&runner->lock);
    runner->is_stopping = true;
    pthread_mutex_unlock(&runner->lock);
    pthread_cond_signal(&runner->has_work_or_stop);
    thread_join(&runner->thread);
    pthread_cond_destroy(&runner->has_work_or_stop);
    pthread_mutex_destroy(&runner->lock);
    free(runner);
}

void runner_push(struct runner *runner, struct work_item *item) {
    runner->n_ends_due += item->kind == WORK_END;
    pthread_mutex_lock(&runner->lock);
    *(runner->first ? &runner->last->next : &runner->first) = item;
    runner->last = item;
    runner->n_pushed++;
    pthread_mutex_unlock(&runner->lock);
    pthread_cond_signal(&runner->has_work_or_stop);
}

bool runner_is_freeing(const struct runner *runner) {
    return runner->n_ends_due > 0;
}

uint32_t runner_stalled_ms(struct runner *runner) {
    const struct backend *backend = runner->offer->backend;
    const double now = clock_seconds(), allowed_s = runner->is_work_unseen ? unseen_work_s : 0;
    const size_t n_done = runner->n_done;
    const bool has_work = runner->n_pushed > n_done;
    /* Work that comes to an idle device starts the clock as progress does. */
    const uint64_t progress =
        2 * (n_done + (backend->ops->progress ? backend->ops->progress(backend) : 0)) + has_work;
    if (!has_work || progress != runner->seen_progress)
        runner->progressed_at = now;
    runner->seen_progress = progress;
    return (uint32_t)fmin(fmax(now - runner->progressed_at - allowed_s, 0) * 1000, UINT32_MAX);
}
