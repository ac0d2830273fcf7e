/* NVIDIA GPUs. Their back end is a module that is loaded on first use, so one build also runs where
 * there is no driver. The driver's CUDA_VISIBLE_DEVICES chooses and orders the GPUs. */
#pragma once

#include "engine/exec/backend.h"

enum { CUDA_MAX_GPUS = 32 };

struct cuda_gpu {
    char name[16];         /* "CUDA0" */
    char description[128]; /* "NVIDIA H100 80GB HBM3, sm_90" */
    uint64_t total_bytes;
};

struct cuda_gpus {
    bool has_driver; /* and the user has not hidden all of its GPUs */
    uint32_t count;
    struct cuda_gpu gpus[CUDA_MAX_GPUS];
};

/* Whether the module is beside the program. It is not loaded. */
bool cuda_is_installed(void);

/* Takes no memory on any GPU. Where there is none to use, it fails with a count of 0 and says why:
 * this build has no CUDA module, or the machine has no driver or no GPU. */
MUST_CHECK bool cuda_list(struct cuda_gpus *list, struct error *err);

/* Opens gpus[index] of that list. One that disagrees with the CPU is refused. Messages name the
 * GPU. */
struct backend *cuda_backend_new(uint32_t index, struct error *err);
