#include "engine/text/jinja/access.h"
#include "engine/text/jinja/arithmetic.h"
#include "engine/text/jinja/compare.h"
#include "engine/text/jinja/interpreter.h"

/* Evaluates a part of `node`, and leaves the line at the node's for what may then go wrong. */
static struct value operand(struct runtime *rt, const struct node *node, const struct node *part,
                            struct scope *scope) {
    const struct value value = evaluate(rt, part, scope);
    rt->line = node->line;
    return value;
}

static struct value evaluate_constant(struct runtime *rt, const struct node *node,
                                      struct scope *scope) {
    (void)rt;
    (void)scope;
    return node->value;
}

static struct value evaluate_name(struct runtime *rt, const struct node *node,
                                  struct scope *scope) {
    for (; scope; scope = scope->parent) {
        runtime_spend(rt, 1);
        const struct value *found = dict_find(rt, &scope->variables, value_string(node->name));
        if (found)
            return *found;
    }
    const struct builtin *global = builtin_find(rt, AS_GLOBAL, node->name);
    return global ? builtin_bind(rt, global, value_none()) : value_undefined(NULL, node->name);
}

static struct value evaluate_sequence(struct runtime *rt, const struct node *node,
                                      struct scope *scope) {
    struct vector items = {0};
    for (const struct node *item = node->items; item; item = item->next)
        list_push(rt, &items, evaluate(rt, item, scope));
    return value_sequence(node->kind == NODE_LIST ? VALUE_LIST : VALUE_TUPLE, list_of(&items));
}

static struct value evaluate_dict(struct runtime *rt, const struct node *node,
                                  struct scope *scope) {
    struct dict *dict = dict_new(rt);
    for (const struct node *item = node->items; item; item = item->next->next) {
        const struct value key = evaluate(rt, item, scope);
        dict_set(rt, dict, key, evaluate(rt, item->next, scope));
    }
    return value_dict(dict);
}

static struct value evaluate_attribute(struct runtime *rt, const struct node *node,
                                       struct scope *scope) {
    return access_attribute(rt, operand(rt, node, node->left, scope), node->name);
}

static struct value evaluate_item(struct runtime *rt, const struct node *node,
                                  struct scope *scope) {
    const struct value owner = evaluate(rt, node->left, scope);
    return access_item(rt, owner, operand(rt, node, node->right, scope));
}

static struct value evaluate_slice(struct runtime *rt, const struct node *node,
                                   struct scope *scope) {
    const struct value owner = evaluate(rt, node->left, scope);
    struct value bounds[3];
    const struct node *bound = node->items;
    for (size_t i = 0; i < COUNT_OF(bounds); i++, bound = bound->next)
        bounds[i] = operand(rt, node, bound, scope);
    return access_slice(rt, owner, bounds);
}

static void add_keyword(struct runtime *rt, struct dict *keywords, struct string name,
                        struct value value) {
    if (dict_find(rt, keywords, value_string(name)))
        runtime_raise(rt, "the argument '%s' is given twice", string_show(rt, name));
    dict_add(rt, keywords, value_string(name), value);
}

static void spread_keywords(struct runtime *rt, struct dict *keywords, const struct dict *dict) {
    for (size_t i = 0; i < dict_size(dict); i++) {
        const struct entry *entry = dict_entry(dict, i);
        add_keyword(rt, keywords, value_as_string(rt, entry->key), entry->value);
    }
}

static struct arguments evaluate_arguments(struct runtime *rt, const struct node *node,
                                           struct scope *scope) {
    struct vector positional = {0};
    struct dict keywords = {0};
    for (const struct node *item = node->items; item; item = item->next) {
        if (item->kind == NODE_KEYWORD)
            add_keyword(rt, &keywords, item->name, evaluate(rt, item->right, scope));
        else if (item->kind == NODE_SPREAD_KEYS)
            spread_keywords(rt, &keywords, value_as_dict(rt, evaluate(rt, item->right, scope)));
        else if (item->kind == NODE_SPREAD)
            list_extend(rt, &positional, value_iterate(rt, evaluate(rt, item->right, scope)));
        else
            list_push(rt, &positional, evaluate(rt, item, scope));
    }
    rt->line = node->line;
    return (struct arguments){list_of(&positional), keywords};
}

/* The namespace whose attribute the call is a method of, as in `ns.ids.append(id)`, or NULL. */
static struct dict *find_namespace(struct runtime *rt, const struct node *call,
                                   struct scope *scope) {
    const struct node *owner = call->left->kind == NODE_ATTRIBUTE ? call->left->left : NULL;
    if (!owner || owner->kind != NODE_ATTRIBUTE || owner->left->kind != NODE_NAME)
        return NULL;
    const struct value value = evaluate(rt, owner->left, scope);
    return value.kind == VALUE_NAMESPACE ? value.dict : NULL;
}

/* The sandbox forbids these, but Kimi's template keeps a queue. Lists never change, so the
 * namespace gets another one. Absent if the call is neither `append` nor `pop` on a list. */
static struct value change_list(struct runtime *rt, const struct node *call, struct scope *scope,
                                struct dict *namespace, struct list arguments) {
    const struct value old = evaluate(rt, call->left->left, scope);
    const bool appends = string_is(call->left->name, "append") && arguments.size == 1;
    const bool pops = string_is(call->left->name, "pop") && arguments.size <= 1;
    if (old.kind != VALUE_LIST || !(appends || pops))
        return (struct value){0};
    const int64_t size = (int64_t)old.list.size;
    int64_t index = appends ? size : arguments.size ? value_as_integer(rt, *arguments.items) : -1;
    index += index < 0 ? size : 0;
    if (pops && (index < 0 || index >= size))
        runtime_raise(rt, "the list has no such item to pop");
    struct vector items = {0};
    list_extend(rt, &items, (struct list){old.list.items, (size_t)index});
    list_extend(rt, &items,
                appends ? arguments
                        : (struct list){old.list.items + index + 1, (size_t)(size - index - 1)});
    dict_set(rt, namespace, value_string(call->left->left->name),
             value_sequence(VALUE_LIST, list_of(&items)));
    return appends ? value_none() : old.list.items[index];
}

