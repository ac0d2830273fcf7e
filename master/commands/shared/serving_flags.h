/* The flags that change a server's plan, which `serve` and `plan` share. */
#pragma once

#include "master/commands/shared/pooling_flag.h"

struct serving_options {
    uint32_t n_parallel, pooling; /* the second is for pooling_flags to fill */
    bool gives_embeddings;
};

extern const struct flag serving_flags[]; /* fills a struct serving_options */

/* Turns the settings for one sequence into a server's. Sets `*pooling` if it gives embeddings. */
MUST_CHECK bool serving_options_apply(const struct serving_options *options,
                                      const struct model *model, enum pooling *pooling,
                                      struct cluster_settings *settings, struct error *err);
