/* The grammar of tags. Each tag's function starts after its name and stops before its last "%}". */
#include "engine/text/jinja/parser.h"

static struct node *parse_statements(struct parser *parser);

static void expect_tag_end(struct parser *parser) {
    if (parser->next->kind != LEXEME_TAG_END)
        parser_reject(parser, "'%}'");
    parser_take(parser);
}

/* Ends the tag that opens a body, and reads up to the name of the tag that follows the body. */
static struct node *parse_body(struct parser *parser, const char *closing) {
    const unsigned first_line = parser->rt->line;
    parser_accept(parser, ":");
    expect_tag_end(parser);
    runtime_enter(parser->rt);
    struct node *body = parse_statements(parser);
    runtime_leave(parser->rt);
    if (parser->next->kind == LEXEME_END) {
        parser->rt->line = first_line;
        runtime_raise(parser->rt, "the block has no '%s'", closing);
    }
    return body;
}

static struct node *parse_closed_body(struct parser *parser, const char *closing) {
    struct node *body = parse_body(parser, closing);
    parser_expect(parser, closing);
    return body;
}

static struct node *parse_if(struct parser *parser) {
    struct node *node = parser_node(parser, NODE_IF), **tail = &node->items;
    parser->n_conditions++;
    bool is_else = false;
    for (;;) {
        struct node *branch = parser_node(parser, NODE_BRANCH);
        branch->condition = is_else ? NULL : parse_tuple(parser, parse_unconditional);
        branch->body = parse_body(parser, "endif");
        tail = parser_link(tail, branch);
        if (is_else)
            break;
        is_else = parser_accept(parser, "else");
        if (!is_else && !parser_accept(parser, "elif"))
            break;
    }
    parser->n_conditions--;
    parser_expect(parser, "endif");
    return node;
}

static void check_target(struct parser *parser, const struct node *target) {
    if (target->kind != NODE_NAME && target->kind != NODE_TUPLE)
        runtime_raise(parser->rt, "only a name or a namespace's attribute can be assigned to");
    for (const struct node *item = target->items; item; item = item->next)
        check_target(parser, item);
}

static struct node *parse_target(struct parser *parser) {
    struct node *target = parse_primary(parser);
    check_target(parser, target);
    if (target->kind != NODE_NAME || !parser_accept(parser, "."))
        return target;
    struct node *attribute = parser_node(parser, NODE_ATTRIBUTE);
    attribute->left = target;
    attribute->name = parser_expect_name(parser);
    return attribute;
}

static struct node *parse_for(struct parser *parser) {
    struct node *node = parser_node(parser, NODE_FOR);
    node->left = parse_tuple(parser, parse_target);
    parser_expect(parser, "in");
    node->right = parse_tuple(parser, parse_unconditional);
    if (parser_accept(parser, "if"))
        node->condition = parse_expression(parser);
    if (parser_accept(parser, "recursive"))
        node->flags = NODE_IS_RECURSIVE;
    const bool was_in_loop = parser->is_in_loop;
    parser->is_in_loop = true;
    node->body = parse_body(parser, "endfor");
    parser->is_in_loop = was_in_loop;
    if (parser_accept(parser, "else"))
        node->otherwise = parse_body(parser, "endfor");
    parser_expect(parser, "endfor");
    return node;
}

static struct node *parse_jump(struct parser *parser, enum node_kind kind) {
    if (!parser->is_in_loop)
        runtime_raise(parser->rt, "'break' and 'continue' belong inside a loop");
    return parser_node(parser, kind);
}

static struct node *parse_break(struct parser *parser) {
    return parse_jump(parser, NODE_BREAK);
}

static struct node *parse_continue(struct parser *parser) {
    return parse_jump(parser, NODE_CONTINUE);
}

static struct node *finish_filter_block(struct parser *parser, struct node *node,
                                        const char *closing) {
    node->kind = NODE_FILTER_BLOCK;
    while (parser_accept(parser, "|"))
        node->right = parse_filter(parser, node->right);
    node->body = parse_closed_body(parser, closing);
    return node;
}

static struct node *parse_set(struct parser *parser) {
    struct node *node = parser_node(parser, NODE_SET);
    node->left = parse_tuple(parser, parse_target);
    if (!parser_accept(parser, "="))
        return finish_filter_block(parser, node, "endset");
    node->right = parse_tuple(parser, parse_expression);
    return node;
}

static struct node *parse_filter_block(struct parser *parser) {
    struct node *node = parser_node(parser, NODE_FILTER_BLOCK);
    node->right = parse_filter(parser, NULL);
    return finish_filter_block(parser, node, "endfilter");
}

static struct node *parse_with(struct parser *parser) {
    struct node *node = parser_node(parser, NODE_WITH), **tail = &node->items;
    while (parser->next->kind != LEXEME_TAG_END) {
        if (node->items)
            parser_expect(parser, ",");
        struct node *binding = parser_node(parser, NODE_SET);
        binding->left = parse_tuple(parser, parse_target);
        parser_expect(parser, "=");
        binding->right = parse_expression(parser);
        tail = parser_link(tail, binding);
    }
    node->body = parse_closed_body(parser, "endwith");
    return node;
}

