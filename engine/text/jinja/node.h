/* The syntax tree. Each kind lists the fields that it uses; `items`, `body` and `otherwise` are
 * lists, linked by `next`. */
#pragma once

#include "engine/text/jinja/builtin.h"

enum node_kind {
    /* Expressions */
    NODE_CONSTANT,    /* value */
    NODE_NAME,        /* name */
    NODE_LIST,        /* items */
    NODE_TUPLE,       /* items */
    NODE_DICT,        /* items: keys and values in turn */
    NODE_ATTRIBUTE,   /* left.name */
    NODE_ITEM,        /* left[right] */
    NODE_SLICE,       /* left[items]: the start, the stop and the step */
    NODE_CALL,        /* left(items) */
    NODE_FILTER,      /* left | name(items), builtin; a block's first filter has no left */
    NODE_TEST,        /* left is name(items), builtin */
    NODE_SIGN,        /* left times operation, which is 1 or -1 */
    NODE_NOT,         /* left */
    NODE_AND,         /* left, right */
    NODE_OR,          /* left, right */
    NODE_ARITHMETIC,  /* left operation right */
    NODE_COMPARISONS, /* left, then items */
    NODE_CONDITIONAL, /* left if condition else right, which is optional */

    /* Parts of those */
    NODE_COMPARISON,  /* operation right */
    NODE_KEYWORD,     /* name=right: an argument, or a parameter with an optional default */
    NODE_SPREAD,      /* *right */
    NODE_SPREAD_KEYS, /* **right */

    /* Statements */
    NODE_PRINT,        /* right */
    NODE_IF,           /* items: branches */
    NODE_BRANCH,       /* condition (none for `else`), body */
    NODE_FOR,          /* for left in right if condition: body, otherwise; flags */
    NODE_BREAK,        /* */
    NODE_CONTINUE,     /* */
    NODE_SET,          /* left = right */
    NODE_FILTER_BLOCK, /* body through the filters in right, assigned to left or else printed */
    NODE_WITH,         /* items: NODE_SETs; body */
    NODE_MACRO,        /* name(items): body; flags */
    NODE_CALL_BLOCK,   /* the call in right, with the macro in left as its caller */
};

enum node_flag {
    NODE_IS_RECURSIVE = 1,
    /* A macro takes these special arguments only if it mentions them. */
    NODE_USES_VARARGS = 2,
    NODE_USES_KWARGS = 4,
    NODE_USES_CALLER = 8,
};

struct node {
    enum node_kind kind;
    unsigned line, flags;
    int operation;
    struct string name;
    struct value value;
    const struct builtin *builtin; /* NULL if the name is unknown: an error once it is reached */
    struct node *left, *right, *condition, *items, *body, *otherwise, *next;
};

/* Under which flag to look for a filter's or a test's builtin. */
static inline unsigned node_role(const struct node *node) {
    return node->kind == NODE_TEST ? AS_TEST : AS_FILTER;
}
