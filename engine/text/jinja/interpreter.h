/* Runs a syntax tree: expressions (evaluate.c), statements (execute.c), loops and macros. */
#pragma once

#include "engine/text/jinja/node.h"

/* The template has one, as has each loop, macro call and block other than `if`. An assignment
 * always goes to the innermost. */
struct scope {
    struct scope *parent;
    struct dict variables;
};

static inline struct scope *scope_new(struct runtime *rt, struct scope *parent) {
    return RUNTIME_NEW(rt, struct scope, .parent = parent);
}

struct macro {
    const struct node *node;
    struct scope *scope; /* where it was defined */
};

enum flow { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE };

struct value evaluate(struct runtime *rt, const struct node *node, struct scope *scope);

/* A call, with one more keyword argument unless `caller` is absent. */
struct value evaluate_call(struct runtime *rt, const struct node *node, struct scope *scope,
                           struct value caller);

/* A block's chain of filters, which may be NULL. */
struct value evaluate_filters(struct runtime *rt, const struct node *node, struct scope *scope,
                              struct value text);

enum flow execute(struct writer *out, const struct node *statements, struct scope *scope);
struct value execute_to_string(struct runtime *rt, const struct node *statements,
                               struct scope *scope);
void execute_assignment(struct runtime *rt, const struct node *target, struct scope *scope,
                        struct value value);

enum flow loop_run(struct writer *out, const struct node *node, struct scope *scope);
struct value loop_recurse(struct runtime *rt, const struct loop *loop,
                          const struct arguments *arguments);
/* Absent if there is none of that name. */
struct value loop_attribute(struct runtime *rt, struct loop *loop, struct string name);

struct value macro_define(struct runtime *rt, const struct node *node, struct scope *scope);
struct value macro_call(struct runtime *rt, const struct macro *macro,
                        const struct arguments *arguments);
