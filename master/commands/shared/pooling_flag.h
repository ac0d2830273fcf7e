/* --pooling, for the commands that make embeddings. */
#pragma once

#include "engine/model/pooling.h"
#include "master/commands/shared/model_flags.h"

extern const struct flag pooling_flags[]; /* fills a uint32_t: an enum pooling, or 0 */

/* The flag's, or else the model's, or else the last token's. It sets the cluster up for that. */
MUST_CHECK bool pooling_flag_choose(uint32_t given, const struct model *model,
                                    enum pooling *pooling, struct cluster_settings *settings,
                                    struct error *err);
