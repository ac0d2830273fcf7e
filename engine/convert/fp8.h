/* Weights of 8 bits (E4M3), each of which is multiplied by the scale of its tile. */
#pragma once

#include "engine/convert/safetensors.h"

static inline bool fp8_is_type_of(const struct safetensor *tensor) {
    return safetensor_is(tensor, "F8_E4M3");
}

/* There is a scale for each matrix, each row, or each tile of this size. */
MUST_CHECK bool fp8_attach_scales(struct safetensor *tensor, const struct safetensor *scales,
                                  struct tile_size tile, struct error *err);

/* `first` counts from the tensor's start. A code or a scale that means NaN gives NaN. */
void fp8_decode(const struct safetensor *tensor, size_t first, size_t count, float *out);
