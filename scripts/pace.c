/* Makes a master or a worker run PACE_FACTOR times slower, so that a few cores can stand for many.
 *
 * Every thread does its real work, and so runs up a debt: the factor times its processor time, less
 * the time that the work really took, in which it may have waited for a core. It sleeps the debt
 * off before anything can see the work, which is at the end of a step and before it sends a message
 * or wakes another thread. So a message's encryption and its way through the kernel are slowed as
 * the arithmetic is. A step that is cancelled ends its sleep, as it would have ended its work.
 *
 * The program's clock is slowed by the same factor. Whatever it measures, reports or predicts is
 * therefore in the seconds of the machine that it stands for, provided that its links get the same
 * fraction of their rate.
 *
 * A thread pool's helpers would never pay, so give the program -t 1. No thread may spin, since that
 * would count as work. The linker puts the __wrap_ functions around ours, and the others take the
 * place of libc's, also for ZeroMQ. */
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "engine/base/clock.h"
#include "engine/base/linger.h"
#include "engine/exec/executor.h"
#include "engine/exec/speed.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
__typeof__(clock_seconds) __real_clock_seconds, __wrap_clock_seconds;
__typeof__(speed_measure) __real_speed_measure, __wrap_speed_measure;
__typeof__(linger) __wrap_linger;
__typeof__(linger_on) __wrap_linger_on;
__typeof__(executor_watch) __real_executor_watch, __wrap_executor_watch;
__typeof__(executor_run) __real_executor_run, __wrap_executor_run;
__typeof__(executor_resume) __real_executor_resume, __wrap_executor_resume;

#define LONGEST_SLEEP_S 2e-3  /* between two looks at whether a step is cancelled */
#define SHORTEST_SLEEP_S 2e-5 /* a smaller debt waits for the next payment */
#define MOST_CREDIT_S 5e-3    /* of a thread that got its core late */

static double factor = 1;

static _Thread_local struct {
    double debt_s, worked_s, queued_s;
    bool is_in_trial;
    const struct executor *watched;
    const atomic_bool *is_abandoned;
} account;

__attribute__((constructor)) static void start_pacing(void) {
    const char *text = getenv("PACE_FACTOR");
    factor = text ? fmax(strtod(text, NULL), 1) : 1;
    prctl(PR_SET_TIMERSLACK, 1UL); /* later threads inherit it */
}

/* How long this thread has waited for a core, or 0 where the kernel does not tell. The file is not
 * kept open, since a server's threads come and go. */
static double queued_seconds(void) {
    char text[64] = "";
    const int file = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    const char *second = read(file, text, sizeof text - 1) > 0 ? strchr(text, ' ') : NULL;
    close(file);
    return second ? strtod(second, NULL) * 1e-9 : 0;
}

static void sleep_off(const atomic_bool *is_abandoned) {
    const double end = __real_clock_seconds() + account.debt_s;
    while (account.debt_s > SHORTEST_SLEEP_S) {
        if (is_abandoned && *is_abandoned) {
            account.debt_s = 0;
            break;
        }
        const double seconds = fmin(account.debt_s, is_abandoned ? LONGEST_SLEEP_S : 0.5);
        nanosleep(&(struct timespec){.tv_nsec = (long)(seconds * 1e9)}, NULL);
        account.debt_s = end - __real_clock_seconds();
    }
    account.queued_s = queued_seconds();
}

/* A thread that is late after a step stays late, so that no step seems faster than it is. This
 * function's own time is not charged. */
static void pay(const struct executor *stepped) {
    if (factor == 1 || account.is_in_trial)
        return;
    const int saved_errno = errno;
    const double worked_s = clock_thread_seconds() - account.worked_s, queued_s = queued_seconds();
    account.debt_s += (factor - 1) * worked_s - (queued_s - account.queued_s);
    account.debt_s = fmax(account.debt_s, stepped ? 0 : -MOST_CREDIT_S);
    account.queued_s = queued_s;
    if (account.debt_s > SHORTEST_SLEEP_S)
        sleep_off(stepped && stepped == account.watched ? account.is_abandoned : NULL);
    account.worked_s = clock_thread_seconds();
    errno = saved_errno;
}

double __wrap_clock_seconds(void) {
    return account.is_in_trial ? clock_thread_seconds() : __real_clock_seconds() / factor;
}

/* Nodes take their trials one after another, which paced would last minutes. Timed by the
 * processor's clock, a trial finds the same speed without sleeping. */
bool __wrap_speed_measure(struct backend *backend, struct memory_budget *budget,
                          uint32_t max_threads, const struct speed_trial *trial,
                          struct speed *speed, struct error *err) {
    account.is_in_trial = true;
    const bool ok = __real_speed_measure(backend, budget, max_threads, trial, speed, err);
    account.is_in_trial = false;
    account.worked_s = clock_thread_seconds();
    account.queued_s = queued_seconds();
    return ok;
}

void __wrap_linger(const atomic_size_t *count, size_t seen) {
    (void)count, (void)seen;
}

bool __wrap_linger_on(struct pollfd *descriptors, size_t count) {
    (void)descriptors, (void)count;
    return false;
}

void __wrap_executor_watch(struct executor *executor, const atomic_bool *is_abandoned) {
    account.watched = executor;
    account.is_abandoned = is_abandoned;
    __real_executor_watch(executor, is_abandoned);
}

bool __wrap_executor_run(struct executor *executor, uint32_t segment, const struct step *step,
                         const float *input, size_t n_input, struct step_result *result,
                         struct error *err) {
    const bool ok = __real_executor_run(executor, segment, step, input, n_input, result, err);
    pay(executor);
    return ok;
}

bool __wrap_executor_resume(struct executor *executor, uint32_t segment, const struct sum *sum,
                            struct step_result *result, struct error *err) {
    const bool ok = __real_executor_resume(executor, segment, sum, result, err);
    pay(executor);
    return ok;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

ssize_t send(int socket, const void *bytes, size_t size, int flags) {
    pay(NULL);
    return sendto(socket, bytes, size, flags, NULL, 0);
}

/* A long message is decrypted while the rest of it is on the wire, and so is paid for then. */
ssize_t recv(int socket, void *bytes, size_t size, int flags) {
    pay(NULL);
    return recvfrom(socket, bytes, size, flags, NULL, NULL);
}

ssize_t sendmsg(int socket, const struct msghdr *message, int flags) {
    pay(NULL);
    return syscall(SYS_sendmsg, socket, message, flags);
}

ssize_t write(int file, const void *bytes, size_t size) {
    pay(NULL);
    return syscall(SYS_write, file, bytes, size);
}

ssize_t writev(int file, const struct iovec *parts, int n_parts) {
    pay(NULL);
    return syscall(SYS_writev, file, parts, n_parts);
}
