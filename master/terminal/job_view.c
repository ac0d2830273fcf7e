#include "master/terminal/job_view.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/units.h"
#include "master/terminal/interrupt.h"

static void show_progress(void *context, const char *task, uint64_t done_bytes,
                          uint64_t total_bytes) {
    struct job_view *view = context;
    if (strncmp(task, view->task, sizeof view->task - 1) != 0) {
        progress_end(&view->bar);
        snprintf(view->task, sizeof view->task, "%s", task);
        if (!terminal_is_capable(STDERR_FILENO))
            terminal_notice("%s (%s)", task, units_size(total_bytes).text);
    }
    progress_update(&view->bar, done_bytes, total_bytes);
}

static void show_notice(void *context, const char *text) {
    (void)context;
    terminal_notice("%s", text);
}

void job_view_start(struct job_view *view) {
    *view = (struct job_view){.observer = {show_progress, show_notice, view, interrupt_catch()},
                              .bar.label = view->task};
}

void job_view_end(struct job_view *view) {
    progress_end(&view->bar);
}
