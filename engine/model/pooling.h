/* How the hidden states of a text's tokens become one vector. */
#pragma once

#include "engine/model/model.h"

enum pooling { POOLING_NONE, POOLING_MEAN, POOLING_FIRST, POOLING_LAST }; /* as GGUF numbers them */

/* What the model's file asks for. */
MUST_CHECK bool pooling_of_model(const struct model *model, enum pooling *pooling,
                                 struct error *err);

/* The vector is the mean over the last `n_pooled` of the text's first `n_read` tokens. No token
 * sees a later one, so the first needs no others. */
struct pooled_tokens {
    size_t n_read, n_pooled;
};
struct pooled_tokens pooling_tokens(enum pooling pooling, size_t n_tokens);

/* `norm` is as llama.cpp takes it: -1 leaves the vector, 0 makes its largest value 32760, and any
 * other p makes its p-norm 1. */
void pooling_normalise(float *vector, size_t size, int norm);
