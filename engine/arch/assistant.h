/* An assistant: a nextn head that is a small model in a file of its own, as Gemma 4 has.
 *
 * It has its own width, layers and output matrix, but no cache. Each of its layers reads the cache
 * of the model's last layer with the same window. So it never runs over a prompt, and can lie only
 * on a stage that has those layers. */
#pragma once

#include "engine/arch/builder.h"

bool assistant_is_in(const struct gguf *file);

/* Its settings, checked against the model's. It borrows the file. Free it with free(). */
struct model *assistant_new(const struct model *model, const struct gguf *file, struct error *err);

/* Refuses a share of the model that lacks a cache which its assistant reads. */
MUST_CHECK bool assistant_check_share(const struct model *model, const struct share *share,
                                      struct error *err);
