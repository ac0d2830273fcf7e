/* Finds the files that may be models, by their names alone. */
#pragma once

#include "engine/base/error.h"

/* It is given the first part of a split model. */
typedef void model_visitor(void *context, const char *name, const char *path);

/* A file is named without its .gguf and the number of its part. A folder within, if it has only one
 * model, gives that model its own name; otherwise its models are FOLDER/FILE. */
void model_search_folder(const char *folder, model_visitor *visit, void *context);
MUST_CHECK bool model_search_check_folder(const char *folder, struct error *err);

/* Those that have been pulled from the hub, as OWNER/NAME:QUANT. */
void model_search_pulled(model_visitor *visit, void *context);
bool model_search_finds_pulled(void);
