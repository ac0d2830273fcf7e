/* How a scheduler is to keep state beyond its nodes' cache (saver.h). */
#pragma once

#include "master/saved/store.h"

/* What this points to outlives the scheduler. */
struct saving_settings {
    struct store *store;
    /* The hashes of the API keys that the requests' cache owners stand for, from 1 up. */
    const struct hash *owners;
    size_t n_owners;
    bool ignores_cost; /* everything is saved at once, and restored even if computing is faster */
    struct observer user;
};
