/* Picking from sequences, mapping them and cutting them up. */
#include "engine/text/jinja/access.h"
#include "engine/text/jinja/builtin.h"
#include "engine/text/jinja/compare.h"

enum { SELECT, REJECT };

static struct value length(const struct call *call) {
    if (call->self.kind == VALUE_LOOP)
        return access_attribute(call->rt, call->self, string_from(call->rt, "length"));
    return value_size(value_length(call->rt, call->self));
}

static struct value list(const struct call *call) {
    return value_sequence(VALUE_LIST, value_iterate(call->rt, call->self));
}

static struct value indexed_self(const struct call *call) {
    return value_is_indexed(call->self) ? call->self : list(call);
}

static struct value no_item(const struct call *call, const char *which) {
    return value_undefined("an empty sequence", string_from(call->rt, which));
}

static struct value first(const struct call *call) {
    if (call->self.kind == VALUE_ITERATOR) {
        struct cursor *cursor = call->self.cursor;
        return cursor->position < cursor->list.size ? cursor->list.items[cursor->position++]
                                                    : no_item(call, "first");
    }
    const struct value items = indexed_self(call);
    return value_is_true(items) ? value_at(items, 0) : no_item(call, "first");
}

static struct value last(const struct call *call) {
    const size_t size = value_length(call->rt, call->self);
    return size ? value_at(indexed_self(call), size - 1) : no_item(call, "last");
}

/* Templates use it to make up the ids of tool calls, so a weak source will do. */
static struct value random_item(const struct call *call) {
    const size_t size = value_length(call->rt, call->self);
    uint64_t bits = (call->rt->work ^ (uint64_t)call->rt->now << 32) * 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 29) * 0xBF58476D1CE4E5B9;
    return size ? value_at(indexed_self(call), (bits >> 32) % size) : no_item(call, "random");
}

static struct value reverse(const struct call *call) {
    struct runtime *rt = call->rt;
    if (call->self.kind == VALUE_STRING)
        return access_slice(rt, call->self,
                            (struct value[]){value_none(), value_none(), value_integer(-1)});
    const struct list items = list_reversed(rt, value_iterate(rt, call->self));
    return call->self.kind == VALUE_ITERATOR ? value_sequence(VALUE_LIST, items)
                                             : value_iterator(rt, items);
}

static struct value count(const struct call *call) {
    const struct list items = value_iterate(call->rt, call->self);
    size_t n_found = 0;
    for (size_t i = 0; i < items.size; i++)
        n_found += compare_equal(call->rt, &items.items[i], &call->arguments[0]);
    return value_size(n_found);
}

static struct value index_of(const struct call *call) {
    const size_t found =
        compare_find(call->rt, value_iterate(call->rt, call->self), call->arguments[0]);
    if (found == NOT_FOUND)
        runtime_raise(call->rt, "'index' did not find the item");
    return value_size(found);
}

/* Runs the filter or test that the first of the call's other arguments names, with the rest. */
static struct value apply_named(const struct call *call, unsigned role, struct value item) {
    struct arguments arguments = call->rest;
    const struct string name = value_as_string(call->rt, *arguments.positional.items++);
    arguments.positional.size--;
    const struct builtin *builtin = builtin_find(call->rt, role, name);
    if (!builtin)
        builtin_reject_name(call->rt, role, name);
    return builtin_call(call->rt, builtin, item, &arguments);
}

/* These filters take whatever is false, such as `none`, for an empty sequence. */
static struct list items_if_true(const struct call *call) {
    return value_is_true(call->self) ? value_iterate(call->rt, call->self) : (struct list){0};
}

static struct value map_item(const struct call *call, struct value item) {
    if (call->rest.positional.size)
        return apply_named(call, AS_FILTER, item);
    const struct value *path = dict_find_text(&call->rest.keywords, "attribute");
    const struct value *fallback = dict_find_text(&call->rest.keywords, "default");
    if (!path)
        runtime_raise(call->rt, "'map' needs the name of a filter, or attribute=");
    return access_path(call->rt, item, *path, fallback ? *fallback : value_none());
}

