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
    pthread_cond_t has_news;
    struct job *first, *last;
    bool is_stopping;
    atomic_size_t n_pushed;

    atomic_size_t n_done, n_ends_due;
    atomic_bool is_work_unseen;
    uint64_t seen_progress; /* these two are the socket thread's */
    double progressed_at;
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

static void end_lease(struct lease *lease) {
    loading_free(lease->loading);
    executor_free(lease->executor);
    replies_clear(&lease->replies);
    free(lease);
}

/* Returns whether it left a step waiting for a sum. */
static bool do_request(struct runner *runner, struct job *job, struct message *reply) {
    struct lease *lease = job->lease;
    const size_t credited_bytes = message_bytes(&job->message); /* decoding may widen it */
    const Wire__Request *request = (const Wire__Request *)job->message.header;
    if (lease->has_ended)
        return false;
    runner->is_work_unseen = !request_computes(request) || !runner->offer->backend->ops->progress;
    const bool is_suspended =
        request_carry_out(runner->offer, runner->leases, lease, request, &job->message, reply);
    if (lease->has_ended) { /* perhaps halfway through this step */
        message_clear(reply);
        return false;
    }
    lease_settle(lease, credited_bytes);
    replies_keep(&lease->replies, job->number, reply);
    return is_suspended;
}

/* Likewise. */
static bool do_job(struct runner *runner, struct job *job) {
    bool is_suspended = false;
    struct message reply = {0};
    if (job->kind == JOB_REQUEST) {
        is_suspended = do_request(runner, job, &reply);
    } else if (job->kind == JOB_REPEAT) {
        job->lease->n_repeats_due--;
        replies_repeat(&job->lease->replies, job->number, &reply);
    } else {
        runner->is_work_unseen = true;
        end_lease(job->lease);
        runner->n_ends_due--;
        if (job->route.size > 0)
            encode_done(&reply, 0);
    }
    runner->n_done++;
    runner->is_work_unseen = false;
    if (reply.n_frames > 0)
        listener_send(runner->listener, &job->route, &reply);
    return is_suspended;
}

static void *compute(void *argument) {
    struct runner *runner = argument;
    const struct memory_budget *budget = &runner->offer->budget;
    double watched_at = 0;
    platform_name_thread("compute");
    for (bool is_over = false; !is_over;) {
        struct job *job = await_job(runner, budget->idle_bytes > 0, &is_over);
        if (budget->idle_bytes > 0 && clock_seconds() - watched_at > busy_watch_s) {
            runner->is_work_unseen = true;
            offer_relieve_machine(runner->offer);
            runner->is_work_unseen = false;
            watched_at = clock_seconds();
        }
        const bool awaits_sum = job && do_job(runner, job);
        job_free(job);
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
    runner->n_ends_due += job->kind == JOB_END;
    pthread_mutex_lock(&runner->lock);
    *(runner->first ? &runner->last->next : &runner->first) = job;
    runner->last = job;
    runner->n_pushed++;
    pthread_mutex_unlock(&runner->lock);
    pthread_cond_signal(&runner->has_news);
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
