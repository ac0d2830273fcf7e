/* The blocks that most architectures' layers are made of. */
#pragma once

#include "engine/arch/builder.h"

/* A block takes the normalised residual stream. It gives this share's part of what is to be added
 * to the stream, in the last layer only for the rows with outputs. */
typedef uint32_t block_function(struct builder *builder, uint32_t x);

/* Normalises x and runs a block that is cut along `axis`; NO_PART if the share has none of that. */
uint32_t block_run(struct builder *builder, uint32_t x, const char *norm, enum axis axis,
                   block_function *block);
/* x plus the sum of all shares' parts. */
uint32_t block_add(struct builder *builder, uint32_t x, uint32_t part);

block_function block_attention, block_experts;
block_function block_ffn; /* the experts if there are any, and else the dense FFN */
/* The dense FFN whose tensors' names have that suffix; NO_PART if the share has no rows of it. */
uint32_t block_dense(struct builder *builder, uint32_t x, const char *suffix);

/* Attention and then the FFN, each after its norm. */
uint32_t block_layer(struct builder *builder, uint32_t x, const char *ffn_norm);

/* The logits of a normalised x. */
uint32_t block_output(struct builder *builder, uint32_t x);
