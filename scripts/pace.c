/* Makes a master or a worker simulate a slower machine, so that a few cores can stand for many.
 *
 * The linker puts this around each step. The step does its real work, and then sleeps until it has
 * taken PACE_FACTOR times its processor time, and PACE_MESSAGE_MS more. It counts only the thread
 * that runs the step, so give the program -t 1. */
#include <errno.h>
#include <stdlib.h>
#include <time.h>

#include "engine/exec/executor.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
__typeof__(executor_run) __real_executor_run, __wrap_executor_run;

static double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static double setting(const char *name) {
    const char *text = getenv(name);
    return text ? strtod(text, NULL) : 0;
}

bool __wrap_executor_run(struct executor *executor, uint32_t segment, const struct step *step,
                         const float *input, size_t n_input, struct step_result *result,
                         struct error *err) {
    const double start = seconds_on(CLOCK_MONOTONIC), used = seconds_on(CLOCK_THREAD_CPUTIME_ID);
    const bool ok = __real_executor_run(executor, segment, step, input, n_input, result, err);
    const double end = start + setting("PACE_MESSAGE_MS") / 1e3 +
                       setting("PACE_FACTOR") * (seconds_on(CLOCK_THREAD_CPUTIME_ID) - used);
    const time_t whole = (time_t)end;
    const struct timespec until = {.tv_sec = whole, .tv_nsec = (long)((end - (double)whole) * 1e9)};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR)
        continue;
    return ok;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
