/* Gives one device its weights, on one thread. */
#pragma once

#include <stdatomic.h>

#include "engine/exec/device.h"
#include "master/cluster/load/file_hashes.h"

/* What the threads of one upload share. */
struct sending {
    struct file_hashes *hashes; /* if any device takes strips */
    _Atomic uint64_t done_bytes;
    atomic_bool is_abandoned;
};

uint64_t weight_source_bytes(const struct weight_source *source);
size_t weight_source_count_strips(const struct weight_source *source);
struct weight_part weight_source_strip(const struct weight_source *source, size_t index);

/* Even after a failure, the first `*n_sent` are on their way whole. The caller has already
 * added `counted_bytes` of them to what is done. */
MUST_CHECK bool send_weights(struct device *device, const struct weight_source *sources,
                             size_t count, uint64_t counted_bytes, struct sending *sending,
                             size_t *n_sent, struct error *err);
