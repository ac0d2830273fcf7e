/* The flags for saved state, and the store that they ask for. */
#pragma once

#include "engine/base/flags.h"
#include "master/scheduler/saving.h"

struct saving_options {
    uint64_t memory_bytes, folder_bytes;
    const char *folder;
    bool ignores_cost;
};

/* Both fill a struct saving_options. The second are only for a server. */
extern const struct flag saving_flags[], saving_folder_flags[];

/* Sets all but the owners. The store, which the caller frees, is NULL if the options want none. */
MUST_CHECK bool saving_options_open(const struct saving_options *options,
                                    struct saving_settings *settings, struct error *err);