static struct value map(const struct call *call) {
    const struct list items = items_if_true(call);
    struct value *mapped = runtime_allocate(call->rt, items.size, sizeof *mapped);
    for (size_t i = 0; i < items.size; i++)
        mapped[i] = map_item(call, items.items[i]);
    return value_iterator(call->rt, (struct list){mapped, items.size});
}

static struct value select_items(const struct call *call) {
    const struct list items = items_if_true(call);
    struct vector kept = {0};
    for (size_t i = 0; i < items.size; i++) {
        struct value verdict =
            access_path(call->rt, items.items[i], call->arguments[0], value_none());
        if (call->rest.positional.size)
            verdict = apply_named(call, AS_TEST, verdict);
        if (value_is_true(verdict) == (call->variant == SELECT))
            list_push(call->rt, &kept, items.items[i]);
    }
    return value_iterator(call->rt, list_of(&kept));
}

static size_t read_count(const struct call *call) {
    if (value_as_integer(call->rt, call->arguments[0]) <= 0)
        runtime_raise(call->rt, "the count must be positive");
    return (size_t)call->arguments[0].integer;
}

/* Takes `size` items from `rest`, and adds the call's filler, if any, to reach `full_size`. */
static struct value take_part(const struct call *call, struct cursor *rest, size_t size,
                              size_t full_size) {
    struct vector part = {0};
    while (part.size < size && rest->position < rest->list.size)
        list_push(call->rt, &part, rest->list.items[rest->position++]);
    while (part.size < full_size && value_is_given(call->arguments[1]))
        list_push(call->rt, &part, call->arguments[1]);
    return value_sequence(VALUE_LIST, list_of(&part));
}

static struct value batch(const struct call *call) {
    struct cursor rest = {.list = value_iterate(call->rt, call->self)};
    const size_t size = read_count(call);
    struct vector parts = {0};
    while (rest.position < rest.list.size)
        list_push(call->rt, &parts, take_part(call, &rest, size, size));
    return value_iterator(call->rt, list_of(&parts));
}

static struct value slice(const struct call *call) {
    struct cursor rest = {.list = value_iterate(call->rt, call->self)};
    const size_t n_parts = read_count(call);
    const size_t size = rest.list.size / n_parts, n_longer = rest.list.size % n_parts;
    struct vector parts = {0};
    for (size_t i = 0; i < n_parts; i++)
        list_push(call->rt, &parts, take_part(call, &rest, size + (i < n_longer), size + 1));
    return value_iterator(call->rt, list_of(&parts));
}

const struct builtin builtins_sequence[] = {
    {"length", "", length, 0, AS_FILTER},
    {"count", "", length, 0, AS_FILTER},
    {"list", "", list, 0, AS_FILTER},
    {"first", "", first, 0, AS_FILTER},
    {"last", "", last, 0, AS_FILTER},
    {"random", "", random_item, 0, AS_FILTER},
    {"reverse", "", reverse, 0, AS_FILTER},
    {"copy", "", list, 0, ON_ARRAY},
    {"count", "value", count, 0, ON_ARRAY},
    {"index", "value", index_of, 0, ON_ARRAY},
    {"map", "*", map, 0, AS_FILTER},
    {"select", "*", select_items, SELECT, AS_FILTER},
    {"reject", "*", select_items, REJECT, AS_FILTER},
    {"selectattr", "attribute *", select_items, SELECT, AS_FILTER},
    {"rejectattr", "attribute *", select_items, REJECT, AS_FILTER},
    {"batch", "linecount fill_with?", batch, 0, AS_FILTER},
    {"slice", "slices fill_with?", slice, 0, AS_FILTER},
    {0},
};
