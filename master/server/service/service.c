#include "master/server/service/service.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/base/clock.h"
#include "engine/base/doorbell.h"
#include "engine/base/units.h"
#include "kernels/numbers.h"
#include "master/server/request/prompts.h"
#include "master/server/service/client.h"
#include "master/server/service/work.h"

enum { IDLE_WAIT_MS = 100, REST_S = 1 }; /* after which a server counts as idle */
#define TEND_S 0.25

static const char stopping[] = "the server is stopping";

struct slot_order {
    struct slot_order *next;
    size_t index;
    slot_work *work;
    void *context;
    bool is_done;
};

struct service {
    struct service_settings settings;
    struct monitor *monitor;
    volatile sig_atomic_t interrupted; /* it also breaks off the cluster's waits */

    /* The running thread's own. */
    struct cluster *cluster;
    struct scheduler *scheduler;
    struct task **running;
    size_t n_running;
    struct error failure; /* why the scheduler last gave requests up */
    double stop_at;

    pthread_mutex_t lock; /* for these, and the jobs' counts */
    pthread_cond_t has_let_go;
    struct doorbell *doorbell; /* while it takes jobs */
    struct slot *slots;
    struct slot_order *orders;
    size_t n_parallel;
    uint64_t n_tasks_started;
    struct job **jobs; /* that are not closed, oldest first */
    size_t n_jobs;
    struct pollfd *sockets; /* room for theirs */
    struct tally tally;     /* without the running tasks' tokens */
};

static size_t max_jobs(const struct service *service) {
    return service->n_parallel + service->settings.max_queued;
}

struct service *service_new(const struct service_settings *settings, struct error *err) {
    struct service *service = malloc(sizeof *service);
    if (service) {
        *service = (struct service){.settings = *settings,
                                    .monitor = monitor_new(),
                                    .lock = PTHREAD_MUTEX_INITIALIZER,
                                    .has_let_go = PTHREAD_COND_INITIALIZER,
                                    .n_parallel = settings->n_parallel,
                                    .tally.phase = PHASE_UNLOADED};
        service->running = calloc(settings->n_parallel, sizeof(struct task *));
        service->slots = calloc(settings->n_parallel, sizeof *service->slots);
        service->sockets = calloc(max_jobs(service), sizeof *service->sockets);
        service->jobs = calloc(max_jobs(service), sizeof(struct job *));
    }
    if (service && service->monitor && service->running && service->slots && service->sockets &&
        service->jobs)
        return service;
    error_set(err, "out of memory");
    service_free(service);
    return NULL;
}

void service_free(struct service *service) {
    if (!service)
        return;
    monitor_free(service->monitor);
    free(service->running);
    for (size_t i = 0; service->slots && i < service->settings.n_parallel; i++)
        buffer_free(&service->slots[i].text);
    free(service->slots);
    free(service->sockets);
    free(service->jobs);
    free(service);
}

/* Returns whether it was set before. */
static bool set_interrupted(struct service *service, bool is_set) {
    return __atomic_exchange_n(&service->interrupted, is_set, __ATOMIC_RELAXED);
}

bool service_interrupt(struct service *service) {
    const bool was_pending = set_interrupted(service, true);
    pthread_mutex_lock(&service->lock);
    if (service->doorbell)
        doorbell_ring(service->doorbell);
    pthread_mutex_unlock(&service->lock);
    return !was_pending;
}

const volatile sig_atomic_t *service_interrupted(const struct service *service) {
    return &service->interrupted;
}

void service_reset(struct service *service, enum phase phase) {
    set_interrupted(service, false);
    pthread_mutex_lock(&service->lock);
    assert(!service->doorbell && service->n_jobs == 0);
    service->stop_at = 0;
    service->tally.phase = phase;
    service->tally.n_context = 0;
    monitor_reset(service->monitor, &service->tally);
    pthread_mutex_unlock(&service->lock);
}

struct monitor *service_monitor(struct service *service) {
    return service->monitor;
}

static void close_job(struct service *service, struct job *job, enum outcome outcome) {
    if (job->is_closed)
        return;
    job->is_closed = true;
    job->outcome = outcome;
    service->tally.n_requests[outcome]++;
    size_t n_kept = 0;
    for (size_t i = 0; i < service->n_jobs; i++)
        if (service->jobs[i] != job)
            service->jobs[n_kept++] = service->jobs[i];
    service->n_jobs = n_kept;
}

void service_withdraw(struct service *service, struct job *job) {
    if (!job)
        return;
    pthread_mutex_lock(&service->lock);
    close_job(service, job, OUTCOME_ABANDONED);
    while (job->n_running > 0)
        pthread_cond_wait(&service->has_let_go, &service->lock);
    pthread_mutex_unlock(&service->lock);
    if (job->work)
        work_add_job(job->work, job);
    job_free(job);
}

