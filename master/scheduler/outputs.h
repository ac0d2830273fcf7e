/* What a request makes of one output of a step. Each returns how it has finished, if it has. */
#pragma once

#include "master/scheduler/sequences.h"

enum finish output_take_token(struct sequences *sequences, struct sequence *sequence,
                              const struct logits *logits);
enum finish output_take_score(struct request *request, size_t position,
                              const struct logits *logits);
enum finish output_take_hidden(struct request *request, size_t position, const float *state,
                               size_t width);
