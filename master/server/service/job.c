#include "master/server/service/job.h"

#include <stdlib.h>

#include "engine/base/clock.h"
#include "kernels/numbers.h"

struct job *job_new(const struct api_request *request, const struct call *call) {
    struct job *job = malloc(sizeof *job);
    if (!job)
        return NULL;
    const size_t n_tasks = api_request_n_tasks(request),
                 width = model_info(call->served->model)->width;
    *job = (struct job){.request = request,
                        .served = call->served,
                        .tasks = calloc(n_tasks, sizeof *job->tasks),
                        .n_tasks = n_tasks,
                        .vectors =
                            request->pooling ? calloc(n_tasks, width * sizeof *job->vectors) : NULL,
                        .key_number = call->key_number,
                        .socket = call->socket,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .has_events = PTHREAD_COND_INITIALIZER};
    if (!job->tasks || (request->pooling && !job->vectors)) {
        job_free(job);
        return NULL;
    }
    for (size_t i = 0; i < n_tasks; i++)
        job->tasks[i] = (struct task){.job = job, .watch.stops = request->stops};
    return job;
}

void event_batch_clear(struct event_batch *batch) {
    buffer_free(&batch->events);
    buffer_free(&batch->text);
    buffer_free(&batch->odds);
    buffer_free(&batch->progress);
}

void job_free(struct job *job) {
    if (!job)
        return;
    event_batch_clear(&job->batch);
    pthread_cond_destroy(&job->has_events);
    pthread_mutex_destroy(&job->lock);
    free(job->tasks);
    free(job->vectors);
    free(job);
}

void job_take_events(struct job *job, int timeout_s, struct event_batch *batch) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += timeout_s;
    event_batch_clear(batch);
    pthread_mutex_lock(&job->lock);
    while (!job->batch.is_last && !job->batch.events.size && !job->batch.progress.size &&
           pthread_cond_timedwait(&job->has_events, &job->lock, &deadline) == 0)
        continue;
    *batch = job->batch;
    job->batch.events = job->batch.text = job->batch.odds = job->batch.progress =
        (struct buffer){0};
    pthread_mutex_unlock(&job->lock);
    if (batch->events.failed || batch->text.failed || batch->odds.failed) {
        event_batch_clear(batch);
        *batch = (struct event_batch){
            .is_last = true, .failure = HTTP_SERVER_ERROR, .cause = {"out of memory"}};
    }
}

bool job_await(struct job *job, struct call *call) {
    enum { WAIT_S = 60 };
    struct event_batch batch = {0};
    while (!batch.is_last)
        job_take_events(job, WAIT_S, &batch);
    event_batch_clear(&batch);
    return !batch.failure || call_refuse(call, batch.failure, "%s", batch.cause.message);
}

void job_fail(struct job *job, enum http_status status, const char *message) {
    pthread_mutex_lock(&job->lock);
    if (!job->batch.is_last) {
        job->batch.is_last = true;
        job->batch.failure = status;
        error_set(&job->batch.cause, "%s", message);
    }
    pthread_cond_signal(&job->has_events);
    pthread_mutex_unlock(&job->lock);
}

/* A token, or with TOKEN_NONE the task's end. */
static void publish(struct task *task, int32_t token) {
    struct job *job = task->job;
    struct event_batch *batch = &job->batch;
    pthread_mutex_lock(&job->lock);
    const size_t start = batch->text.size;
    if (token == TOKEN_NONE) {
        stop_watch_end(&task->watch, &batch->text);
        batch->is_last |= ++job->n_ended == job->n_tasks;
    } else {
        const struct piece *piece = lexicon_piece(&job->served->lexicon, token);
        stop_watch_add(&task->watch, piece->text, piece->size, &batch->text);
        if (task->generation.odds)
            buffer_append(&batch->odds, task->generation.odds,
                          (1 + job->request->n_likeliest) * sizeof *task->generation.odds);
    }
    BUFFER_PUSH(&batch->events, struct event, .task = (size_t)(task - job->tasks), .token = token,
                .text_size = batch->text.size - start,
                .ending = token == TOKEN_NONE ? task->ending : ENDING_NONE);
    if (job->request->streams || batch->is_last)
        pthread_cond_signal(&job->has_events);
    pthread_mutex_unlock(&job->lock);
}

