/* Qwen3.5's blocks, which its successor has too. */
#pragma once

#include "engine/arch/blocks.h"

/* Takes the block's input and this share's queries, keys and values, and returns its heads. */
typedef uint32_t attending(struct builder *builder, uint32_t x, const uint32_t qkv[3]);

attending qwen35_attend;
uint32_t qwen35_attention(struct builder *builder, uint32_t x, attending *attend);
block_function qwen35_delta_net, qwen35_mixture;
