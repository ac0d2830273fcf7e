/* One GGUF file: a whole model, or one part of a split one. */
#pragma once

#include "engine/base/mapping.h"
#include "engine/gguf/gguf.h"

enum { GGUF_DEFAULT_ALIGNMENT = 32, PART_SAMPLES = 16, PART_SAMPLE_BYTES = 256 };

struct part {
    struct mapping mapping;
    size_t absent_bytes; /* that follow the mapping, if that is only the start of the part */
    bool ends_in_header;
    uint8_t *metadata; /* a copy, which the values point into, so that they outlast the file */
    uint8_t samples[PART_SAMPLES][PART_SAMPLE_BYTES]; /* from all over the file, as it was opened */
    uint32_t version;
    struct gguf_value *values; /* in the file's order */
    const struct gguf_value **values_by_key;
    size_t n_values;
    struct gguf_tensor *tensors;
    size_t n_tensors;
    size_t index, n_parts; /* 0 and 1 for a whole model */
};

/* Messages name the file. Close the part even if this fails. */
MUST_CHECK bool part_open(struct part *part, const char *path, struct error *err);
MUST_CHECK bool part_open_start(struct part *part, const struct file_start *start,
                                struct error *err);
void part_close(struct part *part);

bool part_is_unchanged(const struct part *part);

const struct gguf_value *part_find_value(const struct part *part, const char *key); /* or NULL */

/* As gguf_get_integer, for a value that must lie in 0..limit. */
MUST_CHECK bool part_get_size(const struct part *part, const char *key, size_t limit, size_t *out,
                              struct error *err);
