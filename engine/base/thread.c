#include "engine/base/thread.h"

#include <signal.h>
#include <string.h>

bool thread_start(struct thread *thread, void *(*run)(void *), void *argument, struct error *err) {
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV); /* a fault in the thread itself must reach its handler */
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int status = pthread_create(&thread->id, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    thread->is_started = status == 0;
    return status == 0 || fail(err, "cannot start a thread: %s", strerror(status));
}

void thread_join(struct thread *thread) {
    if (thread->is_started)
        pthread_join(thread->id, NULL);
    thread->is_started = false;
}
