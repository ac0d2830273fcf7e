#include "engine/text/jinja/value.h"

#include "engine/text/jinja/dict.h"

enum { MAX_RANGE = 100000 }; /* as in jinja2's sandbox */

static const char *const type_names[] = {
    [VALUE_ABSENT] = "nothing",
    [VALUE_UNDEFINED] = "an undefined value",
    [VALUE_NONE] = "none",
    [VALUE_BOOL] = "a boolean",
    [VALUE_INTEGER] = "an integer",
    [VALUE_FLOAT] = "a float",
    [VALUE_STRING] = "a string",
    [VALUE_LIST] = "a list",
    [VALUE_TUPLE] = "a tuple",
    [VALUE_RANGE] = "a range",
    [VALUE_KEYS] = "a view of keys",
    [VALUE_VALUES] = "a view of values",
    [VALUE_ITEMS] = "a view of items",
    [VALUE_DICT] = "a dict",
    [VALUE_ITERATOR] = "a generator",
    [VALUE_CYCLER] = "a cycler",
    [VALUE_NAMESPACE] = "a namespace",
    [VALUE_LOOP] = "a loop",
    [VALUE_MACRO] = "a macro",
    [VALUE_FUNCTION] = "a function",
};

const char *value_type_name(struct value value) {
    return type_names[value.kind];
}

struct value value_pair(struct runtime *rt, struct value first, struct value second) {
    const struct value items[] = {first, second};
    return value_sequence(VALUE_TUPLE, (struct list){runtime_copy(rt, items, sizeof items), 2});
}

struct value value_iterator(struct runtime *rt, struct list list) {
    return (struct value){.kind = VALUE_ITERATOR,
                          .cursor = RUNTIME_NEW(rt, struct cursor, .list = list)};
}

struct value value_range(struct runtime *rt, int64_t start, int64_t stop, int64_t step) {
    if (step == 0)
        runtime_raise(rt, "the step of a range cannot be zero");
    uint64_t size = 0;
    if (step > 0 && start < stop)
        size = ((uint64_t)stop - (uint64_t)start - 1) / (uint64_t)step + 1;
    else if (step < 0 && start > stop)
        size = ((uint64_t)start - (uint64_t)stop - 1) / -(uint64_t)step + 1;
    if (size > MAX_RANGE)
        runtime_raise(rt, "a range may have at most %d items", MAX_RANGE);
    return (struct value){.kind = VALUE_RANGE,
                          .range = RUNTIME_NEW(rt, struct range, start, stop, step, size)};
}

static bool holds_list(struct value value) {
    return value_is_array(value) || (value.kind >= VALUE_KEYS && value.kind <= VALUE_ITEMS);
}

static bool has_length(struct value value) {
    return value.kind == VALUE_UNDEFINED ||
           (value.kind >= VALUE_STRING && value.kind <= VALUE_DICT);
}

bool value_is_iterable(struct value value) {
    return has_length(value) || value.kind == VALUE_ITERATOR;
}

static size_t known_length(struct value value) {
    switch (value.kind) {
    case VALUE_STRING:
        return value.string.size;
    case VALUE_RANGE:
        return value.range->size;
    case VALUE_DICT:
        return dict_size(value.dict);
    default:
        return holds_list(value) ? value.list.size : 0;
    }
}

bool value_is_true(struct value value) {
    if (has_length(value))
        return known_length(value) > 0;
    if (value_is_number(value))
        return value.kind == VALUE_FLOAT ? value.real != 0 : value.integer != 0;
    return value_is_given(value);
}

void value_require_defined(struct runtime *rt, struct value value) {
    if (value.kind != VALUE_UNDEFINED)
        return;
    const char *name = string_show(rt, value.missing.name);
    if (value.is_forbidden)
        runtime_raise(rt, "'%s' would change %s, which a template may not do", name,
                      value.missing.owner);
    if (value.missing.owner)
        runtime_raise(rt, "%s has no '%s'", value.missing.owner, name);
    runtime_raise(rt, "'%s' is undefined", name);
}

void value_reject(struct runtime *rt, struct value value, const char *expected) {
    value_require_defined(rt, value);
    runtime_raise(rt, "expected %s, but got %s", expected, value_type_name(value));
}

int64_t value_as_integer(struct runtime *rt, struct value value) {
    if (!value_is_integer(value))
        value_reject(rt, value, "an integer");
    return value.integer;
}

int64_t value_integer_or(struct runtime *rt, struct value value, int64_t if_absent) {
    return value_as_integer(rt, value_or(value, value_integer(if_absent)));
}

double value_as_real(struct runtime *rt, struct value value) {
    if (!value_is_number(value))
        value_reject(rt, value, "a number");
    return value.kind == VALUE_FLOAT ? value.real : (double)value.integer;
}

struct string value_as_string(struct runtime *rt, struct value value) {
    if (value.kind != VALUE_STRING)
        value_reject(rt, value, "a string");
    return value.string;
}

struct dict *value_as_dict(struct runtime *rt, struct value value) {
    if (value.kind != VALUE_DICT)
        value_reject(rt, value, "a dict");
    return value.dict;
}

size_t value_length(struct runtime *rt, struct value value) {
    if (!has_length(value))
        value_reject(rt, value, "something with a length");
    return known_length(value);
}

struct value value_at(struct value value, size_t index) {
    if (value.kind == VALUE_STRING)
        return value_string(string_slice(value.string, index, index + 1));
    if (value.kind == VALUE_RANGE)
        return value_integer(
            (int64_t)((uint64_t)value.range->start + index * (uint64_t)value.range->step));
    return value.list.items[index];
}

struct list value_iterate(struct runtime *rt, struct value value) {
    if (value.kind == VALUE_ITERATOR) {
        const struct cursor rest = *value.cursor;
        value.cursor->position = rest.list.size;
        return rest.position == rest.list.size
                   ? (struct list){0}
                   : (struct list){rest.list.items + rest.position, rest.list.size - rest.position};
    }
    if (!has_length(value))
        value_reject(rt, value, "something to loop over");
    const size_t size = known_length(value);
    runtime_spend(rt, 8 * (uint64_t)size);
    if (holds_list(value))
        return value.list;
    if (value.kind == VALUE_DICT)
        return dict_view(rt, value.dict, VALUE_KEYS);
    struct value *items = runtime_allocate(rt, size, sizeof *items);
    for (size_t i = 0; i < size; i++)
        items[i] = value_at(value, i);
    return (struct list){items, size};
}

struct list value_iterate_pair(struct runtime *rt, struct value value) {
    const struct list items = value_iterate(rt, value);
    if (items.size != 2)
        runtime_raise(rt, "expected a pair, but got %zu items", items.size);
    return items;
}

void list_push(struct runtime *rt, struct vector *items, struct value item) {
    vector_append(rt, items, &item, 1, sizeof item);
}

void list_extend(struct runtime *rt, struct vector *items, struct list more) {
    vector_append(rt, items, more.items, more.size, sizeof *more.items);
}

struct list list_reversed(struct runtime *rt, struct list list) {
    struct value *items = runtime_allocate(rt, list.size, sizeof *items);
    for (size_t i = 0; i < list.size; i++)
        items[i] = list.items[list.size - 1 - i];
    return (struct list){items, list.size};
}
