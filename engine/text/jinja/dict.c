#include "engine/text/jinja/dict.h"

#include "engine/text/jinja/compare.h"

struct dict *dict_new(struct runtime *rt) {
    return RUNTIME_NEW(rt, struct dict, .entries = {0});
}

void dict_require_key(struct runtime *rt, struct value key) {
    if (key.kind == VALUE_LIST || key.kind == VALUE_DICT || key.kind == VALUE_KEYS ||
        key.kind == VALUE_ITEMS)
        runtime_raise(rt, "%s cannot be a key", value_type_name(key));
    runtime_enter(rt);
    for (size_t i = 0; key.kind == VALUE_TUPLE && i < key.list.size; i++)
        dict_require_key(rt, key.list.items[i]);
    runtime_leave(rt);
}

struct value *dict_find(struct runtime *rt, const struct dict *dict, struct value key) {
    for (size_t i = 0; i < dict_size(dict); i++) {
        struct entry *entry = dict_entry(dict, i);
        if (compare_equal(rt, &entry->key, &key))
            return &entry->value;
    }
    return NULL;
}

struct value *dict_find_text(const struct dict *dict, const char *key) {
    for (size_t i = 0; i < dict_size(dict); i++) {
        struct entry *entry = dict_entry(dict, i);
        if (entry->key.kind == VALUE_STRING && string_is(entry->key.string, key))
            return &entry->value;
    }
    return NULL;
}

void dict_add(struct runtime *rt, struct dict *dict, struct value key, struct value value) {
    vector_append(rt, &dict->entries, &(struct entry){key, value}, 1, sizeof(struct entry));
}

void dict_set(struct runtime *rt, struct dict *dict, struct value key, struct value value) {
    dict_require_key(rt, key);
    struct value *old = dict_find(rt, dict, key);
    if (old)
        *old = value;
    else
        dict_add(rt, dict, key, value);
}

struct list dict_view(struct runtime *rt, const struct dict *dict, enum value_kind view) {
    struct value *items = runtime_allocate(rt, dict_size(dict), sizeof *items);
    for (size_t i = 0; i < dict_size(dict); i++) {
        const struct entry *entry = dict_entry(dict, i);
        items[i] = view == VALUE_KEYS     ? entry->key
                   : view == VALUE_VALUES ? entry->value
                                          : value_pair(rt, entry->key, entry->value);
    }
    return (struct list){items, dict_size(dict)};
}

struct list dict_read_pairs(struct runtime *rt, struct value value) {
    return value.kind == VALUE_DICT ? dict_view(rt, value.dict, VALUE_ITEMS)
                                    : value_iterate(rt, value);
}
