/* The builder's words for the operations that remember earlier tokens. */
#pragma once

#include "engine/arch/builder.h"

/* With the layer's window, scale and sinks. A borrowed cache is a copy of its owner's. */
uint32_t build_attention(struct builder *builder, uint32_t queries, uint32_t keys, uint32_t values);
/* For an assistant's layer: to the last cache of the model that has the same window. */
uint32_t build_lent_attention(struct builder *builder, uint32_t queries);

/* A cache of plain rows. One that is not coarse keeps 16 bits, whatever the user's types are. */
struct row_cache {
    uint32_t size;
    uint32_t n_heads, ratio; /* 0 is 1 */
    bool is_coarse, is_of_values, is_windowed;
};
uint32_t build_store(struct builder *builder, uint32_t x, struct row_cache cache);
/* The inputs are in OP_ROW_ATTENTION's order, and the queries are of this share's heads. */
uint32_t build_row_attention(struct builder *builder, const uint32_t inputs[MAX_OP_INPUTS]);
/* The layer's selection. `weights` is optional. */
uint32_t build_index(struct builder *builder, uint32_t queries, uint32_t keys, uint32_t weights);

struct pooling_spec {
    uint32_t size, ratio;
    bool overlaps;
    const char *biases; /* optional */
};
uint32_t build_pool(struct builder *builder, uint32_t x, uint32_t gates, struct pooling_spec spec);

struct channels {
    uint32_t total;
    struct range own;
};
struct taps {
    uint32_t count, gap;
};
uint32_t build_convolve(struct builder *builder, uint32_t x, const char *name,
                        struct channels channels, struct taps taps);
/* The inputs are in OP_DELTA_NET's order, and are of those value heads. */
uint32_t build_delta_net(struct builder *builder, const uint32_t inputs[5], struct range heads,
                         bool is_tiled);
