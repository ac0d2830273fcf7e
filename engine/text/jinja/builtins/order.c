/* Filters that compare the items of a sequence by a key. */
#include "engine/text/jinja/access.h"
#include "engine/text/jinja/builtin.h"
#include "engine/text/jinja/builtins/case.h"
#include "engine/text/jinja/compare.h"

struct key_rule {
    struct value path, fallback, is_case_sensitive;
};

static struct value key_of(struct runtime *rt, struct value item, struct key_rule rule) {
    const struct value key = access_path(rt, item, rule.path, rule.fallback);
    return value_is_true(rule.is_case_sensitive) ? key : case_ignored(rt, key);
}

static struct value *keys_of(struct runtime *rt, struct list items, struct key_rule rule) {
    struct value *keys = runtime_allocate(rt, items.size, sizeof *keys);
    for (size_t i = 0; i < items.size; i++)
        keys[i] = key_of(rt, items.items[i], rule);
    return keys;
}

/* A list of keys, since the rule's path may be several with commas between them. */
static struct value compound_key_of(struct runtime *rt, struct value item, struct key_rule rule) {
    const struct string paths =
        rule.path.kind == VALUE_STRING ? rule.path.string : (struct string){0};
    struct vector keys = {0};
    for (size_t start = 0, end; start <= paths.size; start = end + 1) {
        end = string_skip_to(paths, start, ",");
        if (paths.size)
            rule.path = value_string(string_slice(paths, start, end));
        list_push(rt, &keys, key_of(rt, item, rule));
    }
    return value_sequence(VALUE_LIST, list_of(&keys));
}

static struct value sort(const struct call *call) {
    struct runtime *rt = call->rt;
    const struct key_rule rule = {.is_case_sensitive = call->arguments[1],
                                  .path = call->arguments[2]};
    const struct list items = value_iterate(rt, call->self);
    struct value *keys = runtime_allocate(rt, items.size, sizeof *keys);
    for (size_t i = 0; i < items.size; i++)
        keys[i] = compound_key_of(rt, items.items[i], rule);
    return value_sequence(VALUE_LIST,
                          compare_sort(rt, items, keys, value_is_true(call->arguments[0])));
}

static struct value dictsort(const struct call *call) {
    struct runtime *rt = call->rt;
    const struct value by = call->arguments[1];
    const bool by_key = by.kind == VALUE_ABSENT || string_is(value_as_string(rt, by), "key");
    if (!by_key && !string_is(by.string, "value"))
        runtime_raise(rt, "'dictsort' sorts by 'key' or by 'value'");
    const struct key_rule rule = {.is_case_sensitive = call->arguments[0],
                                  .path = value_integer(!by_key)};
    const struct list items = dict_view(rt, value_as_dict(rt, call->self), VALUE_ITEMS);
    return value_sequence(VALUE_LIST, compare_sort(rt, items, keys_of(rt, items, rule),
                                                   value_is_true(call->arguments[2])));
}

/* For the filters whose parameters are `case_sensitive` and `attribute`. */
static const struct value *read_keys(const struct call *call, struct list items) {
    return keys_of(
        call->rt, items,
        (struct key_rule){.is_case_sensitive = call->arguments[0], .path = call->arguments[1]});
}

static struct value unique(const struct call *call) {
    const struct list items = value_iterate(call->rt, call->self);
    const struct value *keys = read_keys(call, items);
    struct dict seen = {0};
    for (size_t i = 0; i < items.size; i++) {
        dict_require_key(call->rt, keys[i]);
        if (!dict_find(call->rt, &seen, keys[i]))
            dict_add(call->rt, &seen, keys[i], items.items[i]);
    }
    return value_iterator(call->rt, dict_view(call->rt, &seen, VALUE_VALUES));
}

static struct value extreme(const struct call *call) {
    const struct list items = value_iterate(call->rt, call->self);
    if (items.size == 0)
        return value_undefined("an empty sequence", string_from(call->rt, "min or max"));
    const struct value *keys = read_keys(call, items);
    size_t best = 0;
    for (size_t i = 1; i < items.size; i++)
        if (compare_values(call->rt, call->variant, keys[i], keys[best]))
            best = i;
    return items.items[best];
}

static struct value groupby(const struct call *call) {
    struct runtime *rt = call->rt;
    const struct key_rule rule = {call->arguments[0], call->arguments[1], call->arguments[2]};
    struct list items = value_iterate(rt, call->self);
    items = compare_sort(rt, items, keys_of(rt, items, rule), false);
    const struct value *keys = keys_of(rt, items, rule);
    struct vector groups = {0};
    for (size_t start = 0, end = 1; start < items.size; start = end++) {
        while (end < items.size && compare_equal(rt, &keys[start], &keys[end]))
            end++;
        struct value group =
            value_pair(rt, access_path(rt, items.items[start], rule.path, rule.fallback),
                       value_sequence(VALUE_LIST, (struct list){items.items + start, end - start}));
        group.is_group = true;
        list_push(rt, &groups, group);
    }
    return value_sequence(VALUE_LIST, list_of(&groups));
}

const struct builtin builtins_order[] = {
    {"sort", "reverse? case_sensitive? attribute?", sort, 0, AS_FILTER},
    {"dictsort", "case_sensitive? by? reverse?", dictsort, 0, AS_FILTER},
    {"unique", "case_sensitive? attribute?", unique, 0, AS_FILTER},
    {"min", "case_sensitive? attribute?", extreme, COMPARE_LESS, AS_FILTER},
    {"max", "case_sensitive? attribute?", extreme, COMPARE_GREATER, AS_FILTER},
    {"groupby", "attribute default? case_sensitive?", groupby, 0, AS_FILTER},
    {0},
};
