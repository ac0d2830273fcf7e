/* A reranker's head, which turns the pooled state of a query and a document into scores.
 *
 * It works on one vector for each pair, so it stays with the master, as a sampler does. It borrows
 * the model, never changes once built, and may be used from any thread. */
#pragma once

#include "engine/model/model.h"

struct classifier;

bool model_has_classifier(const struct model *model);

struct classifier *classifier_new(const struct model *model, struct error *err);
void classifier_free(struct classifier *classifier);

size_t classifier_n_classes(const struct classifier *classifier); /* at most the model's width */
/* Empty if the file names none. */
struct gguf_string classifier_label(const struct classifier *classifier, size_t index);
/* Whether the file has lost the dense layer that an encoder's classifier was trained to follow. */
bool classifier_lacks_pooler(const struct classifier *classifier);

/* Replaces the start of a state with a score for each class. An encoder's are logits. A language
 * model's classes are answers such as yes and no, and their scores are probabilities. */
MUST_CHECK bool classifier_apply(const struct classifier *classifier, float *state,
                                 struct error *err);