static void fail_job(struct service *service, struct job *job, enum http_status status,
                     const char *message) {
    job_fail(job, status, message);
    close_job(service, job, OUTCOME_FAILED);
}

/* Their threads are waiting for events, and would notice only at their next write. */
static void notice_departures(struct service *service) {
    for (size_t i = 0; i < service->n_jobs; i++)
        service->sockets[i] = client_watch(service->jobs[i]->socket);
    if (service->n_jobs == 0 || poll(service->sockets, service->n_jobs, 0) <= 0)
        return;
    for (size_t i = service->n_jobs; i-- > 0;)
        if (client_is_gone(&service->sockets[i])) {
            job_fail(service->jobs[i], HTTP_BAD_REQUEST, "the client has closed the connection");
            close_job(service, service->jobs[i], OUTCOME_ABANDONED);
        }
}

static size_t longest_prompt(const struct api_request *request) {
    size_t longest = 0;
    for (size_t i = 0; i < api_request_n_prompts(request); i++)
        longest = max_size(longest, api_request_prompt(request, i).count);
    return longest;
}

static bool refuse_length(struct call *call, size_t n_prompt, size_t n_context,
                          const struct error *cause) {
    return call_send_refusal(call, &(struct refusal){.status = HTTP_BAD_REQUEST,
                                                     .message = cause->message,
                                                     .n_prompt = n_prompt,
                                                     .n_context = n_context});
}

static bool check_length(struct call *call, const struct api_request *request, uint32_t n_context) {
    const size_t longest = longest_prompt(request);
    struct error err;
    return scheduler_check_length(call->served->model, n_context, longest, &err) ||
           refuse_length(call, longest, n_context, &err);
}

bool service_read_request(struct call *call, api_request_reader *read,
                          struct api_request *request) {
    pthread_mutex_lock(&call->service->lock);
    struct gauge gauge = {.tokenizer = call->served->tokenizer,
                          .n_context = call->service->tally.n_context};
    pthread_mutex_unlock(&call->service->lock);
    struct error err;
    const bool may_fit = prompts_gauge(read, call->body, &gauge, &err) ||
                         refuse_length(call, gauge.n_tokens, gauge.n_context, &err);
    gauge_clear(&gauge);
    return may_fit && (read(request, call->served, call->body, &err) ||
                       call_refuse(call, HTTP_BAD_REQUEST, "%s", err.message));
}

static bool admit(struct service *service, struct call *call, struct job *job) {
    if (service->tally.phase == PHASE_STOPPING || !service->doorbell)
        return call_refuse(call, HTTP_UNAVAILABLE, "%s", stopping);
    if (!check_length(call, job->request, service->tally.n_context))
        return false;
    if (service->n_jobs == max_jobs(service))
        notice_departures(service); /* the running thread may be deep in a recovery */
    if (service->n_jobs == max_jobs(service)) {
        service->tally.n_requests[OUTCOME_REFUSED]++;
        return call_refuse(call, HTTP_TOO_MANY,
                           "the queue is full, with %zu request%s; try again soon", service->n_jobs,
                           plural(service->n_jobs));
    }
    service->jobs[service->n_jobs++] = job;
    doorbell_ring(service->doorbell);
    return true;
}

struct job *service_submit(struct call *call, const struct api_request *request) {
    call_drop_body(call);
    struct job *job = job_new(request, call);
    if (!job)
        return NULL;
    job->work = call->work;
    pthread_mutex_lock(&call->service->lock);
    const bool is_admitted = admit(call->service, call, job);
    pthread_mutex_unlock(&call->service->lock);
    if (is_admitted)
        return job;
    job_free(job);
    return NULL;
}

static void end_task(struct service *service, struct task *task) {
    struct job *job = task->job;
    struct error err;
    work_count_task(&service->tally, task, 0);
    if (!task_end(task, &err))
        fail_job(service, job, HTTP_BAD_REQUEST, err.message);
    else if (task->request.finish == FINISH_FAILED)
        fail_job(service, job, HTTP_UNAVAILABLE, service->failure.message);
    if (--job->n_running == 0 && job->n_started == job->n_tasks)
        close_job(service, job, OUTCOME_COMPLETED);
    pthread_cond_broadcast(&service->has_let_go);
}

/* With NULL, the first free one. */
static struct slot *slot_of(const struct service *service, const struct task *task) {
    struct slot *slot = service->slots;
    while (slot->task != task)
        slot++;
    assert(slot < service->slots + service->n_parallel);
    return slot;
}

