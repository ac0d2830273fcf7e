/* The grammar of expressions, from the tightest binding to the loosest. */
#include "engine/text/jinja/arithmetic.h"
#include "engine/text/jinja/compare.h"
#include "engine/text/jinja/parser.h"

static struct node *constant(struct parser *parser, struct value value) {
    struct node *node = parser_node(parser, NODE_CONSTANT);
    node->value = value;
    return node;
}

static struct node *wrap(struct parser *parser, enum node_kind kind, struct node *left) {
    struct node *node = parser_node(parser, kind);
    node->left = left;
    return node;
}

static struct node *parse_nested(struct parser *parser, parse_function *parse) {
    /* A bracket passes through the whole grammar, which takes the stack of several levels. */
    enum { N_LEVELS = 4 };
    for (int i = 0; i < N_LEVELS; i++)
        runtime_enter(parser->rt);
    struct node *node = parse(parser);
    parser->rt->depth -= N_LEVELS;
    return node;
}

/* Items with commas between them and perhaps after the last, up to `closing`. An item may be a
 * list of nodes. */
static struct node *parse_items(struct parser *parser, parse_function *parse_item,
                                const char *closing) {
    struct node *items = NULL, **tail = &items;
    while (!parser_sees(parser, closing)) {
        for (*tail = parse_item(parser); *tail;)
            tail = &(*tail)->next;
        if (!parser_accept(parser, ","))
            break;
    }
    parser_expect(parser, closing);
    return items;
}

static struct node *parse_pair(struct parser *parser) {
    struct node *key = parse_expression(parser);
    parser_expect(parser, ":");
    key->next = parse_expression(parser);
    return key;
}

static struct node *parse_name(struct parser *parser) {
    if (parser_accept(parser, "true") || parser_accept(parser, "True"))
        return constant(parser, value_bool(true));
    if (parser_accept(parser, "false") || parser_accept(parser, "False"))
        return constant(parser, value_bool(false));
    if (parser_accept(parser, "none") || parser_accept(parser, "None"))
        return constant(parser, value_none());
    parser->uses |= (parser_sees(parser, "varargs") ? NODE_USES_VARARGS : 0) |
                    (parser_sees(parser, "kwargs") ? NODE_USES_KWARGS : 0) |
                    (parser_sees(parser, "caller") ? NODE_USES_CALLER : 0);
    const struct string name = parser_take(parser)->spelling;
    struct node *node = parser_node(parser, NODE_NAME);
    node->name = name;
    return node;
}

static struct node *parse_adjacent_strings(struct parser *parser) {
    struct writer joined = {.rt = parser->rt};
    while (parser->next->kind == LEXEME_STRING)
        write_string(&joined, parser_take(parser)->value.string);
    return constant(parser, value_written(&joined));
}

struct node *parse_primary(struct parser *parser) {
    struct node *node;
    if (parser->next->kind == LEXEME_NAME) {
        node = parse_name(parser);
    } else if (parser->next->kind == LEXEME_STRING) {
        node = parse_adjacent_strings(parser);
    } else if (parser->next->kind == LEXEME_NUMBER) {
        node = constant(parser, parser_take(parser)->value);
    } else if (parser_accept(parser, "(")) {
        node = parser_sees(parser, ")") ? parser_node(parser, NODE_TUPLE)
                                        : parse_tuple(parser, parse_expression);
        parser_expect(parser, ")");
    } else if (parser_accept(parser, "[")) {
        node = parser_node(parser, NODE_LIST);
        node->items = parse_items(parser, parse_expression, "]");
    } else if (parser_accept(parser, "{")) {
        node = parser_node(parser, NODE_DICT);
        node->items = parse_items(parser, parse_pair, "}");
    } else {
        parser_reject(parser, "an expression");
    }
    return node;
}

static struct node *parse_argument(struct parser *parser) {
    struct node *node;
    if (parser_accept(parser, "*")) {
        node = parser_node(parser, NODE_SPREAD);
    } else if (parser_accept(parser, "**")) {
        node = parser_node(parser, NODE_SPREAD_KEYS);
    } else if (parser->next->kind == LEXEME_NAME && string_is(parser->next[1].spelling, "=")) {
        node = parser_node(parser, NODE_KEYWORD);
        node->name = parser_expect_name(parser);
        parser_expect(parser, "=");
    } else {
        return parse_expression(parser);
    }
    node->right = parse_expression(parser);
    return node;
}

