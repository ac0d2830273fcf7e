/* The weights of a model folder, in one safetensors file or several, mapped and checked. */
#pragma once

#include "engine/base/file_start.h"
#include "engine/base/mapping.h"
#include "engine/convert/folder.h"
#include "kernels/format.h"

struct safetensor {
    const char *name, *type;
    const struct format *format; /* NULL unless the type is F32, F16 or BF16 */
    size_t rank;
    size_t n_rows, n_columns; /* the last axis is the columns, and all others together the rows */
    const uint8_t *data;
    size_t bytes;
    struct mapping file; /* borrowed */
    bool is_claimed;     /* for the caller */
};

struct safetensors;

/* `starts`, if any, stand in for files that are not there yet. A tensor's `data` may then be NULL.
 */
struct safetensors *safetensors_open(struct folder folder, const struct file_start *starts,
                                     size_t n_starts, struct error *err);
void safetensors_free(struct safetensors *weights);

/* Whether the header goes on beyond these bytes. */
bool safetensors_start_is_too_short(const struct file_start *start);

struct safetensor *safetensors_all(struct safetensors *weights, size_t *count);
struct safetensor *safetensors_find(struct safetensors *weights, const char *name); /* or NULL */
