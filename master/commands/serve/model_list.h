/* The models that a server's flags stand for, each with its own flags: the one that they name, or
 * else those of the presets and of the folder or the cache. */
#pragma once

#include "master/commands/serve/presets.h"
#include "master/server/models/catalogue.h"

/* `{0}` is an empty one. Clear it even after a failure. */
struct model_list {
    const struct serve_options *options;
    struct presets presets;
    char *pulled_path;
};

MUST_CHECK bool model_list_init(struct model_list *list, const struct serve_options *options,
                                struct error *err);
/* Gets the models that are named by their repositories. It does without a preset's that fails. */
MUST_CHECK bool model_list_pull(struct model_list *list, struct error *err);
void model_list_clear(struct model_list *list);

void model_list_offer(void *list, struct catalogue *catalogue); /* for a struct model_host */
void model_list_warn_of_unused(const struct model_list *list);  /* presets, after that */

uint32_t model_list_most_parallel(const struct model_list *list);
