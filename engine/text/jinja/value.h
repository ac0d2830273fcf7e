/* A template's values, which behave as Python's do. They are passed by copy and point into the
 * runtime's memory. Only namespaces, loops, iterators and cyclers ever change. */
#pragma once

#include "engine/text/jinja/string.h"

enum value_kind {
    VALUE_ABSENT, /* an optional argument that was not given; no template sees one */
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INTEGER,
    VALUE_FLOAT,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_RANGE,
    VALUE_KEYS, /* the three views of a dict */
    VALUE_VALUES,
    VALUE_ITEMS,
    VALUE_DICT,
    VALUE_ITERATOR, /* what `map` and its like return: always true, and readable once */
    VALUE_CYCLER,
    VALUE_NAMESPACE,
    VALUE_LOOP,
    VALUE_MACRO,
    VALUE_FUNCTION,
};

struct list {
    const struct value *items;
    size_t size;
};

struct range {
    int64_t start, stop, step;
    size_t size;
};

struct cursor {
    struct list list;
    size_t position;
};

struct value {
    enum value_kind kind;
    bool is_markup;    /* a string that `safe` or `escape` returned */
    bool is_group;     /* a tuple that `groupby` returned */
    bool is_forbidden; /* an undefined value that stands for a method such as `append` */
    union {
        int64_t integer; /* booleans too */
        double real;
        struct {
            union {
                struct string string;
                struct list list; /* tuples and views too */
            };
            struct vector *room; /* the sum that made it, which the next may extend in place */
        };
        struct {
            struct string name;
            const char *owner; /* what lacks it, or NULL for a variable */
        } missing;
        const struct range *range;
        struct dict *dict;     /* namespaces too */
        struct cursor *cursor; /* iterators and cyclers */
        struct loop *loop;
        const struct macro *macro;
        const struct function *function;
        const void *identity; /* whichever of those pointers it holds */
    };
};

static inline struct value value_none(void) {
    return (struct value){.kind = VALUE_NONE};
}
static inline struct value value_bool(bool truth) {
    return (struct value){.kind = VALUE_BOOL, .integer = truth};
}
static inline struct value value_integer(int64_t integer) {
    return (struct value){.kind = VALUE_INTEGER, .integer = integer};
}
static inline struct value value_size(size_t size) {
    return value_integer((int64_t)size);
}
static inline struct value value_float(double real) {
    return (struct value){.kind = VALUE_FLOAT, .real = real};
}
static inline struct value value_string(struct string string) {
    return (struct value){.kind = VALUE_STRING, .string = string};
}
static inline struct value value_written(const struct writer *out) {
    return value_string(writer_string(out));
}
static inline struct value value_sequence(enum value_kind kind, struct list list) {
    return (struct value){.kind = kind, .list = list};
}
static inline struct value value_dict(struct dict *dict) {
    return (struct value){.kind = VALUE_DICT, .dict = dict};
}
static inline struct value value_undefined(const char *owner, struct string name) {
    return (struct value){.kind = VALUE_UNDEFINED, .missing = {name, owner}};
}
struct value value_pair(struct runtime *rt, struct value first, struct value second);
struct value value_iterator(struct runtime *rt, struct list list);
struct value value_range(struct runtime *rt, int64_t start, int64_t stop, int64_t step);

static inline bool value_is_integer(struct value value) {
    return value.kind == VALUE_INTEGER || value.kind == VALUE_BOOL;
}
static inline bool value_is_number(struct value value) {
    return value_is_integer(value) || value.kind == VALUE_FLOAT;
}
static inline bool value_is_array(struct value value) {
    return value.kind == VALUE_LIST || value.kind == VALUE_TUPLE;
}
/* Whether its items go by number. */
static inline bool value_is_indexed(struct value value) {
    return value_is_array(value) || value.kind == VALUE_STRING || value.kind == VALUE_RANGE;
}
/* Whether an optional argument is there, and is not `none`. */
static inline bool value_is_given(struct value value) {
    return value.kind != VALUE_ABSENT && value.kind != VALUE_NONE;
}
static inline struct value value_or(struct value value, struct value if_absent) {
    return value.kind == VALUE_ABSENT ? if_absent : value;
}
bool value_is_iterable(struct value value);
bool value_is_true(struct value value);

const char *value_type_name(struct value value); /* "a list" */

/* Raises, naming what is missing, if the value is undefined. */
void value_require_defined(struct runtime *rt, struct value value);
_Noreturn void value_reject(struct runtime *rt, struct value value, const char *expected);

/* These raise if the value is of another type. */
int64_t value_as_integer(struct runtime *rt, struct value value);
int64_t value_integer_or(struct runtime *rt, struct value value, int64_t if_absent);
double value_as_real(struct runtime *rt, struct value value);
struct string value_as_string(struct runtime *rt, struct value value);
struct dict *value_as_dict(struct runtime *rt, struct value value);
size_t value_length(struct runtime *rt, struct value value);
struct list value_iterate(struct runtime *rt, struct value value);      /* uses up an iterator */
struct list value_iterate_pair(struct runtime *rt, struct value value); /* exactly two items */

/* An item, which must exist, of an indexed value. */
struct value value_at(struct value value, size_t index);

/* Lists are built in vectors. */
void list_push(struct runtime *rt, struct vector *items, struct value item);
void list_extend(struct runtime *rt, struct vector *items, struct list more);
static inline struct list list_of(const struct vector *items) {
    return (struct list){items->items, items->size};
}
struct list list_reversed(struct runtime *rt, struct list list);
