/* Latent attention (MLA), with DeepSeek's indexer where a layer has one. */
#pragma once

#include "engine/arch/blocks.h"

#define LATENT_KEYS "attention.q_lora_rank", "attention.kv_lora_rank", "attention.*_length_mla"

MUST_CHECK bool latent_read_spec(const struct model *model, uint32_t layer,
                                 struct attention_spec *spec, struct error *err);

block_function latent_attention;

/* The queries' latent of x, or x if the layer has none. */
uint32_t latent_of_queries(struct builder *builder, uint32_t x);
/* The selection among stored keys. The indexer's queries turn as `turning` says, if that has a
 * head size. */
uint32_t latent_select(struct builder *builder, uint32_t x, uint32_t latent, uint32_t keys,
                       struct part_rope turning);
