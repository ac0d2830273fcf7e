/* The weight cache on disk: a file for each strip, named by hash. See docs/reference/cluster.md.
 *
 * Any thread may use it, and several workers may share its folder. Whatever is wrong with the
 * folder, it only misses. */
#pragma once

#include <time.h>

#include "engine/graph/strips.h"

struct strip_cache;

/* Makes the folder, and trims it to the limit. */
struct strip_cache *strip_cache_new(const char *folder, uint64_t limit_bytes, struct error *err);
void strip_cache_free(struct strip_cache *cache);

uint64_t strip_cache_bytes(const struct strip_cache *cache);
uint64_t strip_cache_limit(const struct strip_cache *cache);

/* Fills `out` if the strip is there, has that size and is undamaged. */
bool strip_cache_get(const struct strip_cache *cache, const struct hash *hash, void *out,
                     size_t bytes);

/* Counts as a use of the strip. Returns whether it seems to be there. */
bool strip_cache_touch(const struct strip_cache *cache, const struct hash *hash);

/* The caller has checked the hash. Room is made from the strips that were last used before
 * `spared_since`, so that a model larger than the cache does not push itself out. */
MUST_CHECK bool strip_cache_put(const struct strip_cache *cache, const struct hash *hash,
                                const void *data, size_t bytes, struct timespec spared_since,
                                struct error *err);
