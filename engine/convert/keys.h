/* Writes the keys that start with the architecture's name. Of two with one name, the first stays.
 */
#pragma once

#include "engine/base/buffer.h"
#include "engine/gguf/writer.h"

struct manifest;

struct keys {
    const struct manifest *manifest;
    const char *architecture;
    size_t n_blocks; /* the layers, and the nextn layer if the file has one */
    struct gguf_writer *writer;
    struct buffer settled; /* the names so far, each between spaces */
};

void keys_add_size(struct keys *keys, const char *name, size_t size);
void keys_add_number(struct keys *keys, const char *name, double number);
void keys_add_flag(struct keys *keys, const char *name, bool flag);
void keys_add_text(struct keys *keys, const char *name, const char *text);
void keys_add_array(struct keys *keys, const char *name, enum gguf_type type, const void *items,
                    size_t count);

/* One size if they are all the same, and otherwise an array. */
void keys_add_sizes(struct keys *keys, const char *name, const int32_t *sizes, size_t count);

void keys_omit(struct keys *keys, const char *name);