struct value evaluate_call(struct runtime *rt, const struct node *node, struct scope *scope,
                           struct value caller) {
    const struct value callee = evaluate(rt, node->left, scope);
    struct arguments arguments = evaluate_arguments(rt, node, scope);
    if (caller.kind == VALUE_MACRO)
        add_keyword(rt, &arguments.keywords, caller.macro->node->name, caller);
    if (callee.kind == VALUE_MACRO)
        return macro_call(rt, callee.macro, &arguments);
    if (callee.kind == VALUE_LOOP)
        return loop_recurse(rt, callee.loop, &arguments);
    if (callee.kind == VALUE_FUNCTION)
        return builtin_call(rt, callee.function->builtin, callee.function->self, &arguments);
    struct dict *namespace = callee.is_forbidden ? find_namespace(rt, node, scope) : NULL;
    const struct value result = namespace
                                    ? change_list(rt, node, scope, namespace, arguments.positional)
                                    : (struct value){0};
    if (result.kind == VALUE_ABSENT)
        value_reject(rt, callee, "something to call");
    return result;
}

static struct value evaluate_plain_call(struct runtime *rt, const struct node *node,
                                        struct scope *scope) {
    return evaluate_call(rt, node, scope, (struct value){0});
}

static struct value apply_builtin(struct runtime *rt, const struct node *node, struct scope *scope,
                                  struct value self) {
    const struct arguments arguments = evaluate_arguments(rt, node, scope);
    if (!node->builtin)
        builtin_reject_name(rt, node_role(node), node->name);
    return builtin_call(rt, node->builtin, self, &arguments);
}

static struct value evaluate_builtin(struct runtime *rt, const struct node *node,
                                     struct scope *scope) {
    return apply_builtin(rt, node, scope, evaluate(rt, node->left, scope));
}

struct value evaluate_filters(struct runtime *rt, const struct node *node, struct scope *scope,
                              struct value text) {
    if (!node)
        return text;
    runtime_enter(rt);
    text = apply_builtin(rt, node, scope, evaluate_filters(rt, node->left, scope, text));
    runtime_leave(rt);
    return text;
}

static struct value evaluate_sign(struct runtime *rt, const struct node *node,
                                  struct scope *scope) {
    return arithmetic_sign(rt, operand(rt, node, node->left, scope), node->operation);
}

static struct value evaluate_logic(struct runtime *rt, const struct node *node,
                                   struct scope *scope) {
    const struct value left = evaluate(rt, node->left, scope);
    if (node->kind == NODE_NOT)
        return value_bool(!value_is_true(left));
    return value_is_true(left) == (node->kind == NODE_OR) ? left : evaluate(rt, node->right, scope);
}

static struct value evaluate_arithmetic(struct runtime *rt, const struct node *node,
                                        struct scope *scope) {
    const struct value left = evaluate(rt, node->left, scope);
    return arithmetic_apply(rt, node->operation, left, operand(rt, node, node->right, scope));
}

static struct value evaluate_comparisons(struct runtime *rt, const struct node *node,
                                         struct scope *scope) {
    struct value left = evaluate(rt, node->left, scope);
    for (const struct node *link = node->items; link; link = link->next) {
        const struct value right = operand(rt, link, link->right, scope);
        if (!compare_values(rt, link->operation, left, right))
            return value_bool(false);
        left = right;
    }
    return value_bool(true);
}

static struct value evaluate_conditional(struct runtime *rt, const struct node *node,
                                         struct scope *scope) {
    const struct node *chosen =
        value_is_true(evaluate(rt, node->condition, scope)) ? node->left : node->right;
    return chosen ? evaluate(rt, chosen, scope)
                  : value_undefined("the inline 'if'", string_from(rt, "else"));
}

struct value evaluate(struct runtime *rt, const struct node *node, struct scope *scope) {
    static struct value (*const evaluators[])(struct runtime *, const struct node *,
                                              struct scope *) = {
        [NODE_CONSTANT] = evaluate_constant,
        [NODE_NAME] = evaluate_name,
        [NODE_LIST] = evaluate_sequence,
        [NODE_TUPLE] = evaluate_sequence,
        [NODE_DICT] = evaluate_dict,
        [NODE_ATTRIBUTE] = evaluate_attribute,
        [NODE_ITEM] = evaluate_item,
        [NODE_SLICE] = evaluate_slice,
        [NODE_CALL] = evaluate_plain_call,
        [NODE_FILTER] = evaluate_builtin,
        [NODE_TEST] = evaluate_builtin,
        [NODE_SIGN] = evaluate_sign,
        [NODE_NOT] = evaluate_logic,
        [NODE_AND] = evaluate_logic,
        [NODE_OR] = evaluate_logic,
        [NODE_ARITHMETIC] = evaluate_arithmetic,
        [NODE_COMPARISONS] = evaluate_comparisons,
        [NODE_CONDITIONAL] = evaluate_conditional,
    };
    rt->line = node->line;
    runtime_enter(rt);
    const struct value value = evaluators[node->kind](rt, node, scope);
    runtime_leave(rt);
    return value;
}