void service_visit_slots(struct service *service, slot_visitor *visit, void *context) {
    pthread_mutex_lock(&service->lock);
    for (size_t i = 0; i < service->n_parallel; i++)
        visit(context, i, &service->slots[i]);
    pthread_mutex_unlock(&service->lock);
}

bool service_work_on_slot(struct call *call, size_t index, slot_work *work, void *context) {
    struct service *service = call->service;
    struct slot_order order = {.index = index, .work = work, .context = context};
    pthread_mutex_lock(&service->lock);
    assert(index < service->settings.n_parallel);
    order.next = service->orders;
    service->orders = &order;
    if (service->doorbell)
        doorbell_ring(service->doorbell);
    while (service->doorbell && !order.is_done)
        pthread_cond_wait(&service->has_let_go, &service->lock);
    struct slot_order **link = &service->orders;
    while (*link != &order)
        link = &(*link)->next;
    *link = order.next;
    pthread_mutex_unlock(&service->lock);
    return order.is_done || call_refuse(call, HTTP_UNAVAILABLE, "%s", stopping);
}

static void work_on_slots(struct service *service) {
    for (struct slot_order *order = service->orders; order; order = order->next)
        if (!order->is_done && (order->is_done = order->work(order->context, service->scheduler,
                                                             &service->slots[order->index])))
            pthread_cond_broadcast(&service->has_let_go);
}

/* The one that its request names, if that is free. */
static void take_slot(struct service *service, struct task *task) {
    const size_t wanted = task->job->request->wanted_slot;
    const bool is_free =
        wanted > 0 && wanted <= service->n_parallel && !service->slots[wanted - 1].task;
    struct slot *slot = is_free ? &service->slots[wanted - 1] : slot_of(service, NULL);
    const struct store *store = scheduler_store(service->scheduler);
    buffer_free(&slot->text);
    *slot = (struct slot){.task = task,
                          .task_number = service->n_tasks_started++,
                          .n_prompt = task->request.n_prompt,
                          .key_number = task->job->key_number};
    if (store && store_folder(store))
        task->request.final_text = &slot->text;
}

static void end_tasks(struct service *service) {
    size_t n_kept = 0;
    for (size_t i = 0; i < service->n_running; i++) {
        struct task *task = service->running[i];
        task_report_progress(task);
        if (task->job->is_closed)
            scheduler_cancel(service->scheduler, &task->request);
        if (task->request.finish == FINISH_NONE) {
            service->running[n_kept++] = task;
        } else {
            slot_of(service, task)->task = NULL;
            end_task(service, task);
        }
    }
    service->n_running = n_kept;
}

/* The oldest of those with the fewest tasks under way, so that a large job shuts nobody out. */
static struct job *next_job(const struct service *service) {
    struct job *next = NULL;
    for (size_t i = 0; i < service->n_jobs; i++) {
        struct job *job = service->jobs[i];
        if (job->n_started < job->n_tasks && (!next || job->n_running < next->n_running))
            next = job;
    }
    return next;
}

static void start_tasks(struct service *service) {
    struct job *job;
    while (service->n_running < service->n_parallel && (job = next_job(service))) {
        struct error err;
        if (!scheduler_check_remains(service->scheduler, longest_prompt(job->request), &err)) {
            fail_job(service, job, HTTP_UNAVAILABLE, err.message);
            continue;
        }
        struct task *task = &job->tasks[job->n_started++];
        job->n_running++;
        if (task_start(task, service->scheduler, &err)) {
            service->running[service->n_running++] = task;
            take_slot(service, task);
        } else {
            fail_job(service, job, HTTP_BAD_REQUEST, err.message);
            end_task(service, task);
        }
    }
}

static enum phase phase_of(const struct service *service) {
    if (service->stop_at)
        return PHASE_STOPPING;
    if (!gguf_check_unchanged(model_gguf(cluster_model(service->cluster)), &(struct error){""}))
        return PHASE_STALE;
    return cluster_pipeline(service->cluster) ? PHASE_READY : PHASE_RECOVERING;
}

/* Under the lock. */
static void report(struct service *service) {
    struct tally *own = &service->tally;
    const enum phase phase = phase_of(service);
    own->n_recoveries += phase == PHASE_RECOVERING && own->phase != phase;
    own->phase = phase;
    own->n_context = cluster_longest_request(service->cluster);
    struct tally tally = *own;
    const double now = clock_seconds();
    tally.n_running = service->n_running;
    const struct saved_counts saved = scheduler_saved_counts(service->scheduler);
    tally.n_restored_tokens += saved.n_restored;
    tally.store = saved.store;
    tally.pool = scheduler_pool_use(service->scheduler);
    for (struct slot *slot = service->slots; slot < service->slots + service->n_parallel; slot++)
        if (slot->task) {
            work_count_task(&tally, slot->task, now);
            slot->n_cached = slot->task->request.n_reused;
            slot->n_generated = work_n_answer_tokens(slot->task);
        }
    for (size_t i = 0; i < service->n_jobs; i++)
        tally.n_queued += service->jobs[i]->n_running == 0;
    monitor_update(service->monitor, &tally, service->cluster);
}

