/* A request under way. Its connection's thread owns it and reads its events, which the service's
 * thread writes. Each answer or vector is a task. */
#pragma once

#include <pthread.h>

#include "master/scheduler/generation.h"
#include "master/scheduler/pooling.h"
#include "master/server/call.h"
#include "master/server/request/api_request.h"
#include "master/server/service/stops.h"

enum ending { ENDING_NONE, ENDING_TOKEN, ENDING_STOP_STRING, ENDING_LENGTH, ENDING_CONTEXT };

/* A task's next token, or its end. */
struct event {
    size_t task;
    int32_t token; /* or TOKEN_NONE */
    size_t text_size;
    enum ending ending;
};

/* How far a task has read its prompt. Those that are done include those that were cached. */
struct prompt_progress {
    size_t task, n_prompt, n_cached, n_done;
    double seconds;
};

/* Text and odds are in the order of their events. A token has `1 + n_likeliest` odds, or none. */
struct event_batch {
    struct buffer events, text, odds;
    struct buffer progress; /* of struct prompt_progress; a task's comes before its events */
    bool is_last;
    enum http_status failure; /* or 0 */
    struct error cause;
};

/* Once its end is among the events, the owner may read it. */
struct task {
    struct job *job;
    union {
        struct request request; /* what both start with */
        struct generation_request generation;
        struct pooling_request pooling; /* if its job has pooling */
    };
    struct constraint *constraint;
    struct stop_watch watch;
    struct prompt_progress reported;
    enum ending ending;
};

struct job {
    const struct api_request *request;
    const struct served *served;
    struct task *tasks;
    size_t n_tasks;
    float *vectors;    /* of a request with pooling: one for each task */
    size_t key_number; /* a hit in the cache shows what was asked before, so keys share none */

    /* The service's, under its lock. */
    int socket;
    struct work_done *work; /* optional: its call's */
    size_t n_started, n_running;
    bool is_closed;       /* it needs no more work */
    enum outcome outcome; /* once it is */

    pthread_mutex_t lock; /* for these */
    pthread_cond_t has_events;
    struct event_batch batch;
    size_t n_ended;
};

/* It borrows the request, and may outlive the call. NULL if memory runs out. */
struct job *job_new(const struct api_request *request, const struct call *call);
void job_free(struct job *job);

/* For the owner: replaces `batch` with the events that have come since, after a wait for some. */
void job_take_events(struct job *job, int timeout_s, struct event_batch *batch);
void event_batch_clear(struct event_batch *batch);
/* For the owner of one with pooling: waits for all of its vectors, or refuses the call. */
MUST_CHECK bool job_await(struct job *job, struct call *call);

/* For the service. A task that was started, well or not, must be ended once its request has. The
 * second fails if the task has. */
MUST_CHECK bool task_start(struct task *task, struct scheduler *scheduler, struct error *err);
MUST_CHECK bool task_end(struct task *task, struct error *err);
void task_report_progress(struct task *task); /* if its request wants that, and there is news */
void job_fail(struct job *job, enum http_status status, const char *message);
