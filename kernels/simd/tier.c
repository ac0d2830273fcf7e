#include "kernels/simd/simd.h"
#include "kernels/tiers.h"

void TIER(add_kernels)(struct kernels *kernels) {
#define ADD_PRODUCT(id) kernels->multiply[FORMAT_##id] = TIER(multiply_##id);
    FOR_EACH_RUNNABLE_FORMAT(ADD_PRODUCT)
    kernels->most_streamed = MOST_STREAMED;
    kernels->stream_groups = STREAM_GROUPS;
    kernels->panel_groups = TILE_GROUPS;
    TIER(add_rows)(kernels);
    TIER(add_delta)(kernels);
    TIER(add_conversions)(kernels);
}
