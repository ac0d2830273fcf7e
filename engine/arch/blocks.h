/* The blocks that most architectures' layers are made of. */
#pragma once

#include "engine/arch/states.h"

/* A block takes the normalised residual stream. It gives this share's part of what is to be added
 * to the stream, in the last layer only for the rows with outputs. */
typedef uint32_t block_function(struct builder *builder, uint32_t x);

/* Normalises x and runs a block that is cut along `axis`; NO_PART if the share has none of that. */
uint32_t block_run(struct builder *builder, uint32_t x, const char *norm, enum axis axis,
                   block_function *block);
/* x plus the sum of all shares' parts. */
uint32_t block_add(struct builder *builder, uint32_t x, uint32_t part);

/* x plus that sum after a norm. */
uint32_t block_add_normalised(struct builder *builder, uint32_t x, uint32_t part, const char *norm);

/* The two ends of attention: the queries, keys and values of x, and the heads' way out. */
void block_qkv(struct builder *builder, uint32_t x, uint32_t qkv[3]);
uint32_t block_heads_out(struct builder *builder, uint32_t heads, uint32_t head_size);

block_function block_attention, block_experts;
block_function block_ffn; /* the experts and any shared ones, or else the dense FFN */
/* The experts of x, chosen by the router's view of `routed`. */
uint32_t block_routed_experts(struct builder *builder, uint32_t x, uint32_t routed);
/* The dense FFN whose tensors' names have that suffix; NO_PART if the share has no rows of it. */
uint32_t block_dense(struct builder *builder, uint32_t x, const char *suffix);

/* Attention and then the FFN, each after its norm. */
uint32_t block_layer(struct builder *builder, uint32_t x, block_function *attention,
                     const char *ffn_norm);

/* output_norm, or in a nextn head its own norm if it has one. */
uint32_t block_final_norm(struct builder *builder, uint32_t x);

/* Among the output's handles, so that the model and its head name the same weights. */
enum { FINAL_NORM_HANDLE = 16, LOGITS_HANDLE };

/* The logits of a normalised x. */
uint32_t block_output(struct builder *builder, uint32_t x);
