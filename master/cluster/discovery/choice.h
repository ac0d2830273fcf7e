/* From what is seen on the LAN to one endpoint for each worker. */
#pragma once

#include "proto/dns_sd/dns_sd.h"

struct found_worker {
    struct announcement announcement;
    struct endpoint endpoint;
};

struct choice {
    struct buffer workers; /* `struct found_worker`, sorted by endpoint */
    size_t n_foreign;      /* workers of other key pairs */
    bool expects_more;     /* a worker is so new that a better address of it may yet be seen */
};

/* Replaces the earlier choice, which is `{0}` at first. `now` is by clock_seconds. */
void choice_update(struct choice *choice, const struct dns_sd_sighting *sightings, size_t count,
                   const struct keys *keys, double now);
