#include "worker/stop.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/base/doorbell.h"

enum { PATIENCE_S = 10 };

/* A handler rather than sigwait: OpenBLAS starts threads before main, so no mask covers them all.
 * It is never freed, since a signal can come at any time. */
static struct doorbell *signalled;

static void on_signal(int number) {
    (void)number;
    doorbell_ring(signalled);
}

static void on_overdue(int number) {
    static const char line[] =
        "error: a device is stuck or still busy, so the worker ends without it\n";
    (void)number;
    (void)!write(STDERR_FILENO, line, sizeof line - 1);
    _Exit(EXIT_FAILURE);
}

bool stop_catch_signals(struct error *err) {
    signalled = doorbell_new(err);
    if (!signalled)
        return false;
    /* Clang 14's ThreadSanitizer can drop a signal that comes during a thread's first wait. */
    (void)doorbell_wait(signalled, 0);
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigemptyset(&action.sa_mask);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    signal(SIGPIPE, SIG_IGN); /* a worker outlives whoever was reading its log */
    return true;
}

void stop_await(void) {
    while (!doorbell_wait(signalled, -1)) {
    }
    signal(SIGALRM, on_overdue);
    alarm(PATIENCE_S);
}
