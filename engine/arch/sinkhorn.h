/* DeepSeek's hyper-connections: several residual streams, which each block reads as a weighted sum
 * and which a doubly stochastic matrix mixes beside it. */
#pragma once

#include "engine/arch/blocks.h"

#define SINKHORN_KEYS \
    "hyper_connection.count", "hyper_connection.sinkhorn_iterations", "hyper_connection.epsilon"

/* The first reads only the number of streams, which other ways of mixing them need too. */
MUST_CHECK bool sinkhorn_read_count(struct model *model, struct error *err);
MUST_CHECK bool sinkhorn_read(struct model *model, struct error *err);

/* A layer: the block that is cut along `axis`, and then the FFN. */
uint32_t sinkhorn_layer(struct builder *builder, uint32_t streams, enum axis axis,
                        block_function *mixer);

/* The streams as one: by the weights that the tensors with that prefix give, or their mean. */
uint32_t sinkhorn_collapse(struct builder *builder, uint32_t streams, const char *prefix);