/* The first report waits a moment, in which the scheduler finds out what is cached. */
void task_report_progress(struct task *task) {
    static const double first_report_s = 0.1;
    struct job *job = task->job;
    const struct request *request = &task->request;
    if (!job->request->streams || !job->request->streams_progress ||
        task->reported.n_done == request->n_prompt)
        return;
    const struct prompt_progress now = {.task = (size_t)(task - job->tasks),
                                        .n_prompt = request->n_prompt,
                                        .n_cached = request->n_reused,
                                        .n_done = request_n_prompt_done(request),
                                        .seconds = clock_seconds() - request->added_at};
    if (now.n_done <= task->reported.n_done &&
        (task->reported.n_prompt || now.seconds < first_report_s))
        return;
    task->reported = now;
    pthread_mutex_lock(&job->lock);
    buffer_append(&job->batch.progress, &now, sizeof now);
    pthread_cond_signal(&job->has_events);
    pthread_mutex_unlock(&job->lock);
}

static bool on_token(void *context, int32_t token, const float *logits) {
    (void)logits;
    struct task *task = context;
    task_report_progress(task);
    if (task->job->request->max_tokens == 0) /* it only fills the cache */
        task->ending = ENDING_LENGTH;
    else if (lexicon_is_end(&task->job->served->lexicon, token))
        task->ending = ENDING_TOKEN;
    else
        publish(task, token);
    if (task->watch.found)
        task->ending = ENDING_STOP_STRING;
    return task->ending == ENDING_NONE;
}

static bool prepare_constraint(struct task *task, struct error *err) {
    const struct api_request *request = task->job->request;
    const bool has_grammar = request->grammar.root, has_budget = request->budget.thinking.root;
    if (!has_grammar && !has_budget)
        return true;
    task->constraint =
        constraint_new(has_grammar ? &request->grammar : NULL, &task->job->served->lexicon, err);
    return task->constraint &&
           (!has_budget || constraint_limit_thinking(task->constraint, &request->budget, err));
}

/* Each choice has the seed after that of the choice before. */
static bool prepare_sampling(struct task *task, size_t choice, struct error *err) {
    const struct api_request *request = task->job->request;
    const struct lexicon *lexicon = &task->job->served->lexicon;
    struct generation_request *generation = &task->generation;
    struct sampler_settings settings = request->sampling;
    if (settings.seed != SAMPLER_RANDOM_SEED)
        settings.seed = (uint32_t)((settings.seed + (uint64_t)choice) % SAMPLER_RANDOM_SEED);
    if (!prepare_constraint(task, err))
        return false;
    settings.constraint = task->constraint;
    generation->max_tokens = max_size(request->max_tokens, 1);
    generation->request.ignores_cache = request->ignores_cache;
    generation->request.continues_turn = request->continues_turn;
    generation->on_token = on_token;
    generation->context = task;
    generation->n_likeliest = request->n_likeliest;
    if (request->wants_odds &&
        !(generation->odds = calloc(1 + request->n_likeliest, sizeof *generation->odds)))
        return fail_no_memory(err);
    generation->sampler = sampler_new(&settings, lexicon->count, err);
    return generation->sampler;
}

bool task_start(struct task *task, struct scheduler *scheduler, struct error *err) {
    const struct job *job = task->job;
    const size_t index = (size_t)(task - job->tasks), n_choices = job->request->n_choices;
    const struct prompt prompt = api_request_prompt(job->request, index / n_choices);
    const struct request common = {
        .prompt = prompt.tokens, .n_prompt = prompt.count, .cache_owner = job->key_number};
    if (!job->request->pooling) {
        task->generation = (struct generation_request){.request = common};
        return prepare_sampling(task, index % n_choices, err) &&
               generation_add(scheduler, &task->generation, err);
    }
    const struct model *model = job->served->model;
    task->pooling = pooling_request_for(model, job->request->pooling, common,
                                        job->vectors + index * model_info(model)->width);
    return pooling_add(scheduler, &task->pooling, err);
}

static bool find_ending(struct task *task, struct error *err) {
    const enum finish finish = task->request.finish;
    if (finish == FINISH_LENGTH || finish == FINISH_CONTEXT)
        task->ending = finish == FINISH_LENGTH ? ENDING_LENGTH : ENDING_CONTEXT;
    if (finish != FINISH_STUCK)
        return true;
    if (!sampler_check_stuck(task->generation.sampler, err))
        return false;
    task->ending = ENDING_TOKEN;
    return true;
}

bool task_end(struct task *task, struct error *err) {
    const bool ok = find_ending(task, err);
    if (!task->job->request->pooling) {
        sampler_free(task->generation.sampler);
        free(task->generation.odds);
    }
    constraint_free(task->constraint);
    if (task->ending != ENDING_NONE) {
        publish(task, TOKEN_NONE);
    } else {
        struct buffer unread = {0};
        stop_watch_end(&task->watch, &unread);
        buffer_free(&unread);
    }
    return ok;
}
