#include "master/terminal/interrupt.h"

#include <errno.h>
#include <poll.h>
#include <stddef.h>
#include <unistd.h>

#include "engine/base/doorbell.h"

enum { CHECK_MS = 200 }; /* without a doorbell */

static volatile sig_atomic_t pending_signal;
static struct doorbell *_Atomic signalled; /* a signal may land on a library's thread */

void interrupt_wake(void) {
    const int saved = errno;
    if (signalled)
        doorbell_ring(signalled);
    errno = saved;
}

static int pending(void) {
    return __atomic_load_n(&pending_signal, __ATOMIC_RELAXED);
}

static void set_pending(int number) {
    __atomic_store_n(&pending_signal, number, __ATOMIC_RELAXED);
}

static void on_signal(int number) {
    if (pending() && number == SIGINT)
        _exit(128 + SIGINT);
    set_pending(number);
    interrupt_wake();
}

const volatile sig_atomic_t *interrupt_catch(void) {
    if (!signalled)
        signalled = doorbell_new(&(struct error){""});
    struct sigaction action = {.sa_handler = on_signal};
    sigemptyset(&action.sa_mask);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    struct sigaction inherited;
    if (sigaction(SIGHUP, NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
        sigaction(SIGHUP, &action, NULL);
    signal(SIGPIPE, SIG_IGN);
    return &pending_signal;
}

bool interrupt_is_pending(void) {
    return pending() != 0;
}

void interrupt_clear(void) {
    if (pending() == SIGINT)
        set_pending(0);
}

int interrupt_take(void) {
    return __atomic_exchange_n(&pending_signal, 0, __ATOMIC_RELAXED);
}

void interrupt_raise(void) {
    on_signal(SIGTERM);
}

bool interrupt_await_input(int descriptor) {
    struct pollfd waits[] = {
        {.fd = descriptor, .events = POLLIN},
        {.fd = signalled ? doorbell_descriptor(signalled) : -1, .events = POLLIN}};
    if (pending() || poll(waits, 2, signalled ? -1 : CHECK_MS) <= 0)
        return false;
    if (waits[1].revents)
        doorbell_reset(signalled);
    return !waits[1].revents;
}
