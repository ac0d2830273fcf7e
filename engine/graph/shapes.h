/* The shapes of weights and caches: which are allowed, and what they cost. */
#pragma once

#include "engine/graph/segment.h"

MUST_CHECK bool weight_shape_check(const struct weight_shape *shape, struct error *err);
MUST_CHECK bool cache_shape_check(const struct cache_shape *shape, struct error *err);

/* What a device's memory limit is charged for a checked shape. */
uint64_t weight_shape_bytes(const struct weight_shape *shape);
uint64_t cache_shape_bytes(const struct cache_shape *shape);
