/* How a long job reports to its caller and learns that it should stop. */
#pragma once

#include <signal.h>
#include <stdint.h>

#include "engine/base/error.h"

/* Any member may be NULL. The callbacks run on the job's thread. */
struct observer {
    /* Called often. `task` reads "downloading NAME". A task that succeeds ends with one call in
     * which `done_bytes` equals `total_bytes`. */
    void (*progress)(void *context, const char *task, uint64_t done_bytes, uint64_t total_bytes);
    void (*notice)(void *context, const char *text); /* a line for the user */
    void *context;
    const volatile sig_atomic_t *interrupted; /* once this is not zero, the job soon fails */
};

/* The flag is optional. A signal's handler may set it, or another thread. */
static inline bool observer_flag_is_set(const volatile sig_atomic_t *interrupted) {
    return interrupted && __atomic_load_n(interrupted, __ATOMIC_RELAXED);
}

/* These two fail if the job was interrupted. */
MUST_CHECK bool observer_check(const struct observer *observer, struct error *err);
MUST_CHECK bool observer_progress(const struct observer *observer, const char *task,
                                  uint64_t done_bytes, uint64_t total_bytes, struct error *err);

void observer_notice(const struct observer *observer, const char *format, ...) PRINTF_LIKE(2);
