/* Latent attention (MLA), and the indexer with which GLM's chooses the positions that it sees. */
#pragma once

#include "engine/convert/keys.h"
#include "engine/convert/scope.h"

struct latent {
    size_t query_rank; /* 0 where one matrix makes the queries */
    size_t rank, plain_size, rotary_size, value_size;
};

/* It also reads the heads and RoPE into the config. The head size is then the rotary part's. */
MUST_CHECK bool latent_read(struct latent *latent, struct config *config, struct error *err);
void latent_plan(const struct latent *latent, const struct scope *layer);
void latent_add_keys(const struct latent *latent, struct keys *keys, const struct config *config);

struct indexer {
    size_t n_heads, head_size, top_k;
    uint8_t is_in_layer[CONFIG_MAX_LAYERS]; /* the others reuse the last selection */
};

MUST_CHECK bool indexer_read_sizes(struct indexer *indexer, const struct config *config,
                                   struct error *err);
MUST_CHECK bool indexer_read_layers(struct indexer *indexer, const struct config *config,
                                    struct error *err);

/* False for a layer without one. A nextn layer has one if the checkpoint says so. */
bool indexer_plan(const struct indexer *indexer, const struct latent *latent,
                  const struct scope *at, size_t layer);
void indexer_add_size_keys(const struct indexer *indexer, struct keys *keys);
void indexer_add_layer_keys(const struct indexer *indexer, struct keys *keys,
                            const struct config *config);
