/* A GGUF model, in one file or split over several, mapped read-only and checked on opening.
 *
 * Everything returned here is borrowed from the `struct gguf`, which never changes once open and
 * may be read from any thread. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "engine/base/error.h"
#include "engine/base/file_start.h"
#include "engine/base/mapping.h"
#include "kernels/format.h"

enum gguf_type {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
};

/* What a model may hold. Arrays and strings are bounded by the size of their file. */
enum {
    GGUF_MAX_KEYS = 1 << 16,
    GGUF_MAX_KEY_BYTES = (1 << 16) - 1,
    GGUF_MAX_TENSORS = 1 << 20, /* in all parts together */
    GGUF_MAX_PARTS = (1 << 16) - 1,
    GGUF_MAX_ALIGNMENT = 1 << 24,
};

/* Not NUL-terminated. */
struct gguf_string {
    const char *data;
    size_t size;
};

/* A metadata entry. A single value reads as an array of one. */
struct gguf_value {
    struct gguf_string key;
    enum gguf_type type; /* of the items: never GGUF_ARRAY */
    bool is_array;
    size_t count;
    const struct gguf_string *strings; /* the items, if they are strings */
    const uint8_t *numbers;            /* the items otherwise, unaligned */
};

struct gguf_tensor {
    char name[64];
    const struct format *format; /* known, but perhaps without kernels: see format_is_runnable */
    uint32_t rank;
    size_t dims[4];      /* dims[0] is contiguous; those past the rank are 1 */
    const uint8_t *data; /* gguf_read_tensor is safe from a file that is cut short later */
    size_t bytes;
    struct mapping file; /* that `data` lies in */
};

static inline size_t gguf_tensor_n_values(const struct gguf_tensor *tensor) {
    return tensor->bytes / tensor->format->block_bytes * tensor->format->block_size;
}

struct gguf;

/* `path` may name any part of a split model. Messages name the file. */
struct gguf *gguf_open(const char *path, struct error *err);
void gguf_free(struct gguf *file);

/* Whether the header goes on beyond these bytes. */
bool gguf_start_is_too_short(const struct file_start *start);

/* From the headers of all parts, in order, for checks alone: a tensor's `data` may be NULL. */
struct gguf *gguf_open_starts(const struct file_start *starts, size_t n_parts, struct error *err);
bool gguf_has_weights(const struct gguf *file); /* false if it was opened like that */

/* Fails once another program has written to a part. What was read before a success is the model's.
 */
MUST_CHECK bool gguf_check_unchanged(const struct gguf *file, struct error *err);

/* Copies `bytes` of a tensor's data, from `offset` on. */
MUST_CHECK bool gguf_read_tensor(const struct gguf_tensor *tensor, size_t offset, size_t bytes,
                                 void *out, struct error *err);

const char *gguf_path(const struct gguf *file); /* of the first part */
uint32_t gguf_version(const struct gguf *file);
size_t gguf_part_count(const struct gguf *file);

/* The list is the file's own. A look-up by key, here or below, gives the value that counts, which
 * differs where a converter's known gaps have been amended (ollama.h). */
const struct gguf_value *gguf_values(const struct gguf *file, size_t *count);
const struct gguf_value *gguf_find_value(const struct gguf *file, const char *key); /* or NULL */
bool gguf_is_amended(const struct gguf *file, struct gguf_string key);

const struct gguf_tensor *gguf_tensors(const struct gguf *file, size_t *count);
const struct gguf_tensor *gguf_find_tensor(const struct gguf *file, const char *name); /* or NULL */

/* Item `index`, which must exist. These fail, naming the key, if it is of another kind. Integers of
 * every width, and booleans, read as integers and as floats. */
MUST_CHECK bool gguf_integer_at(const struct gguf_value *value, size_t index, int64_t *out,
                                struct error *err);
/* An integer modulo 2^64, for hashing. Unlike the above, it takes every u64. */
MUST_CHECK bool gguf_bits_at(const struct gguf_value *value, size_t index, uint64_t *out,
                             struct error *err);
MUST_CHECK bool gguf_float_at(const struct gguf_value *value, size_t index, double *out,
                              struct error *err);

/* A single value by its key. An absent key is no error and leaves `out` as it is, so set the
 * default first. */
MUST_CHECK bool gguf_get_integer(const struct gguf *file, const char *key, int64_t *out,
                                 struct error *err);
MUST_CHECK bool gguf_get_float(const struct gguf *file, const char *key, double *out,
                               struct error *err);
MUST_CHECK bool gguf_get_bool(const struct gguf *file, const char *key, bool *out,
                              struct error *err);
MUST_CHECK bool gguf_get_string(const struct gguf *file, const char *key, struct gguf_string *out,
                                struct error *err);

bool gguf_string_is(struct gguf_string string, const char *text);

/* `gguf_quote(string).text` is safe in a message: shortened, with all but printable ASCII escaped.
 * It lives until the end of the expression. */
struct gguf_quoted {
    char text[128];
};
struct gguf_quoted gguf_quote(struct gguf_string string);
struct gguf_quoted gguf_quote_text(const char *text);

const char *gguf_type_name(enum gguf_type type); /* "u32", "string" */
size_t gguf_type_bytes(enum gguf_type type);     /* 0 for strings and arrays */
