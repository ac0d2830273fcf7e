/* Mappings that keep their order: dicts, namespaces, scopes and keyword arguments. They are small,
 * and are searched in order. */
#pragma once

#include "engine/text/jinja/value.h"

struct entry {
    struct value key, value;
};

/* `{0}` is an empty one. */
struct dict {
    struct vector entries;
};

static inline size_t dict_size(const struct dict *dict) {
    return dict->entries.size;
}
static inline struct entry *dict_entry(const struct dict *dict, size_t index) {
    return (struct entry *)dict->entries.items + index;
}

struct dict *dict_new(struct runtime *rt);

/* Raises unless the value can be a key. */
void dict_require_key(struct runtime *rt, struct value key);

/* These return NULL if the key is not there. */
struct value *dict_find(struct runtime *rt, const struct dict *dict, struct value key);
struct value *dict_find_text(const struct dict *dict, const char *key);

void dict_set(struct runtime *rt, struct dict *dict, struct value key, struct value value);
/* For a key that is known to be new. */
void dict_add(struct runtime *rt, struct dict *dict, struct value key, struct value value);

/* `view` is VALUE_KEYS, VALUE_VALUES or VALUE_ITEMS. */
struct list dict_view(struct runtime *rt, const struct dict *dict, enum value_kind view);

/* A dict's items, or those of any other value, which should be pairs. */
struct list dict_read_pairs(struct runtime *rt, struct value value);
