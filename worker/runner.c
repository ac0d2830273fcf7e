#include "worker/runner.h"

#include <math.h>
#include <stdlib.h>

#include "engine/base/clock.h"
#include "engine/base/doorbell.h"
#include "engine/base/linger.h"
#include "engine/base/platform.h"
#include "engine/base/thread.h"
#include "worker/requests.h"

/* How often to look at the machine's memory, while there are idle weights. */
enum { IDLE_WATCH_MS = 1000 };
/* Each round counts as progress, so that a wait for a peer is not taken for a stall. */
enum { WAITING_ROUND_MS = 40 };
static const double busy_watch_s = 0.1;
static const double unseen_work_s = 120;

struct runner {
    struct offer *offer;
    struct lease_table *leases;
    struct listener *listener;
    struct thread thread;
    struct doorbell *doorbell;
    struct work_item *waiting; /* at most one of each lease */
    struct buffer descriptors;

    pthread_mutex_t lock; /* for what follows */
    struct work_item *first, *last;
    bool is_stopping;
    atomic_size_t n_pushed;

    atomic_size_t n_done, n_rounds, n_ends_due; /* an item that waits takes several rounds */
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

/* The oldest whose lease does not wait, or NULL. */
static struct work_item *take_item(struct runner *runner, bool *is_over) {
    pthread_mutex_lock(&runner->lock);
    struct work_item **place = &runner->first, *before = NULL;
    for (; *place && (*place)->lease->is_waiting; place = &before->next)
        before = *place;
    struct work_item *item = *place;
    if (item)
        *place = item->next;
    if (item == runner->last)
        runner->last = before;
    *is_over = !item && !runner->waiting && runner->is_stopping;
    pthread_mutex_unlock(&runner->lock);
    return item;
}

/* A sum is a moment away, so for that the core stays awake. */
static void rest(struct runner *runner, bool expects_sum, int timeout_ms) {
    buffer_truncate(&runner->descriptors, 0);
    BUFFER_PUSH(&runner->descriptors, struct pollfd, .fd = doorbell_descriptor(runner->doorbell),
                .events = POLLIN);
    for (struct work_item *item = runner->waiting; item; item = item->next)
        links_watch(&item->lease->links, &runner->descriptors);
    struct pollfd *descriptors = BUFFER_ITEMS(&runner->descriptors, struct pollfd);
    const size_t count = BUFFER_COUNT(&runner->descriptors, struct pollfd);
    if (!(expects_sum || runner->waiting) || !linger_on(descriptors, count))
        poll(descriptors, count, runner->waiting ? WAITING_ROUND_MS : timeout_ms);
    if (descriptors[0].revents)
        doorbell_reset(runner->doorbell);
}

static void end_lease(struct lease *lease) {
    loading_free(lease->loading);
    links_clear(&lease->links);
    executor_free(lease->executor);
    replies_clear(&lease->replies);
    free(lease);
}

static enum request_outcome do_request(struct runner *runner, struct work_item *item,
                                       struct message *reply) {
    struct lease *lease = item->lease;
    const Wire__Request *request = (const Wire__Request *)item->message.header;
    if (lease->has_ended)
        return REQUEST_ANSWERED;
    runner->is_work_unseen = !request_computes(request) || !runner->offer->backend->ops->progress;
    const enum request_outcome outcome =
        request_carry_out(runner->offer, runner->leases, lease, request, &item->message, reply);
    if (lease->has_ended) { /* perhaps halfway through this step */
        message_clear(reply);
        return REQUEST_ANSWERED;
    }
    if (outcome != REQUEST_WAITS) {
        lease_settle(lease, item->credited_bytes);
        replies_keep(&lease->replies, item->number, reply);
    }
    return outcome;
}

/* Takes the item. Returns whether it left a step waiting for a sum from the master. */
static bool do_item(struct runner *runner, struct work_item *item) {
    enum request_outcome outcome = REQUEST_ANSWERED;
    struct message reply = {0};
    if (item->kind == WORK_REQUEST) {
        outcome = do_request(runner, item, &reply);
        item->lease->is_waiting = outcome == REQUEST_WAITS;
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
    runner->n_rounds++;
    runner->is_work_unseen = false;
    if (outcome == REQUEST_WAITS) {
        item->next = runner->waiting;
        runner->waiting = item;
        return false;
    }
    runner->n_done++;
    if (reply.n_frames > 0)
        listener_send(runner->listener, &item->route, &reply);
    work_item_free(item);
    return outcome == REQUEST_SUSPENDED;
}

static void go_on_with_waiting(struct runner *runner) {
    struct work_item *next = runner->waiting;
    runner->waiting = NULL;
    while (next) {
        struct work_item *item = next;
        next = item->next;
        do_item(runner, item);
    }
}

static void *compute(void *argument) {
    struct runner *runner = argument;
    const struct memory_budget *budget = &runner->offer->budget;
    double watched_at = 0;
    bool expects_sum = false;
    platform_name_thread("compute");
    for (bool is_over = false; !is_over;) {
        go_on_with_waiting(runner);
        struct work_item *item = take_item(runner, &is_over);
        if (budget->idle_bytes > 0 && clock_seconds() - watched_at > busy_watch_s) {
            runner->is_work_unseen = true;
            offer_relieve_machine(runner->offer);
            runner->is_work_unseen = false;
            watched_at = clock_seconds();
        }
        if (!item && !is_over)
            rest(runner, expects_sum, budget->idle_bytes > 0 ? IDLE_WATCH_MS : -1);
        expects_sum = item && do_item(runner, item);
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
    if ((runner->doorbell = doorbell_new(err)) &&
        (buffer_extend(&runner->descriptors, sizeof(struct pollfd)) || fail_no_memory(err)) &&
        thread_start(&runner->thread, compute, runner, err))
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
    if (runner->doorbell)
        runner_wake(runner);
    thread_join(&runner->thread);
    doorbell_free(runner->doorbell);
    buffer_free(&runner->descriptors);
    pthread_mutex_destroy(&runner->lock);
    free(runner);
}

void runner_push(struct runner *runner, struct work_item *item) {
    runner->n_ends_due += item->kind == WORK_END;
    item->credited_bytes = message_bytes(&item->message);
    pthread_mutex_lock(&runner->lock);
    *(runner->first ? &runner->last->next : &runner->first) = item;
    runner->last = item;
    runner->n_pushed++;
    pthread_mutex_unlock(&runner->lock);
    runner_wake(runner);
}

void runner_wake(struct runner *runner) {
    doorbell_ring(runner->doorbell);
}

bool runner_is_freeing(const struct runner *runner) {
    return runner->n_ends_due > 0;
}

uint32_t runner_stalled_ms(struct runner *runner) {
    const struct backend *backend = runner->offer->backend;
    const double now = clock_seconds(), allowed_s = runner->is_work_unseen ? unseen_work_s : 0;
    const bool has_work = runner->n_pushed > runner->n_done;
    /* Work that comes to an idle device starts the clock as progress does. */
    const uint64_t progress =
        2 * (runner->n_rounds + (backend->ops->progress ? backend->ops->progress(backend) : 0)) +
        has_work;
    if (!has_work || progress != runner->seen_progress)
        runner->progressed_at = now;
    runner->seen_progress = progress;
    return (uint32_t)fmin(fmax(now - runner->progressed_at - allowed_s, 0) * 1000, UINT32_MAX);
}
