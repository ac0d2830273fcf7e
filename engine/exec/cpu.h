/* The CPU back end. */
#pragma once

#include "engine/exec/backend.h"

struct cpu_settings {
    uint32_t n_threads; /* 0: the physical cores that this process may use, or those of `cpus` */
    const char *cpus;   /* optional: the processors to bind the threads to, like "0-7,16-23" */
    const char *isa;    /* optional: the best kernels to use, like "scalar"; see SHOAL_ISA */
};

struct backend *cpu_backend_new(const struct cpu_settings *settings, struct error *err);

/* Fills the table with the best kernels that the settings' `isa` allows. */
struct kernels;
MUST_CHECK bool cpu_choose_kernels(struct kernels *kernels, const char *isa, struct error *err);
