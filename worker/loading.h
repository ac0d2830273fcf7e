/* Fills one lease's offered weights: from memory, from the cache, from --model-dir, and with the
 * strips that its master sends. It runs on the device's compute thread. */
#pragma once

#include "engine/base/buffer.h"
#include "worker/devices.h"

struct loading;

/* One that `prefetches` lets go of each weight once it is whole, which leaves it idle in memory and
 * in the cache. A weight for which there is no memory only goes to the cache. */
struct loading *loading_new(const struct offer *offer, struct executor *executor, bool prefetches,
                            struct error *err);
/* Logs where the weights came from. Those that are unfinished stay so. */
void loading_free(struct loading *loading);

/* Appends a uint32_t to `wanted` for each strip that the master must send. */
MUST_CHECK bool loading_offer(struct loading *loading, uint32_t handle,
                              const struct weight_shape *shape,
                              const struct weight_content *content, struct buffer *wanted,
                              struct error *err);

/* Refuses bytes that do not have the strip's hash, so that no master can poison another's weights.
 */
MUST_CHECK bool loading_write_strip(struct loading *loading, uint32_t handle, uint32_t index,
                                    const void *rows, size_t bytes, struct error *err);
