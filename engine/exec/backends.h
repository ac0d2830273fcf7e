/* This machine's hardware, by the names that users give it: CPU, CUDA0, CUDA1... */
#pragma once

#include "engine/base/buffer.h"
#include "engine/base/observer.h"
#include "engine/exec/cpu.h"
#include "engine/exec/cuda.h"

/* Starts from `{0}`. A caller that takes an item leaves NULL in its place. */
struct backends {
    struct backend *items[1 + CUDA_MAX_GPUS];
    size_t count;
};

static inline bool backend_is_cpu(const struct backend *backend) {
    return backend_info_is_cpu(&backend->info);
}

/* Opens a list like "CPU,CUDA0". Close it even if this fails. */
MUST_CHECK bool backends_open(struct backends *backends, const char *names,
                              const struct cpu_settings *cpu, struct error *err);

/* Opens every GPU that works, and tells the user why any does not. That there is no driver at all
 * is told only if `is_expected`. */
void backends_open_gpus(struct backends *backends, bool is_expected, const struct observer *user);

void backends_close(struct backends *backends);

/* Appends a line for each that could be opened. */
MUST_CHECK bool backends_describe(const struct cpu_settings *cpu, const struct observer *user,
                                  struct buffer *out, struct error *err);
