/* Filters, tests, methods and global functions. Each is a row in a table under builtins/. */
#pragma once

#include "engine/text/jinja/dict.h"

struct arguments {
    struct list positional;
    struct dict keywords;
};

enum { MAX_PARAMETERS = 4 };

struct call {
    struct runtime *rt;
    struct value self;                      /* what is filtered or tested, or a method's owner */
    struct value arguments[MAX_PARAMETERS]; /* in the order of the row's parameters */
    struct arguments rest;                  /* for a row with "*" */
    int variant;
};

enum builtin_flag {
    AS_FILTER = 1 << 0,
    AS_TEST = 1 << 1,
    AS_GLOBAL = 1 << 2,
    ON_STRING = 1 << 3, /* methods */
    ON_ARRAY = 1 << 4,
    ON_DICT = 1 << 5,
    ON_LOOP = 1 << 6,
    ON_CYCLER = 1 << 7,
    TAKES_TEXT = 1 << 8,   /* `self` is turned into a string first */
    KEEPS_MARKUP = 1 << 9, /* the result is markup if `self` is */
    TEXT_FILTER = AS_FILTER | TAKES_TEXT,
};

struct builtin {
    const char *name;
    /* Names with spaces between them. "?" follows an optional one; a last "*" takes any others. */
    const char *parameters;
    struct value (*run)(const struct call *call);
    int variant; /* tells apart the rows that share a function */
    unsigned flags;
};

/* A builtin as a value. */
struct function {
    const struct builtin *builtin;
    struct value self;
};

/* Each ends with a row that has no name. */
extern const struct builtin builtins_case[], builtins_encode[], builtins_global[],
    builtins_layout[], builtins_loop[], builtins_mapping[], builtins_number[], builtins_order[],
    builtins_search[], builtins_sequence[], builtins_split[], builtins_test[], builtins_wrap[];

/* The row of that name that has the flag `role`, or NULL. */
const struct builtin *builtin_find(struct runtime *rt, unsigned role, struct string name);

/* For a filter or a test that builtin_find does not know. */
_Noreturn void builtin_reject_name(struct runtime *rt, unsigned role, struct string name);

struct value builtin_bind(struct runtime *rt, const struct builtin *builtin, struct value self);
struct value builtin_call(struct runtime *rt, const struct builtin *builtin, struct value self,
                          const struct arguments *arguments);
