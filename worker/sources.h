/* Where a worker finds weights besides its master, and where it keeps them. */
#pragma once

#include "worker/strip_cache.h"

struct source_choice {
    const char *cache_folder, *model_folder; /* both optional */
    uint64_t cache_bytes;
    bool skips_cache, drops_weights;
};

struct sources {
    struct strip_cache *cache; /* or NULL */
    const char *model_folder;  /* or NULL */
    bool keeps_weights;        /* in memory, once their master has left */
};

/* A cache that cannot be had draws only a warning. Close them even if this fails. */
MUST_CHECK bool sources_open(struct sources *sources, const struct source_choice *choice,
                             struct error *err);
void sources_close(struct sources *sources);

static inline bool sources_take_strips(const struct sources *sources) {
    return sources->cache || sources->model_folder || sources->keeps_weights;
}
