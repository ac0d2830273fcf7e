/* --pooling, for the commands that embed or rerank. */
#pragma once

#include "master/commands/shared/model_flags.h"
#include "master/scheduler/pooling.h"

extern const struct flag pooling_flags[]; /* fills a uint32_t: an enum pooling, or 0 */

/* The flag's, or else the model's, or else the last token's or an encoder's mean. */
MUST_CHECK bool pooling_flag_choose(uint32_t given, const struct model *model,
                                    enum pooling *pooling, struct error *err);
/* Sets the cluster up for that, once its context is chosen. */
void pooling_flag_apply(enum pooling pooling, const struct model *model,
                        struct cluster_settings *settings);

/* For POOLING_RANK. Free its classifier even if this fails. */
MUST_CHECK bool pooling_flag_open_ranker(struct ranker *ranker, const struct model *model,
                                         const struct tokenizer *tokenizer, struct error *err);
