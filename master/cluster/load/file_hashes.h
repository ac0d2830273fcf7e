/* The hashes of a model's strips. They are remembered by its files' identity, size and times, so
 * that a second start reads no weights.
 *
 * A model can have a million strips, nearly all in its stacks of experts. So a tall tensor has a
 * cache file of its own, which is in memory only while one of its weights is hashed. The other
 * tensors share one. */
#pragma once

#include "engine/arch/subgraph.h"
#include "engine/graph/strips.h"

struct file_hashes;

struct file_hashes *file_hashes_new(const struct gguf *file, struct error *err);
void file_hashes_free(struct file_hashes *hashes); /* stores those that are new */

/* Those of one weight, for one thread. Several threads may each have one open. `{0}` is closed. */
struct weight_hashes {
    struct file_hashes *all;
    const struct weight_source *source;
    struct buffer known, added; /* the first only for a tall tensor */
};

void weight_hashes_open(struct weight_hashes *hashes, struct file_hashes *all,
                        const struct weight_source *source);
void weight_hashes_close(struct weight_hashes *hashes); /* keeps those that are new */

bool weight_hashes_find(const struct weight_hashes *hashes, const struct weight_part *part,
                        struct hash *hash);
void weight_hashes_add(struct weight_hashes *hashes, const struct weight_part *part,
                       const struct hash *hash);
