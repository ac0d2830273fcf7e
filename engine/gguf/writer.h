/* Writes a GGUF file, version 3, holding only its header in memory.
 *
 * Add the metadata and declare the tensors, start, write the tensors' bytes in the order declared,
 * and finish. The file appears only then. */
#pragma once

#include "engine/gguf/gguf.h"

struct gguf_writer;

struct gguf_writer *gguf_writer_new(const char *path, struct error *err);
void gguf_writer_free(struct gguf_writer *writer);

/* These copy their arguments. If memory runs out, gguf_writer_start says so. */
void gguf_writer_add_value(struct gguf_writer *writer, const struct gguf_value *value);
void gguf_writer_add_array(struct gguf_writer *writer, const char *key, enum gguf_type type,
                           const void *items, size_t count); /* numbers, or gguf_strings */
void gguf_writer_add_string(struct gguf_writer *writer, const char *key, const char *text);
void gguf_writer_add_u32(struct gguf_writer *writer, const char *key, uint32_t number);
void gguf_writer_add_i32(struct gguf_writer *writer, const char *key, int32_t number);
void gguf_writer_add_f32(struct gguf_writer *writer, const char *key, float number);
void gguf_writer_add_bool(struct gguf_writer *writer, const char *key, bool flag);
void gguf_writer_add_tensor(struct gguf_writer *writer,
                            const struct gguf_tensor *tensor); /* `data` is not read */

MUST_CHECK bool gguf_writer_start(struct gguf_writer *writer, struct error *err);

/* The next bytes of the current tensor, in pieces of any size that stay within it. */
MUST_CHECK bool gguf_writer_write(struct gguf_writer *writer, const void *bytes, size_t size,
                                  struct error *err);
MUST_CHECK bool gguf_writer_finish(struct gguf_writer *writer, struct error *err);