void service_note_change(void *context) {
    struct service *service = context;
    if (!service->cluster)
        return;
    pthread_mutex_lock(&service->lock);
    report(service);
    pthread_mutex_unlock(&service->lock);
    if (service->stop_at) /* a recovery could take far longer than a stop may */
        set_interrupted(service, true);
}

static void heed_interrupts(struct service *service) {
    if (set_interrupted(service, false)) {
        if (!service->stop_at && service->n_running)
            observer_notice(&service->settings.user,
                            "stopping once the answers under way are done, in %g s at most; "
                            "interrupt again to stop now",
                            service->settings.stop_timeout_s);
        service->stop_at =
            clock_seconds() + (service->stop_at ? 0 : service->settings.stop_timeout_s);
    }
    for (size_t i = service->n_jobs; service->stop_at && i-- > 0;)
        if (service->jobs[i]->n_started == 0 || clock_seconds() >= service->stop_at ||
            !cluster_pipeline(service->cluster))
            fail_job(service, service->jobs[i], HTTP_UNAVAILABLE, stopping);
}

/* Between two steps. False once it has stopped. */
static bool review(struct service *service) {
    doorbell_reset(service->doorbell);
    pthread_mutex_lock(&service->lock);
    heed_interrupts(service);
    notice_departures(service);
    end_tasks(service);
    work_on_slots(service);
    start_tasks(service);
    report(service);
    pthread_mutex_unlock(&service->lock);
    return !service->stop_at || service->n_running > 0;
}

bool service_start(struct service *service, struct cluster *cluster, struct scheduler *scheduler,
                   size_t n_parallel, struct error *err) {
    assert(n_parallel >= 1 && n_parallel <= service->settings.n_parallel);
    struct doorbell *doorbell = doorbell_new(err);
    if (!doorbell)
        return false;
    pthread_mutex_lock(&service->lock);
    service->doorbell = doorbell;
    service->cluster = cluster;
    service->scheduler = scheduler;
    service->n_parallel = n_parallel;
    report(service);
    pthread_mutex_unlock(&service->lock);
    return true;
}

static void report_failure(const struct service *service) {
    observer_notice(&service->settings.user, "error: %s", service->failure.message);
}

/* A new plan could take the memory that another model is just being loaded into. */
static void tend(struct service *service) {
    if (service->stop_at || pthread_mutex_trylock(service->settings.planning_lock) != 0)
        return;
    if (service->n_running == 0)
        scheduler_tend(service->scheduler, false);
    else if (!scheduler_move(service->scheduler, &service->failure))
        report_failure(service);
    pthread_mutex_unlock(service->settings.planning_lock);
}

/* For a later start, within the time that it has to stop. */
static void save_last_state(struct service *service) {
    const struct store *store = scheduler_store(service->scheduler);
    while (store && store_folder(store) && clock_seconds() < service->stop_at &&
           !observer_flag_is_set(&service->interrupted) &&
           scheduler_rest(service->scheduler, true, -1))
        continue;
}

void service_run(struct service *service) {
    double worked_at = clock_seconds(), tended_at = worked_at;
    bool was_saving = false;
    while (review(service)) {
        const double now = clock_seconds();
        const bool may_tend = service->n_running > 0 || now - worked_at >= REST_S;
        if (may_tend && now - tended_at >= TEND_S) {
            tend(service);
            tended_at = clock_seconds();
        } else if (service->n_running > 0) {
            if (!scheduler_advance(service->scheduler, &service->failure))
                report_failure(service);
            worked_at = clock_seconds();
        } else if (scheduler_rest(service->scheduler, false,
                                  doorbell_descriptor(service->doorbell))) {
            worked_at = clock_seconds(); /* a new plan would lose what is not yet saved */
            was_saving = true;
        } else {
            doorbell_wait(service->doorbell,
                          was_saving ? 0 : IDLE_WAIT_MS); /* an order may await the end of that */
            was_saving = false;
        }
    }
    save_last_state(service);
    pthread_mutex_lock(&service->lock);
    service->tally.n_restored_tokens += scheduler_saved_counts(service->scheduler).n_restored;
    pthread_cond_broadcast(&service->has_let_go);
    service->cluster = NULL;
    doorbell_free(service->doorbell);
    service->doorbell = NULL;
    pthread_mutex_unlock(&service->lock);
}
