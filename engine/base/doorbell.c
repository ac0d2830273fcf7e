#include "engine/base/doorbell.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct doorbell {
    int ends[2];
};

struct doorbell *doorbell_new(struct error *err) {
    struct doorbell *doorbell = malloc(sizeof *doorbell);
    if (!doorbell || pipe(doorbell->ends) != 0) {
        error_set(err, "cannot make a pipe: %s", strerror(errno));
        free(doorbell);
        return NULL;
    }
    for (int i = 0; i < 2; i++) {
        fcntl(doorbell->ends[i], F_SETFL, O_NONBLOCK);
        fcntl(doorbell->ends[i], F_SETFD, FD_CLOEXEC);
    }
    return doorbell;
}

void doorbell_free(struct doorbell *doorbell) {
    if (!doorbell)
        return;
    close(doorbell->ends[0]);
    close(doorbell->ends[1]);
    free(doorbell);
}

int doorbell_descriptor(const struct doorbell *doorbell) {
    return doorbell->ends[0];
}

void doorbell_ring(struct doorbell *doorbell) {
    /* A pipe that is too full to take this is readable already. */
    while (write(doorbell->ends[1], "", 1) < 0 && errno == EINTR) {
    }
}

bool doorbell_wait(const struct doorbell *doorbell, int timeout_ms) {
    return poll(&(struct pollfd){doorbell->ends[0], POLLIN, 0}, 1, timeout_ms) > 0;
}

void doorbell_reset(struct doorbell *doorbell) {
    char rings[64];
    while (read(doorbell->ends[0], rings, sizeof rings) == sizeof rings) {
    }
}
