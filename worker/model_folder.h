/* The GGUF files under --model-dir, as a source of strips. Once it is open, any thread may read. */
#pragma once

#include "engine/graph/strips.h"

struct model_folder;

/* Opens the files that are there now, and logs those that it cannot read. NULL without memory. */
struct model_folder *model_folder_new(const char *path);
void model_folder_free(struct model_folder *folder);

/* Fills `out` if some file has bytes with that hash at the part's place. */
bool model_folder_get(struct model_folder *folder, const struct weight_shape *shape,
                      const struct weight_origin *origin, const struct weight_part *part,
                      const struct hash *hash, void *out);