/* From after the opening bracket. */
static struct node *parse_call(struct parser *parser, struct node *callee) {
    struct node *node = wrap(parser, NODE_CALL, callee);
    node->items = parse_items(parser, parse_argument, ")");
    return node;
}

static struct node *parse_bound(struct parser *parser) {
    return parser_sees(parser, ":") || parser_sees(parser, "]") ? constant(parser, value_none())
                                                                : parse_expression(parser);
}

static struct node *parse_subscript(struct parser *parser, struct node *owner) {
    struct node *node = wrap(parser, NODE_ITEM, owner);
    struct node *first =
        parser_sees(parser, ":") ? parse_bound(parser) : parse_tuple(parser, parse_expression);
    if (parser_accept(parser, ":")) {
        node->kind = NODE_SLICE;
        node->items = first;
        first->next = parse_bound(parser);
        first->next->next =
            parser_accept(parser, ":") ? parse_bound(parser) : constant(parser, value_none());
    } else {
        node->right = first;
    }
    parser_expect(parser, "]");
    return node;
}

static struct node *parse_attribute(struct parser *parser, struct node *owner) {
    const bool is_index = parser->next->value.kind == VALUE_INTEGER;
    struct node *node = wrap(parser, is_index ? NODE_ITEM : NODE_ATTRIBUTE, owner);
    if (is_index)
        node->right = parse_primary(parser);
    else
        node->name = parser_expect_name(parser);
    return node;
}

static struct node *parse_postfix(struct parser *parser) {
    for (struct node *node = parse_primary(parser);;) {
        if (parser_accept(parser, "."))
            node = parse_attribute(parser, node);
        else if (parser_accept(parser, "["))
            node = parse_subscript(parser, node);
        else if (parser_accept(parser, "("))
            node = parse_call(parser, node);
        else
            return node;
    }
}

static struct node *parse_signed(struct parser *parser) {
    const int sign = parser_accept(parser, "-") ? -1 : parser_accept(parser, "+");
    if (!sign)
        return parse_postfix(parser);
    struct node *node = wrap(parser, NODE_SIGN, parse_nested(parser, parse_signed));
    node->operation = sign;
    return node;
}

static struct node *parse_builtin(struct parser *parser, enum node_kind kind,
                                  struct node *operand) {
    struct node *node = wrap(parser, kind, operand);
    node->name = parser_expect_name(parser);
    node->builtin = builtin_find(parser->rt, node_role(node), node->name);
    if (!node->builtin && !parser->n_conditions && !parser->unknown_builtin)
        parser->unknown_builtin = node;
    return node;
}

struct node *parse_filter(struct parser *parser, struct node *operand) {
    struct node *node = parse_builtin(parser, NODE_FILTER, operand);
    if (parser_accept(parser, "("))
        node->items = parse_items(parser, parse_argument, ")");
    return node;
}

/* A test may take one argument without brackets: `n is divisibleby 3`. */
static bool sees_bare_argument(const struct parser *parser) {
    const enum lexeme_kind kind = parser->next->kind;
    if (kind == LEXEME_NAME)
        return !parser_sees(parser, "else") && !parser_sees(parser, "or") &&
               !parser_sees(parser, "and");
    return kind == LEXEME_STRING || kind == LEXEME_NUMBER || parser_sees(parser, "[") ||
           parser_sees(parser, "{");
}

static struct node *parse_test(struct parser *parser, struct node *operand) {
    const bool is_negated = parser_accept(parser, "not");
    struct node *node = parse_builtin(parser, NODE_TEST, operand);
    if (parser_accept(parser, "("))
        node->items = parse_items(parser, parse_argument, ")");
    else if (sees_bare_argument(parser))
        node->items = parse_postfix(parser);
    return is_negated ? wrap(parser, NODE_NOT, node) : node;
}

static struct node *parse_filtered(struct parser *parser) {
    for (struct node *node = parse_signed(parser);;) {
        if (parser_accept(parser, "|"))
            node = parse_filter(parser, node);
        else if (parser_accept(parser, "is"))
            node = parse_test(parser, node);
        else if (parser_accept(parser, "("))
            node = parse_call(parser, node);
        else
            return node;
    }
}

