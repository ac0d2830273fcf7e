/* How the hidden states of a text's tokens become one vector. */
#pragma once

#include "engine/model/model.h"

/* As GGUF numbers them. The last gives the state that a classifier reads. */
enum pooling { POOLING_NONE, POOLING_MEAN, POOLING_FIRST, POOLING_LAST, POOLING_RANK };

/* What the model's file asks for. One that names none ranks if it has a classifier. */
MUST_CHECK bool pooling_of_model(const struct model *model, enum pooling *pooling,
                                 struct error *err);

/* The vector is the mean over `n_pooled` of the text's first `n_read` tokens, which `n_trailing`
 * more follow. Only an encoder needs those, since only its tokens see later ones. */
struct pooled_tokens {
    size_t n_read, n_pooled, n_trailing;
};
struct pooled_tokens pooling_tokens(const struct model *model, enum pooling pooling,
                                    size_t n_tokens);

/* `norm` is as llama.cpp takes it: -1 leaves the vector, 0 makes its largest value 32760, and any
 * other p makes its p-norm 1. */
void pooling_normalise(float *vector, size_t size, int norm);
