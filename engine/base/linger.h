/* A short wait that keeps the core awake, for a thread whose next task is a moment away. Waking an
 * idle core adds to each of a tensor split's many exchanges. */
#pragma once

#include <sched.h>
#include <stdatomic.h>
#include <stddef.h>

#include "engine/base/clock.h"

#define LINGER_SECONDS 2e-3

/* Returns once `*count` is no longer `seen`, or the time is up. Other threads get the core first.
 */
static inline void linger(const atomic_size_t *count, size_t seen) {
    for (const double end = clock_seconds() + LINGER_SECONDS;
         *count == seen && clock_seconds() < end;)
        sched_yield();
}
