/* The processors as POSIX alone sees them, for a build without libraries. */
#include <stdlib.h>
#include <unistd.h>

#include "engine/exec/cpu/cores.h"

struct cores {
    long count;
};

struct cores *cores_new(const char *list, struct error *err) {
    struct cores *cores = list ? NULL : malloc(sizeof *cores);
    if (cores)
        cores->count = sysconf(_SC_NPROCESSORS_ONLN);
    else
        error_set(err, "%s", list ? "this build cannot bind threads" : "out of memory");
    return cores;
}

void cores_free(struct cores *cores) {
    free(cores);
}

uint32_t cores_count(const struct cores *cores) {
    return cores->count > 1 ? (uint32_t)cores->count : 1;
}

const char *cores_model(const struct cores *cores) {
    (void)cores;
    return "CPU";
}

void cores_bind(const struct cores *cores, uint32_t thread) {
    (void)cores, (void)thread;
}
