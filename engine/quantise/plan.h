/* The format of each tensor, from its name and shape and a few keys of the model. */
#pragma once

#include "engine/quantise/quantise.h"

struct quantise_plan {
    struct quantised_tensor *tensors; /* in the file's order */
    size_t n_tensors;
};

/* Tells the observer of fallbacks, and warns of a quantised source. Free `tensors` even if this
 * fails. */
MUST_CHECK bool quantise_plan_make(struct quantise_plan *plan, const struct quantise_job *job,
                                   const struct gguf *file, const struct observer *observer,
                                   struct error *err);
