#include "worker/runner.h"

#include <stdlib.h>

#include "engine/base/thread.h"
#include "worker/requests.h"

struct runner {
    struct offer *offer;
    struct lease_table *leases;
    struct listener *listener;
    struct thread thread;

    pthread_mutex_t lock; /* for what follows */
    pthread_cond_t has_news;
    struct job *first, *last;
    bool is_stopping;
};

struct job *job_new(void) {
    return calloc(1, sizeof(struct job));
}

void job_free(struct job *job) {
    if (job)
        message_clear(&job->message);
    free(job);
}

static struct job *await_job(struct runner *runner) {
    pthread_mutex_lock(&runner->lock);
    while (!runner->first && !runner->is_stopping)
        pthread_cond_wait(&runner->has_news, &runner->lock);
    struct job *job = runner->first;
    if (job)
        runner->first = job->next;
    pthread_mutex_unlock(&runner->lock);
    return job;
}

static void do_job(struct runner *runner, struct job *job) {
    struct lease *lease = job->lease;
    struct message reply = {0};
    if (!job->request) {
        executor_free(lease->executor);
        free(lease);
        if (job->route.size == 0)
            return;
        encode_done(&reply, 0);
    } else {
        if (!lease->has_ended)
            request_carry_out(runner->offer, runner->leases, lease, job->request, &job->message,
                              &reply);
        if (lease->has_ended) { /* perhaps halfway through this step */
            message_clear(&reply);
            return;
        }
        lease_settle(lease, message_bytes(&job->message));
    }
    listener_send(runner->listener, &job->route, &reply);
}

static void *compute(void *argument) {
    struct runner *runner = argument;
    for (struct job *job; (job = await_job(runner)); job_free(job))
        do_job(runner, job);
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
    pthread_mutex_unlock(&runner->lock);
    pthread_cond_signal(&runner->has_news);
}