/* Operators that bind at least as tightly as `least`. In Jinja even `**` groups to the left. */
static struct node *parse_arithmetic(struct parser *parser, int least) {
    static const int bindings[] = {
        [ARITHMETIC_ADD] = 0,      [ARITHMETIC_SUBTRACT] = 0, [ARITHMETIC_CONCATENATE] = 1,
        [ARITHMETIC_MULTIPLY] = 2, [ARITHMETIC_DIVIDE] = 2,   [ARITHMETIC_FLOOR_DIVIDE] = 2,
        [ARITHMETIC_MODULO] = 2,   [ARITHMETIC_POWER] = 3,
    };
    for (struct node *node = parse_filtered(parser);;) {
        size_t found = 0;
        while (found < COUNT_OF(bindings) &&
               !(bindings[found] >= least && parser_accept(parser, arithmetic_symbol(found))))
            found++;
        if (found == COUNT_OF(bindings))
            return node;
        node = wrap(parser, NODE_ARITHMETIC, node);
        node->operation = (int)found;
        node->right = parse_arithmetic(parser, bindings[found] + 1);
    }
}

/* Returns an enum comparison, or -1. */
static int accept_comparison(struct parser *parser) {
    static const char *const words[] = {"==", "!=", "<", "<=", ">", ">=", "in", "not"};
    for (int i = 0; i < (int)COUNT_OF(words); i++) {
        if (!parser_accept(parser, words[i]))
            continue;
        if (i == COMPARE_NOT_IN)
            parser_expect(parser, "in");
        return i;
    }
    return -1;
}

static struct node *parse_comparisons(struct parser *parser) {
    struct node *first = parse_arithmetic(parser, 0), *links = NULL, **tail = &links;
    for (int found = accept_comparison(parser); found >= 0; found = accept_comparison(parser)) {
        struct node *link = parser_node(parser, NODE_COMPARISON);
        link->operation = found;
        link->right = parse_arithmetic(parser, 0);
        tail = parser_link(tail, link);
    }
    if (!links)
        return first;
    struct node *node = wrap(parser, NODE_COMPARISONS, first);
    node->items = links;
    return node;
}

static struct node *parse_not(struct parser *parser) {
    return parser_accept(parser, "not") ? wrap(parser, NODE_NOT, parse_nested(parser, parse_not))
                                        : parse_comparisons(parser);
}

static struct node *parse_logic(struct parser *parser, const char *word, enum node_kind kind,
                                parse_function *parse_operand) {
    struct node *node = parse_operand(parser);
    while (parser_accept(parser, word)) {
        node = wrap(parser, kind, node);
        node->right = parse_operand(parser);
    }
    return node;
}

static struct node *parse_and(struct parser *parser) {
    return parse_logic(parser, "and", NODE_AND, parse_not);
}

struct node *parse_unconditional(struct parser *parser) {
    return parse_logic(parser, "or", NODE_OR, parse_and);
}

static struct node *parse_conditional(struct parser *parser) {
    const struct node *unknown_before = parser->unknown_builtin;
    struct node *node = parse_unconditional(parser);
    while (parser_accept(parser, "if")) {
        node = wrap(parser, NODE_CONDITIONAL, node);
        node->condition = parse_unconditional(parser);
        if (parser_accept(parser, "else"))
            node->right = parse_expression(parser);
        parser->unknown_builtin = unknown_before;
    }
    return node;
}

struct node *parse_expression(struct parser *parser) {
    return parse_nested(parser, parse_conditional);
}

struct node *parse_tuple(struct parser *parser, parse_function *parse_item) {
    struct node *first = parse_item(parser);
    if (!parser_sees(parser, ","))
        return first;
    struct node *tuple = parser_node(parser, NODE_TUPLE);
    struct node **tail = parser_link(&tuple->items, first);
    while (parser_accept(parser, ",") && parser->next->kind != LEXEME_TAG_END &&
           parser->next->kind != LEXEME_PRINT_END && !parser_sees(parser, ")"))
        tail = parser_link(tail, parse_item(parser));
    return tuple;
}
