/* The flags that change a server's plan, which `serve` and `plan` share. */
#pragma once

#include "master/commands/shared/pooling_flag.h"

struct serving_options {
    uint32_t n_parallel; /* 0: the usual number, or what fits */
    uint32_t pooling;    /* for pooling_flags to fill */
    bool gives_embeddings, reranks;
    bool follows_file; /* among several models, each embeds or reranks if its file says so */
};

extern const struct flag serving_flags[]; /* fills a struct serving_options */

/* The answers at once: before there is a plan, and in a server's plan. */
uint32_t serving_most_parallel(const struct serving_options *options);
uint32_t serving_planned_parallel(const struct serving_options *options,
                                  const struct cluster *cluster);

/* Turns the settings for one sequence into a server's. Sets `*pooling` if it embeds or reranks,
 * as an encoder always does. */
MUST_CHECK bool serving_options_apply(const struct serving_options *options,
                                      const struct model *model, enum pooling *pooling,
                                      struct cluster_settings *settings, struct error *err);
