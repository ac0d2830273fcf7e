/* The bounded reader that every byte of a GGUF header passes through.
 *
 * A read past the end sets `cut_short` and gives zeros, as do all reads after it. */
#pragma once

#include <string.h>

#include "engine/gguf/gguf.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(size_t) == 8,
               "models are used in place, which takes a little-endian 64-bit host");

struct reader {
    const uint8_t *data;
    size_t size, position;
    bool cut_short;
};

/* Whether `count` items of `item_bytes` each can still follow. Ask before allocating for them. */
static inline bool reader_expect(struct reader *reader, uint64_t count, size_t item_bytes) {
    if (count > (reader->size - reader->position) / item_bytes)
        reader->cut_short = true;
    return !reader->cut_short;
}

/* NULL if they are not all there. */
static inline const uint8_t *reader_items(struct reader *reader, uint64_t count,
                                          size_t item_bytes) {
    if (!reader_expect(reader, count, item_bytes))
        return NULL;
    const uint8_t *items = reader->data + reader->position;
    reader->position += count * item_bytes;
    return items;
}

static inline uint64_t reader_unsigned(struct reader *reader, size_t bytes) {
    uint64_t number = 0;
    const uint8_t *source = reader_items(reader, 1, bytes);
    if (source)
        memcpy(&number, source, bytes);
    return number;
}

static inline uint32_t reader_u32(struct reader *reader) {
    return (uint32_t)reader_unsigned(reader, sizeof(uint32_t));
}

static inline uint64_t reader_u64(struct reader *reader) {
    return reader_unsigned(reader, sizeof(uint64_t));
}

static inline struct gguf_string reader_string(struct reader *reader) {
    const uint64_t size = reader_u64(reader);
    const char *data = (const char *)reader_items(reader, size, 1);
    return data ? (struct gguf_string){data, size} : (struct gguf_string){"", 0};
}
