/* The file names of a split model: PREFIX-00001-of-00003.gguf and so on. */
#pragma once

#include "engine/base/buffer.h"

struct split_name {
    size_t prefix_size;
    size_t index, n_parts; /* the index counts from 0 */
};

/* False if `path` is not named as a part. */
bool split_parse_name(const char *path, struct split_name *name);

/* Appends the name of part `index`, given that of any part. */
void split_append_name(struct buffer *out, const char *path, const struct split_name *name,
                       size_t index);

/* Sets `out` to the path of part `index` of `n_parts`, which lies beside the part at `path`, or
 * beside any of the symbolic links that lead from there to its contents. */
MUST_CHECK bool split_find_part(const char *path, size_t index, size_t n_parts, struct buffer *out,
                                struct error *err);
