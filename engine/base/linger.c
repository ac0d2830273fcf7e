#include "engine/base/linger.h"

#include <sched.h>

#include "engine/base/clock.h"

#define LINGER_SECONDS 2e-3
#define HOG_SECONDS 1e-3 /* our own socket threads hand the core back sooner */
#define PAUSE_SECONDS 0.1

/* Lets other threads run. Returns whether a wait that started at `start` is to go on. */
static bool give_way(double start) {
    static _Thread_local double paused_until;
    const double before = clock_seconds();
    if (before < paused_until || before >= start + LINGER_SECONDS)
        return false;
    sched_yield();
    const double now = clock_seconds();
    if (now - before > HOG_SECONDS)
        paused_until = now + PAUSE_SECONDS;
    return true;
}

void linger(const atomic_size_t *count, size_t seen) {
    for (const double start = clock_seconds(); *count == seen && give_way(start);)
        continue;
}

bool linger_on(struct pollfd *descriptors, size_t count) {
    for (const double start = clock_seconds(); give_way(start);)
        if (poll(descriptors, count, 0) > 0)
            return true;
    return false;
}
