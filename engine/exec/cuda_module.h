/* What the CUDA module exports to its loader. */
#pragma once

#include "engine/exec/cuda.h"

#define CUDA_MODULE_SYMBOL "shoal_cuda_module"

struct cuda_module {
    const char *version; /* SHOAL_VERSION: the module shares its structures with the program */
    bool (*list)(struct cuda_gpus *list, struct error *err);
    struct backend *(*open)(uint32_t index, struct error *err);
};
