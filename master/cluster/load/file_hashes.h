/* The hashes of a model's strips. They are remembered by its files' identity, size and times, so
 * that a second start reads no weights. Any thread may ask for one. */
#pragma once

#include "engine/arch/subgraph.h"
#include "engine/graph/strips.h"

struct file_hashes;

struct file_hashes *file_hashes_new(const struct gguf *file, struct error *err);
void file_hashes_free(struct file_hashes *hashes); /* stores those that are new */

bool file_hashes_find(const struct file_hashes *hashes, const struct weight_source *source,
                      const struct weight_part *part, struct hash *hash);
void file_hashes_add(struct file_hashes *hashes, const struct weight_source *source,
                     const struct weight_part *part, const struct hash *hash);
