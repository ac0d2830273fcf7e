#include "engine/text/jinja/access.h"

#include "engine/text/jinja/interpreter.h"
#include "engine/text/jinja/literal.h"
#include "engine/text/jinja/print.h"

static unsigned method_role(struct value owner) {
    switch (owner.kind) {
    case VALUE_STRING:
        return ON_STRING;
    case VALUE_DICT:
        return ON_DICT;
    case VALUE_LOOP:
        return ON_LOOP;
    case VALUE_CYCLER:
        return ON_CYCLER;
    default:
        return value_is_indexed(owner) ? ON_ARRAY : 0;
    }
}

/* Methods that would change their owner, which the sandbox hides. */
static bool is_mutator(struct value owner, struct string name) {
    static const char *const of_list[] = {"append", "clear",   "extend", "insert", "pop",
                                          "remove", "reverse", "sort",   NULL};
    static const char *const of_dict[] = {"clear", "pop", "popitem", "setdefault", "update", NULL};
    if (owner.kind != VALUE_LIST && owner.kind != VALUE_DICT)
        return false;
    for (const char *const *row = owner.kind == VALUE_LIST ? of_list : of_dict; *row; row++)
        if (string_is(name, *row))
            return true;
    return false;
}

static struct value found_or_absent(const struct value *found) {
    return found ? *found : (struct value){0};
}

/* Absent if there is none. */
static struct value find_attribute(struct runtime *rt, struct value owner, struct string name) {
    value_require_defined(rt, owner);
    if (owner.kind == VALUE_NAMESPACE && string_at(name, 0) != '_')
        return found_or_absent(dict_find(rt, owner.dict, value_string(name)));
    const struct builtin *method = builtin_find(rt, method_role(owner), name);
    if (method)
        return builtin_bind(rt, method, owner);
    if (is_mutator(owner, name))
        return (struct value){.kind = VALUE_UNDEFINED,
                              .is_forbidden = true,
                              .missing = {name, value_type_name(owner)}};
    if (owner.kind == VALUE_LOOP)
        return loop_attribute(rt, owner.loop, name);
    if (owner.kind == VALUE_CYCLER && string_is(name, "current"))
        return owner.cursor->list.items[owner.cursor->position];
    if (owner.is_group && (string_is(name, "grouper") || string_is(name, "list")))
        return owner.list.items[string_is(name, "list")];
    return (struct value){0};
}

static struct value find_item(struct runtime *rt, struct value owner, struct value key) {
    if (owner.kind == VALUE_DICT)
        return found_or_absent(dict_find(rt, owner.dict, key));
    if (value_is_indexed(owner) && value_is_integer(key)) {
        const int64_t size = (int64_t)value_length(rt, owner);
        if (key.integer >= -size && key.integer < size)
            return value_at(owner, (size_t)(key.integer + (key.integer < 0 ? size : 0)));
    }
    return (struct value){0};
}

static struct value or_undefined(struct runtime *rt, struct value found, struct value owner,
                                 struct value key) {
    if (found.kind != VALUE_ABSENT)
        return found;
    return value_undefined(value_type_name(owner), print_to_string(rt, key).string);
}

struct value access_attribute_only(struct runtime *rt, struct value owner, struct string name) {
    return or_undefined(rt, find_attribute(rt, owner, name), owner, value_string(name));
}

struct value access_attribute(struct runtime *rt, struct value owner, struct string name) {
    struct value found = find_attribute(rt, owner, name);
    if (found.kind == VALUE_ABSENT)
        found = find_item(rt, owner, value_string(name));
    return or_undefined(rt, found, owner, value_string(name));
}

struct value access_item(struct runtime *rt, struct value owner, struct value key) {
    value_require_defined(rt, owner);
    struct value found = find_item(rt, owner, key);
    if (found.kind == VALUE_ABSENT && key.kind == VALUE_STRING)
        found = find_attribute(rt, owner, key.string);
    return or_undefined(rt, found, owner, key);
}

static struct value item_or(struct runtime *rt, struct value owner, struct value key,
                            struct value fallback) {
    const struct value item = access_item(rt, owner, key);
    return item.kind == VALUE_UNDEFINED && value_is_given(fallback) ? fallback : item;
}

struct value access_path(struct runtime *rt, struct value owner, struct value path,
                         struct value fallback) {
    if (path.kind != VALUE_STRING)
        return value_is_given(path) ? item_or(rt, owner, path, fallback) : owner;
    runtime_spend(rt, 8 * (uint64_t)path.string.size);
    for (size_t start = 0, end; start <= path.string.size; start = end + 1) {
        end = string_skip_to(path.string, start, ".");
        const struct value key = literal_to_key(rt, string_slice(path.string, start, end));
        owner = item_or(rt, owner, key, fallback);
    }
    return owner;
}

static int64_t clamp(int64_t number, int64_t least, int64_t most) {
    return number < least ? least : number > most ? most : number;
}

static int64_t resolve_bound(struct runtime *rt, struct value bound, int64_t size, bool is_backward,
                             int64_t if_none) {
    if (!value_is_given(bound))
        return if_none;
    const int64_t index = value_as_integer(rt, bound);
    return clamp(index < 0 ? index + size : index, -is_backward, size - is_backward);
}

static struct value slice_range(struct runtime *rt, const struct range *range, int64_t start,
                                int64_t stop, int64_t step) {
    const uint64_t first = (uint64_t)range->start, stride = (uint64_t)range->step;
    return value_range(rt, (int64_t)(first + (uint64_t)start * stride),
                       (int64_t)(first + (uint64_t)stop * stride),
                       (int64_t)((uint64_t)step * stride));
}

struct value access_slice(struct runtime *rt, struct value owner, const struct value bounds[3]) {
    if (!value_is_indexed(owner))
        value_reject(rt, owner, "a list or a string to slice");
    const int64_t size = (int64_t)value_length(rt, owner);
    const int64_t step = value_is_given(bounds[2])
                             ? clamp(value_as_integer(rt, bounds[2]), -INT32_MAX, INT32_MAX)
                             : 1;
    if (step == 0)
        runtime_raise(rt, "the step of a slice cannot be zero");
    const int64_t start = resolve_bound(rt, bounds[0], size, step < 0, step < 0 ? size - 1 : 0);
    const int64_t stop = resolve_bound(rt, bounds[1], size, step < 0, step < 0 ? -1 : size);
    if (owner.kind == VALUE_RANGE)
        return slice_range(rt, owner.range, start, stop, step);

    struct value slice = {.kind = owner.kind, .is_markup = owner.is_markup};
    if (step == 1 && start < stop) {
        if (owner.kind == VALUE_STRING)
            slice.string = string_slice(owner.string, (size_t)start, (size_t)stop);
        else
            slice.list = (struct list){owner.list.items + start, (size_t)(stop - start)};
        return slice;
    }
    struct writer out = {.rt = rt};
    struct vector items = {0};
    for (int64_t i = start; step < 0 ? i > stop : i < stop; i += step) {
        if (owner.kind == VALUE_STRING)
            write_char(&out, owner.string.chars[i]);
        else
            list_push(rt, &items, owner.list.items[i]);
    }
    if (owner.kind == VALUE_STRING)
        slice.string = writer_string(&out);
    else
        slice.list = list_of(&items);
    return slice;
}
