#include "kernels/simd/simd.h"
#include "kernels/tiers.h"

void TIER(add_kernels)(struct kernels *kernels) {
#define ADD_PRODUCT(id) kernels->multiply[FORMAT_##id] = TIER(multiply_##id);
    FOR_EACH_RUNNABLE_FORMAT(ADD_PRODUCT)
#define ADD_MOST_STREAMED(id) \
    kernels->most_streamed[FORMAT_##id] = MOST_STREAMED_BY(TIER(multiply_##id));
    FOR_EACH_STREAMED_FORMAT(ADD_MOST_STREAMED)
#define ADD_ONE_TILE(id) kernels->most_streamed[FORMAT_##id] = TILE_TOKENS;
    FOR_EACH_PANEL_FORMAT(ADD_ONE_TILE)
    kernels->stream_groups = STREAM_GROUPS;
    kernels->panel_groups = TILE_GROUPS;
    TIER(add_rows)(kernels);
    TIER(add_short_rows)(kernels);
    TIER(add_delta)(kernels);
    TIER(add_conversions)(kernels);
}
