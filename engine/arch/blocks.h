/* The blocks that layers are made of. Each finds its own share of its tensors. */
#pragma once

#include "engine/arch/builder.h"

/* Each starts with the named norm, and gives a part for build_reduce. In the last layer,
 * attention's has only the picked rows. The FFN is dense or of experts, as the model is. */
uint32_t block_attention(struct builder *builder, uint32_t x, const char *norm);
uint32_t block_ffn(struct builder *builder, uint32_t x, const char *norm);

/* Both, each added to the residual stream. */
uint32_t block_layer(struct builder *builder, uint32_t x, const char *ffn_norm);

/* From the last hidden state to the logits. */
uint32_t block_output(struct builder *builder, uint32_t x);
