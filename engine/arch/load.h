/* Makes a model of a GGUF file. */
#pragma once

#include "engine/model/model.h"

/* Checks the architecture, the settings and every tensor. Messages name the file. */
struct model *model_new(const struct gguf *file, struct error *err);
void model_free(struct model *model);
