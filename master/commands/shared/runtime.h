/* From a model to a scheduler that runs it, with the user kept informed on stderr. */
#pragma once

#include "engine/base/doorbell.h"
#include "engine/base/thread.h"
#include "master/commands/shared/drafts.h"
#include "master/scheduler/scheduler.h"
#include "master/terminal/terminal.h"

/* `{0}` is a stopped one. It must not move once planned, and be stopped even after a failure. */
struct runtime {
    const char *label;    /* optional: starts each notice, where there are several models */
    struct drafts drafts; /* a command that wants some plans them first */
    struct saving_settings saving; /* and one that wants a store sets these before it loads */
    struct cluster *cluster;
    struct scheduler *scheduler;
    double load_seconds; /* of connecting, planning and loading */
    struct progress progress;

    struct thread minder; /* while it rests */
    struct doorbell *needed;
    pthread_mutex_t lock; /* for these two */
    bool is_resting;
    struct buffer notices; /* lines that wait for the end of the rest */
};

/* Connects and plans. Ctrl-C is caught from here on, so that workers are released, unless the
 * settings have a flag of their own for interrupts. */
MUST_CHECK bool runtime_plan(struct runtime *runtime, const struct model *model,
                             const struct cluster_settings *settings, struct error *err);
void runtime_print_plan(const struct runtime *runtime);
MUST_CHECK bool runtime_load(struct runtime *runtime, struct error *err);
void runtime_stop(struct runtime *runtime);

/* Between these two, a thread takes back returning workers and nobody else uses the scheduler. The
 * terminal is left alone: the second prints what happened, and waits for any move of weights. */
void runtime_rest(struct runtime *runtime);
void runtime_wake(struct runtime *runtime);

/* Runs until every request is finished. Ctrl-C is a failure, after which it can only be stopped. */
MUST_CHECK bool runtime_finish_requests(struct scheduler *scheduler, struct error *err);

/* Lists this machine's CPU and GPUs on stdout. */
MUST_CHECK bool runtime_print_devices(struct error *err);

/* A notice callback that prints the line on stderr. */
void runtime_notice(void *context, const char *line);
