#include "master/terminal/output.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "master/terminal/interrupt.h"

static atomic_bool is_in_line; /* each model of a server may have a notice to print */

void output_break_line(void) {
    if (is_in_line && isatty(STDOUT_FILENO) && isatty(STDERR_FILENO))
        fputc('\n', stderr);
    is_in_line = false;
}

bool output_write(const char *text, size_t size, bool *is_closed, struct error *err) {
    is_in_line = size ? text[size - 1] != '\n' : is_in_line;
    for (size_t done = 0; done < size;) {
        const ssize_t written = write(STDOUT_FILENO, text + done, size - done);
        if (written >= 0) {
            done += (size_t)written;
        } else if (errno == EPIPE) {
            *is_closed = true;
            break;
        } else if (errno != EINTR && errno != EAGAIN) {
            return fail(err, "cannot write to standard output: %s", strerror(errno));
        } else if (interrupt_is_pending()) {
            break;
        } else {
            poll(&(struct pollfd){.fd = STDOUT_FILENO, .events = POLLOUT}, 1, 100);
        }
    }
    return true;
}
