/* Shows a long job on stderr, and lets Ctrl-C stop it. */
#pragma once

#include "engine/base/observer.h"
#include "master/terminal/terminal.h"

struct job_view {
    struct observer observer; /* for the job */
    struct progress bar;
    char task[256];
};

/* The view must stay where it is until it ends. */
void job_view_start(struct job_view *view);
void job_view_end(struct job_view *view);
