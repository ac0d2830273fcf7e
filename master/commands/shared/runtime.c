#include "master/commands/shared/runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/clock.h"
#include "engine/exec/backends.h"
#include "master/commands/shared/plan_text.h"
#include "master/terminal/interrupt.h"
#include "master/terminal/output.h"

enum { TEND_MS = 1000 };

void runtime_notice(void *context, const char *line) {
    (void)context;
    terminal_notice("%s", line);
}

bool runtime_print_devices(struct error *err) {
    struct buffer text = {0};
    const bool ok = backends_describe(&(struct cpu_settings){.isa = getenv("SHOAL_ISA")},
                                      &(struct observer){.notice = runtime_notice}, &text, err);
    fputs(buffer_text(&text), stdout);
    buffer_free(&text);
    return ok;
}

static void on_notice(void *context, const char *line) {
    struct runtime *runtime = context;
    pthread_mutex_lock(&runtime->lock);
    if (runtime->is_resting) {
        buffer_printf(&runtime->notices, "%s%s", runtime->notices.size ? "\n" : "", line);
    } else {
        output_break_line();
        terminal_notice("%s%s%s", runtime->label ? runtime->label : "", runtime->label ? ": " : "",
                        line);
    }
    pthread_mutex_unlock(&runtime->lock);
}

static void on_progress(void *context, uint64_t done_bytes, uint64_t total_bytes) {
    struct runtime *runtime = context;
    pthread_mutex_lock(&runtime->lock);
    if (done_bytes == total_bytes)
        progress_end(&runtime->progress);
    else if (!runtime->is_resting)
        progress_update(&runtime->progress, done_bytes, total_bytes);
    pthread_mutex_unlock(&runtime->lock);
}

bool runtime_plan(struct runtime *runtime, const struct model *model,
                  const struct cluster_settings *settings, struct error *err) {
    struct cluster_settings watched = *settings;
    if (!watched.remote.interrupted)
        watched.remote.interrupted = interrupt_catch();
    watched.remote.notice = on_notice;
    watched.remote.context = runtime;
    watched.progress = on_progress;
    runtime->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    runtime->progress.label = "loading";
    const double start = clock_seconds();
    runtime->cluster = cluster_new(model, &watched, err);
    runtime->load_seconds = clock_seconds() - start;
    return runtime->cluster != NULL;
}

void runtime_print_plan(const struct runtime *runtime) {
    struct buffer text = {0};
    plan_text_holdings(runtime->cluster, &text);
    drafts_describe(&runtime->drafts, runtime->cluster, &text);
    const char *line = buffer_text(&text);
    for (size_t i = 0, length; *line; i++, line += length + 1) {
        length = strcspn(line, "\n");
        terminal_line(i == 0   ? STYLE_BOLD
                      : i == 1 ? STYLE_DIM
                               : STYLE_PLAIN,
                      "%.*s", (int)length, line);
    }
    buffer_free(&text);
    const char *advice = cluster_forecast(runtime->cluster)->advice.message;
    if (*advice)
        terminal_notice("%s", advice);
}

bool runtime_load(struct runtime *runtime, struct error *err) {
    const double start = clock_seconds();
    const struct observer user = {.notice = on_notice, .context = runtime};
    if (drafts_check_plan(&runtime->drafts, runtime->cluster, err) &&
        cluster_load(runtime->cluster, err) &&
        drafts_load(&runtime->drafts, runtime->cluster, user, err))
        runtime->scheduler = scheduler_new(runtime->cluster, &runtime->drafts.settings, err);
    runtime->load_seconds += clock_seconds() - start;
    runtime->saving.user = user;
    return runtime->scheduler && (!runtime->saving.store ||
                                  scheduler_use_store(runtime->scheduler, &runtime->saving, err));
}

void runtime_stop(struct runtime *runtime) {
    scheduler_free(runtime->scheduler);
    cluster_free(runtime->cluster);
    drafts_clear(&runtime->drafts);
    *runtime = (struct runtime){0};
}

static void *mind(void *argument) {
    struct runtime *runtime = argument;
    while (scheduler_rest(runtime->scheduler, false, doorbell_descriptor(runtime->needed)))
        if (doorbell_wait(runtime->needed, 0))
            return NULL;
    do
        scheduler_tend(runtime->scheduler, true);
    while (!doorbell_wait(runtime->needed, TEND_MS));
    return NULL;
}

/* Without the thread, a request still recovers by itself. */
void runtime_rest(struct runtime *runtime) {
    size_t n_candidates;
    struct error err;
    cluster_candidates(runtime->cluster, &n_candidates);
    runtime->is_resting = n_candidates > 1 && (runtime->needed = doorbell_new(&err));
    if (runtime->is_resting)
        (void)!thread_start(&runtime->minder, mind, runtime, &err);
}

void runtime_wake(struct runtime *runtime) {
    if (!runtime->needed)
        return;
    pthread_mutex_lock(&runtime->lock);
    runtime->is_resting = false;
    if (runtime->notices.size)
        terminal_notice("%s", buffer_text(&runtime->notices));
    buffer_free(&runtime->notices);
    pthread_mutex_unlock(&runtime->lock);
    doorbell_ring(runtime->needed);
    thread_join(&runtime->minder);
    doorbell_free(runtime->needed);
    runtime->needed = NULL;
}

bool runtime_finish_requests(struct scheduler *scheduler, struct error *err) {
    while (scheduler_is_busy(scheduler)) {
        if (interrupt_is_pending())
            return fail(err, "interrupted");
        if (!scheduler_advance(scheduler, err))
            return false;
    }
    return true;
}
