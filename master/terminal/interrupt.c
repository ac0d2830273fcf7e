#include "master/terminal/interrupt.h"

#include <stddef.h>
#include <unistd.h>

static volatile sig_atomic_t pending_signal;

static void on_signal(int number) {
    if (pending_signal && number == SIGINT)
        _exit(128 + SIGINT);
    pending_signal = number;
}

const volatile sig_atomic_t *interrupt_catch(void) {
    struct sigaction action = {.sa_handler = on_signal};
    sigemptyset(&action.sa_mask);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    signal(SIGPIPE, SIG_IGN);
    return &pending_signal;
}

bool interrupt_is_pending(void) {
    return pending_signal != 0;
}

void interrupt_clear(void) {
    if (pending_signal == SIGINT)
        pending_signal = 0;
}
