/* A short wait that keeps the core awake, for a thread whose next task is a moment away. Waking an
 * idle core adds to each of a tensor split's many exchanges. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>

/* Returns once `*count` is no longer `seen`, or the time is up. Other threads get the core first.
 * Where another program wants the core, it returns at once: a sleeper gets it back sooner. */
void linger(const atomic_size_t *count, size_t seen);
