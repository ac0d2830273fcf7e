/* Ctrl-C, SIGTERM and SIGHUP, for a command that has something to finish or undo. Until it calls
 * interrupt_catch, they end the process as usual. Under nohup, SIGHUP stays ignored. */
#pragma once

#include <signal.h>
#include <stdbool.h>

/* From now on a signal sets the returned flag and breaks off system calls. A Ctrl-C while it is
 * still set ends the process at once. Writing to a closed pipe fails with EPIPE. */
const volatile sig_atomic_t *interrupt_catch(void);

bool interrupt_is_pending(void);

/* Takes a pending Ctrl-C as dealt with. The others stay pending. */
void interrupt_clear(void);

/* The signal that was pending, or 0. It no longer is. */
int interrupt_take(void);
void interrupt_raise(void); /* as if SIGTERM had come */

/* Sleeps until `descriptor` can be read. False if a signal is pending first, or if another
 * signal's handler calls interrupt_wake. */
bool interrupt_await_input(int descriptor);
void interrupt_wake(void);
