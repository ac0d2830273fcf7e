#include "engine/base/linger.h"

#include <sched.h>

#include "engine/base/clock.h"

#define LINGER_SECONDS 2e-3
#define HOG_SECONDS 1e-3 /* our own socket threads hand the core back sooner */
#define PAUSE_SECONDS 0.1

void linger(const atomic_size_t *count, size_t seen) {
    static _Thread_local double paused_until;
    double now = clock_seconds();
    for (const double end = now + LINGER_SECONDS;
         *count == seen && now < end && now >= paused_until;) {
        const double before = now;
        sched_yield();
        now = clock_seconds();
        if (now - before > HOG_SECONDS)
            paused_until = now + PAUSE_SECONDS;
    }
}
