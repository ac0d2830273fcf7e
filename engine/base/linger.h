/* A short wait that keeps the core awake, for a thread whose next task is a moment away. Waking an
 * idle core adds to each of a tensor split's many exchanges. */
#pragma once

#include <poll.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* Returns once `*count` is no longer `seen`, or the time is up. Other threads get the core first.
 * Where another program wants the core, it returns at once: a sleeper gets it back sooner. */
void linger(const atomic_size_t *count, size_t seen);
/* Likewise until a descriptor is ready. Returns whether one is. */
bool linger_on(struct pollfd *descriptors, size_t count);
