#include "engine/text/tokenizer/string_index.h"

#include <stdlib.h>
#include <string.h>

/* Strings that collide more than chance allows were made to, and would make loading quadratic. */
enum { MAX_STRINGS = 1 << 24, MAX_PROBES = 1000 };

struct string_slot {
    uint32_t hash;
    uint32_t number; /* the position plus 1; 0 in an empty slot */
};

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15U;
    return hash ^ hash >> 32;
}

static uint32_t hash_of(const char *text, size_t size) {
    uint64_t hash = mix(0, size), word;
    for (; size >= sizeof word; text += sizeof word, size -= sizeof word) {
        memcpy(&word, text, sizeof word);
        hash = mix(hash, word);
    }
    for (word = 0; size > 0; size--)
        word = word << 8 | (unsigned char)text[size - 1];
    return (uint32_t)mix(mix(hash, word), 0);
}

/* The slot that holds the text, or the empty one where it belongs; NULL past the probing limit. */
static struct string_slot *slot_of(const struct string_index *index, const char *text, size_t size,
                                   uint32_t hash) {
    for (size_t probe = 0; probe < MAX_PROBES; probe++) {
        struct string_slot *slot = &index->slots[(hash + probe) & index->mask];
        if (slot->number == 0)
            return slot;
        const struct gguf_string *held = &index->strings[slot->number - 1];
        if (slot->hash == hash && held->size == size && memcmp(held->data, text, size) == 0)
            return slot;
    }
    return NULL;
}

bool string_index_build(struct string_index *index, const struct gguf_string *strings, size_t count,
                        struct error *err) {
    if (count > MAX_STRINGS)
        return fail(err, "%zu entries are too many; the limit is %d", count, MAX_STRINGS);
    size_t n_slots = 1;
    while (n_slots <= 2 * count)
        n_slots *= 2;
    *index = (struct string_index){strings, calloc(n_slots, sizeof *index->slots), n_slots - 1};
    if (!index->slots)
        return fail_no_memory(err);
    for (size_t i = 0; i < count; i++) {
        const uint32_t hash = hash_of(strings[i].data, strings[i].size);
        struct string_slot *slot = slot_of(index, strings[i].data, strings[i].size, hash);
        if (!slot)
            return fail(err, "too many entries have the same hash");
        if (slot->number == 0)
            *slot = (struct string_slot){hash, (uint32_t)i + 1};
    }
    return true;
}

void string_index_free(struct string_index *index) {
    free(index->slots);
}

int32_t string_index_find(const struct string_index *index, const char *text, size_t size) {
    const struct string_slot *slot = slot_of(index, text, size, hash_of(text, size));
    return slot ? (int32_t)slot->number - 1 : -1;
}
