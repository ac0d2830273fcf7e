/* Finds the nextn head of a model: in its own file, or else in an mtp- file beside it. */
#pragma once

#include "engine/model/model.h"

enum nextn_finding { NEXTN_FOUND, NEXTN_ABSENT, NEXTN_UNFIT };

/* Gives the model the head that it finds, and otherwise says why not. If that is in another file,
 * it sets `*file`, which the caller frees. A file that was made from other weights of the same
 * shape counts only with `takes_any`. */
enum nextn_finding nextn_search(struct model *model, bool takes_any, struct gguf **file,
                                struct error *err);
