#include "worker/runner.h"

#include <stdlib.h>

#include "engine/base/clock.h"
#include "engine/base/linger.h"
#include "engine/base/thread.h"
#include "worker/requests.h"

/* How often to look at the machine's memory, while there are idle weights. */
enum { IDLE_WATCH_S = 1 };
static const double busy_watch_s = 0.1;

struct runner {
    struct offer *offer;
    struct lease_table *leases;
    struct listener *listener;
    struct thread thread;

    pthread_mutex_t lock; /* for what follows */
    pthread_cond_t has_news;
    struct job *first, *last;
    bool is_stopping;
    atomic_size_t n_pushed;
};

struct job *job_new(void) {
    return calloc(1, sizeof(struct job));
}

void job_free(struct job *job) {
    if (job)
        message_clear(&job->message);
    free(job);
}

/* Gives up after a while if `is_brief`. */
static struct job *await_job(struct runner *runner, bool is_brief, bool *is_over) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += IDLE_WATCH_S;
    pthread_mutex_lock(&runner->lock);
    for (int status = 0; status == 0 && !runner->first && !runner->is_stopping;)
        status = is_brief ? pthread_cond_timedwait(&runner->has_news, &runner->lock, &deadline)
                          : pthread_cond_wait(&runner->has_news, &runner->lock);
    struct job *job = runner->first;
    if (job)
        runner->first = job->next;
    *is_over = !job && runner->is_stopping;
    pthread_mutex_unlock(&runner->lock);
    return job;
}

/* Returns whether it left a step waiting for a sum. */
static bool do_job(struct runner *runner, struct job *job) {
    bool is_suspended = false;
    struct lease *lease = job->lease;
    const size_t credited_bytes = message_bytes(&job->message); /* decoding may widen it */
    struct message reply = {0};
    if (!job->request) {
        loading_free(lease->loading);
        executor_free(lease->executor);
        free(lease);
        if (job->route.size == 0)
            return false;
        encode_done(&reply, 0);
    } else {
        if (!lease->has_ended)
            is_suspended = request_carry_out(runner->offer, runner->leases, lease, job->request,
                                             &job->message, &reply);
        if (lease->has_ended) { /* perhaps halfway through this step */
            message_clear(&reply);
            return false;
        }
        lease_settle(lease, credited_bytes);
    }
    listener_send(runner->listener, &job->route, &reply);
    return is_suspended;
}

static void *compute(void *argument) {
    struct runner *runner = argument;
    const struct memory_budget *budget = &runner->offer->budget;
    double watched_at = 0;
    size_t n_taken = 0;
    for (bool is_over = false; !is_over;) {
        struct job *job = await_job(runner, budget->idle_bytes > 0, &is_over);
        if (budget->idle_bytes > 0 && clock_seconds() - watched_at > busy_watch_s) {
            offer_relieve_machine(runner->offer);
            watched_at = clock_seconds();
        }
        n_taken += job != NULL;
        const bool awaits_sum = job && do_job(runner, job);
        job_free(job);
        if (awaits_sum)
            linger(&runner->n_pushed, n_taken);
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
    pthread_cond_init(&runner->has_news, NULL);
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
    pthread_cond_signal(&runner->has_news);
    thread_join(&runner->thread);
    pthread_cond_destroy(&runner->has_news);
    pthread_mutex_destroy(&runner->lock);
    free(runner);
}

void runner_push(struct runner *runner, struct job *job) {
    pthread_mutex_lock(&runner->lock);
    *(runner->first ? &runner->last->next : &runner->first) = job;
    runner->last = job;
    runner->n_pushed++;
    pthread_mutex_unlock(&runner->lock);
    pthread_cond_signal(&runner->has_news);
}