/* transformers marks the assistant's words with this for training. It only opens a scope. */
static struct node *parse_generation(struct parser *parser) {
    struct node *node = parser_node(parser, NODE_WITH);
    node->body = parse_closed_body(parser, "endgeneration");
    return node;
}

/* From after the opening bracket. */
static struct node *parse_parameters(struct parser *parser) {
    struct node *parameters = NULL, **tail = &parameters;
    while (!parser_accept(parser, ")")) {
        if (parameters)
            parser_expect(parser, ",");
        struct node *parameter = parser_node(parser, NODE_KEYWORD);
        parameter->name = parser_expect_name(parser);
        if (parser_accept(parser, "="))
            parameter->right = parse_expression(parser);
        tail = parser_link(tail, parameter);
    }
    return parameters;
}

static void parse_macro_body(struct parser *parser, struct node *macro, const char *closing) {
    const struct parser outer = *parser;
    parser->uses = 0;
    parser->is_in_loop = false;
    macro->body = parse_closed_body(parser, closing);
    macro->flags = parser->uses;
    parser->uses |= outer.uses;
    parser->is_in_loop = outer.is_in_loop;
}

static struct node *parse_macro(struct parser *parser) {
    struct node *node = parser_node(parser, NODE_MACRO);
    node->name = parser_expect_name(parser);
    parser_expect(parser, "(");
    node->items = parse_parameters(parser);
    parse_macro_body(parser, node, "endmacro");
    return node;
}

static struct node *parse_call_block(struct parser *parser) {
    struct node *node = parser_node(parser, NODE_CALL_BLOCK);
    node->left = parser_node(parser, NODE_MACRO);
    node->left->name = string_from(parser->rt, "caller");
    if (parser_accept(parser, "("))
        node->left->items = parse_parameters(parser);
    node->right = parse_expression(parser);
    if (node->right->kind != NODE_CALL)
        runtime_raise(parser->rt, "'call' needs a call, such as name()");
    parse_macro_body(parser, node->left, "endcall");
    return node;
}

static struct node *parse_print(struct parser *parser) {
    struct node *node = parser_node(parser, NODE_PRINT);
    node->right = parse_tuple(parser, parse_expression);
    return node;
}

static const struct {
    const char *name;
    parse_function *parse;
} tags[] = {
    {"if", parse_if},       {"for", parse_for},
    {"break", parse_break}, {"continue", parse_continue},
    {"set", parse_set},     {"filter", parse_filter_block},
    {"with", parse_with},   {"generation", parse_generation},
    {"macro", parse_macro}, {"call", parse_call_block},
    {"print", parse_print},
};

static struct node *parse_tag(struct parser *parser) {
    const struct string name = parser_expect_name(parser);
    for (size_t i = 0; i < COUNT_OF(tags); i++) {
        if (string_is(name, tags[i].name)) {
            struct node *node = tags[i].parse(parser);
            expect_tag_end(parser);
            return node;
        }
    }
    runtime_raise(parser->rt, "the tag '%s' is not supported", string_show(parser->rt, name));
}

/* Up to the end of the template, or to the name of a tag that continues or closes a block. */
static struct node *parse_statements(struct parser *parser) {
    struct node *statements = NULL, **tail = &statements;
    while (parser->next->kind != LEXEME_END) {
        const struct lexeme *first = parser_take(parser);
        struct node *node;
        if (first->kind == LEXEME_TEXT) {
            node = parser_node(parser, NODE_PRINT);
            node->right = parser_node(parser, NODE_CONSTANT);
            node->right->value = value_string(first->spelling);
        } else if (first->kind == LEXEME_PRINT_START) {
            node = parse_print(parser);
            if (parser->next->kind != LEXEME_PRINT_END)
                parser_reject(parser, "'}}'");
            parser_take(parser);
        } else if (parser_sees(parser, "elif") || parser_sees(parser, "else") ||
                   string_has_text_at(parser->next->spelling, 0, "end")) {
            break;
        } else {
            node = parse_tag(parser);
        }
        tail = parser_link(tail, node);
    }
    return statements;
}

struct node *parse_template(struct runtime *rt, struct string source) {
    struct parser parser = {.rt = rt, .next = lex_template(rt, source)};
    struct node *body = parse_statements(&parser);
    if (parser.next->kind != LEXEME_END)
        runtime_raise(rt, "'%s' has no block to end", string_show(rt, parser.next->spelling));
    if (parser.unknown_builtin) {
        rt->line = parser.unknown_builtin->line;
        builtin_reject_name(rt, node_role(parser.unknown_builtin), parser.unknown_builtin->name);
    }
    return body;
}
