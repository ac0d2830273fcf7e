/* The weights of a model folder, in one safetensors file or several, mapped and checked. */
#pragma once

#include <string.h>

#include "engine/base/file_start.h"
#include "engine/base/mapping.h"
#include "engine/convert/folder.h"
#include "kernels/format.h"

struct tile_size {
    size_t n_rows, n_columns;
};

struct safetensor {
    const char *name, *type;
    const struct format *format; /* NULL unless the type is F32, F16 or BF16 */
    size_t rank;
    size_t n_rows, n_columns; /* the last axis is the columns, and all others together the rows */
    size_t n_matrix_rows;     /* the axis before the last */
    size_t item_bytes;        /* 0 for a type that nothing reads, whose shape is not checked */
    const uint8_t *data;
    size_t bytes;
    struct mapping file; /* borrowed */

    /* For the caller. */
    bool is_claimed;
    const struct safetensor *scales; /* of FP8 weights */
    struct tile_size tile;           /* that one scale covers */
};

static inline bool safetensor_is(const struct safetensor *tensor, const char *type) {
    return strcmp(tensor->type, type) == 0;
}

/* Of a tensor of I32 or I64. */
int64_t safetensor_integer(const struct safetensor *tensor, size_t index);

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

/* The tensors whose names start so, or NULL. */
struct safetensor *safetensors_with_prefix(struct safetensors *weights, const char *prefix,
                                           size_t *count);
