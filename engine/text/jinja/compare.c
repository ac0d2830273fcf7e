#include "engine/text/jinja/compare.h"

#include <string.h>

#include "engine/text/jinja/dict.h"

enum order { ORDER_LESS = -1, ORDER_EQUAL, ORDER_GREATER, ORDER_NONE };

static enum order order_numbers(const struct value *a, const struct value *b) {
    /* Where long double is wider than double, it holds every integer exactly. */
    const long double x = a->kind == VALUE_FLOAT ? a->real : (long double)a->integer;
    const long double y = b->kind == VALUE_FLOAT ? b->real : (long double)b->integer;
    if (a->kind != VALUE_FLOAT && b->kind != VALUE_FLOAT)
        return (a->integer > b->integer) - (a->integer < b->integer);
    return x < y ? ORDER_LESS : x > y ? ORDER_GREATER : x == y ? ORDER_EQUAL : ORDER_NONE;
}

static size_t count_equal_items(struct runtime *rt, struct list a, struct list b) {
    size_t count = 0;
    while (count < a.size && count < b.size && compare_equal(rt, &a.items[count], &b.items[count]))
        count++;
    return count;
}

static bool dicts_equal(struct runtime *rt, const struct dict *a, const struct dict *b) {
    bool is_equal = dict_size(a) == dict_size(b);
    for (size_t i = 0; is_equal && a != b && i < dict_size(a); i++) {
        const struct value *other = dict_find(rt, b, dict_entry(a, i)->key);
        is_equal = other && compare_equal(rt, &dict_entry(a, i)->value, other);
    }
    return is_equal;
}

static bool sets_equal(struct runtime *rt, struct list a, struct list b) {
    bool is_equal = a.size == b.size;
    for (size_t i = 0; is_equal && i < a.size; i++)
        is_equal = compare_find(rt, b, a.items[i]) != NOT_FOUND;
    return is_equal;
}

static bool ranges_equal(const struct range *a, const struct range *b) {
    return a->size == b->size && (a->size < 1 || a->start == b->start) &&
           (a->size < 2 || a->step == b->step);
}

static bool objects_equal(struct runtime *rt, const struct value *a, const struct value *b) {
    switch (a->kind) {
    case VALUE_UNDEFINED:
    case VALUE_NONE:
        return true;
    case VALUE_LIST:
    case VALUE_TUPLE:
        return a->list.size == b->list.size &&
               count_equal_items(rt, a->list, b->list) == a->list.size;
    case VALUE_KEYS:
    case VALUE_ITEMS:
        return sets_equal(rt, a->list, b->list);
    case VALUE_RANGE:
        return ranges_equal(a->range, b->range);
    case VALUE_DICT:
        return dicts_equal(rt, a->dict, b->dict);
    default:
        return a->identity == b->identity;
    }
}

bool compare_equal(struct runtime *rt, const struct value *a, const struct value *b) {
    runtime_spend(rt, 4);
    if (a->kind == VALUE_STRING && b->kind == VALUE_STRING)
        return a->string.size == b->string.size && string_compare(rt, a->string, b->string) == 0;
    if (value_is_number(*a) && value_is_number(*b))
        return order_numbers(a, b) == ORDER_EQUAL;
    if (a->kind != b->kind)
        return false;
    runtime_enter(rt);
    const bool is_equal = objects_equal(rt, a, b);
    runtime_leave(rt);
    return is_equal;
}

static enum order order_values(struct runtime *rt, const struct value *a, const struct value *b) {
    runtime_spend(rt, 4);
    while (a->kind == b->kind && value_is_array(*a)) {
        const size_t same = count_equal_items(rt, a->list, b->list);
        if (same == a->list.size || same == b->list.size)
            return (a->list.size > b->list.size) - (a->list.size < b->list.size);
        a = &a->list.items[same];
        b = &b->list.items[same];
    }
    if (value_is_number(*a) && value_is_number(*b))
        return order_numbers(a, b);
    if (a->kind == VALUE_STRING && b->kind == VALUE_STRING)
        return string_compare(rt, a->string, b->string);
    value_require_defined(rt, *a);
    value_require_defined(rt, *b);
    runtime_raise(rt, "%s and %s have no order", value_type_name(*a), value_type_name(*b));
}

size_t compare_find(struct runtime *rt, struct list list, struct value item) {
    for (size_t i = 0; i < list.size; i++)
        if (compare_equal(rt, &list.items[i], &item))
            return i;
    return NOT_FOUND;
}

static bool contains(struct runtime *rt, struct value container, struct value item) {
    if (container.kind == VALUE_STRING)
        return string_find(rt, container.string, value_as_string(rt, item), 0) != NOT_FOUND;
    if (container.kind == VALUE_DICT || container.kind == VALUE_KEYS)
        dict_require_key(rt, item);
    if (container.kind == VALUE_DICT)
        return dict_find(rt, container.dict, item) != NULL;
    return compare_find(rt, value_iterate(rt, container), item) != NOT_FOUND;
}

bool compare_values(struct runtime *rt, enum comparison comparison, struct value a,
                    struct value b) {
    if (comparison == COMPARE_EQUAL || comparison == COMPARE_NOT_EQUAL)
        return compare_equal(rt, &a, &b) == (comparison == COMPARE_EQUAL);
    if (comparison == COMPARE_IN || comparison == COMPARE_NOT_IN)
        return contains(rt, b, a) == (comparison == COMPARE_IN);
    const enum order order = order_values(rt, &a, &b);
    if (order == ORDER_EQUAL)
        return comparison == COMPARE_LESS_EQUAL || comparison == COMPARE_GREATER_EQUAL;
    return order == (comparison <= COMPARE_LESS_EQUAL ? ORDER_LESS : ORDER_GREATER);
}

struct sorter {
    struct runtime *rt;
    const struct value *keys;
    enum order overtakes; /* how a later key compares with one that it must come before */
    size_t *spare;
};

static void merge_sort(const struct sorter *sorter, size_t *indices, size_t count) {
    if (count < 2)
        return;
    const size_t half = count / 2;
    merge_sort(sorter, indices, half);
    merge_sort(sorter, indices + half, count - half);
    memcpy(sorter->spare, indices, half * sizeof *indices);
    for (size_t left = 0, right = half, out = 0; left < half; out++) {
        const bool takes_right =
            right < count && order_values(sorter->rt, &sorter->keys[indices[right]],
                                          &sorter->keys[sorter->spare[left]]) == sorter->overtakes;
        indices[out] = takes_right ? indices[right++] : sorter->spare[left++];
    }
}

struct list compare_sort(struct runtime *rt, struct list items, const struct value *keys,
                         bool is_reversed) {
    size_t *indices = runtime_allocate(rt, items.size, 2 * sizeof *indices);
    for (size_t i = 0; i < items.size; i++)
        indices[i] = i;
    const struct sorter sorter = {rt, keys, is_reversed ? ORDER_GREATER : ORDER_LESS,
                                  indices + items.size};
    merge_sort(&sorter, indices, items.size);
    struct value *sorted = runtime_allocate(rt, items.size, sizeof *sorted);
    for (size_t i = 0; i < items.size; i++)
        sorted[i] = items.items[indices[i]];
    return (struct list){sorted, items.size};
}
