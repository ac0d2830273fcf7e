/* Who is to give each strip that a worker lacks: a peer that has it, or the master. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "engine/base/error.h"

#define GIVER_MASTER UINT32_MAX

struct lacking_strip {
    uint32_t taker, bytes;
    uint32_t weight; /* the strips of one weight have one number, and lie together */
    uint32_t giver;  /* the plan's */
};

struct copy_party {
    double bytes_per_s;     /* of its link; above 0 */
    const uint8_t *is_held; /* for each lacking strip; NULL if it gives none */
};

/* The master has `other_bytes` to send in any case, at the rate of the fastest party. */
MUST_CHECK bool copy_plan(const struct copy_party *parties, size_t n_parties, uint64_t other_bytes,
                          struct lacking_strip *strips, size_t n_strips, struct error *err);
