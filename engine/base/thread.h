/* Background threads. They take no signals, so Ctrl-C always interrupts the main one. */
#pragma once

#include <pthread.h>

#include "engine/base/error.h"

/* `{0}` is one that has not started. */
struct thread {
    pthread_t id;
    bool is_started;
};

MUST_CHECK bool thread_start(struct thread *thread, void *(*run)(void *), void *argument,
                             struct error *err);
void thread_join(struct thread *thread); /* does nothing unless it has started */
