/* A model's nextn (MTP) head: one more layer, trained to guess the token after the next.
 *
 * In a file it is the block after the last layer. An "mtp-" file has the model's keys and only that
 * block, beside copies of the embedding, the final norm and the output matrix. Such copies are
 * never read, since the head shares the model's own. Of several heads, the first is used.
 *
 * Gemma 4's head is of another kind, which assistant.h describes. */
#pragma once

#include "engine/model/model.h"

/* Whether its architecture can have a head, and whether its own file has one. */
bool nextn_is_possible(const struct model *model);
bool nextn_is_in_model(const struct model *model);

/* Whether the file has a head, and none of the layers before it. */
bool nextn_is_alone_in(const struct gguf *file);

/* False if the file's copy of the final norm shows that it was made from other weights. */
bool nextn_is_from_model(const struct gguf *file, const struct model *model);

/* Gives a model that is not in use yet the head in `file`, which may be its own, and outlives it.
 * It checks the settings and every tensor. After a failure the model has no head. */
MUST_CHECK bool nextn_attach(struct model *model, const struct gguf *file, struct error *err);
