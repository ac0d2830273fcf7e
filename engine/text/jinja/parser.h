/* Tokens to a syntax tree, by recursive descent. */
#pragma once

#include "engine/text/jinja/lexer.h"
#include "engine/text/jinja/node.h"

/* The template's statements. */
struct node *parse_template(struct runtime *rt, struct string source);

/* The rest is shared by the two halves of the grammar. */
struct parser {
    struct runtime *rt;
    const struct lexeme *next;
    unsigned uses; /* the NODE_USES_ flags of the innermost macro */
    bool is_in_loop;
    /* Inside an `if`, a template may name a filter that only other engines have. */
    unsigned n_conditions;
    const struct node *unknown_builtin; /* the first one outside any */
};

struct node *parser_node(struct parser *parser, enum node_kind kind);
const struct lexeme *parser_take(struct parser *parser);
_Noreturn void parser_reject(struct parser *parser, const char *expected);

/* A `word` is a name or a symbol. */
bool parser_sees(const struct parser *parser, const char *word);
bool parser_accept(struct parser *parser, const char *word);
void parser_expect(struct parser *parser, const char *word);
struct string parser_expect_name(struct parser *parser);

/* Adds a node at `tail`, the end of a list, and returns the new end. */
static inline struct node **parser_link(struct node **tail, struct node *node) {
    *tail = node;
    return &node->next;
}

typedef struct node *parse_function(struct parser *parser);

struct node *parse_expression(struct parser *parser);
struct node *parse_unconditional(struct parser *parser); /* stops at an `if` */
struct node *parse_primary(struct parser *parser);
struct node *parse_filter(struct parser *parser, struct node *operand); /* from its name */

/* One item, or a tuple of them without brackets. */
struct node *parse_tuple(struct parser *parser, parse_function *parse_item);
