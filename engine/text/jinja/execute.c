#include "engine/text/jinja/interpreter.h"
#include "engine/text/jinja/print.h"

static void unpack(struct runtime *rt, const struct node *targets, struct scope *scope,
                   struct list values) {
    size_t count = 0;
    for (const struct node *target = targets; target; target = target->next, count++)
        if (count < values.size)
            execute_assignment(rt, target, scope, values.items[count]);
    if (count != values.size)
        runtime_raise(rt, "cannot unpack %zu values into %zu names", values.size, count);
}

void execute_assignment(struct runtime *rt, const struct node *target, struct scope *scope,
                        struct value value) {
    runtime_enter(rt);
    if (target->kind == NODE_TUPLE) {
        unpack(rt, target->items, scope, value_iterate(rt, value));
    } else if (target->kind == NODE_ATTRIBUTE) {
        const struct value owner = evaluate(rt, target->left, scope);
        if (owner.kind != VALUE_NAMESPACE)
            value_reject(rt, owner, "a namespace to assign to");
        dict_set(rt, owner.dict, value_string(target->name), value);
    } else {
        dict_set(rt, &scope->variables, value_string(target->name), value);
    }
    runtime_leave(rt);
}

static enum flow execute_if(struct writer *out, const struct node *node, struct scope *scope) {
    for (const struct node *branch = node->items; branch; branch = branch->next)
        if (!branch->condition || value_is_true(evaluate(out->rt, branch->condition, scope)))
            return execute(out, branch->body, scope);
    return FLOW_ON;
}

static enum flow execute_filter_block(struct writer *out, const struct node *node,
                                      struct scope *scope) {
    struct writer captured = {.rt = out->rt};
    struct scope *inner = scope_new(out->rt, scope);
    const enum flow flow = execute(&captured, node->body, inner);
    if (flow != FLOW_ON)
        return flow;
    const struct value value =
        evaluate_filters(out->rt, node->right, inner, value_written(&captured));
    if (node->left)
        execute_assignment(out->rt, node->left, scope, value);
    else
        print_value(out, value);
    return FLOW_ON;
}

static enum flow execute_with(struct writer *out, const struct node *node, struct scope *scope) {
    struct scope *inner = scope_new(out->rt, scope);
    for (const struct node *binding = node->items; binding; binding = binding->next)
        execute_assignment(out->rt, binding->left, inner, evaluate(out->rt, binding->right, scope));
    return execute(out, node->body, inner);
}

static enum flow execute_one(struct writer *out, const struct node *node, struct scope *scope) {
    struct runtime *rt = out->rt;
    switch (node->kind) {
    case NODE_IF:
        return execute_if(out, node, scope);
    case NODE_FOR:
        return loop_run(out, node, scope);
    case NODE_BREAK:
        return FLOW_BREAK;
    case NODE_CONTINUE:
        return FLOW_CONTINUE;
    case NODE_FILTER_BLOCK:
        return execute_filter_block(out, node, scope);
    case NODE_WITH:
        return execute_with(out, node, scope);
    case NODE_SET:
        execute_assignment(rt, node->left, scope, evaluate(rt, node->right, scope));
        break;
    case NODE_MACRO:
        dict_set(rt, &scope->variables, value_string(node->name), macro_define(rt, node, scope));
        break;
    case NODE_CALL_BLOCK:
        print_value(out,
                    evaluate_call(rt, node->right, scope, macro_define(rt, node->left, scope)));
        break;
    default:
        print_value(out, evaluate(rt, node->right, scope));
    }
    return FLOW_ON;
}

enum flow execute(struct writer *out, const struct node *statements, struct scope *scope) {
    enum flow flow = FLOW_ON;
    for (const struct node *node = statements; node && flow == FLOW_ON; node = node->next) {
        out->rt->line = node->line;
        runtime_enter(out->rt);
        flow = execute_one(out, node, scope);
        runtime_leave(out->rt);
    }
    return flow;
}

struct value execute_to_string(struct runtime *rt, const struct node *statements,
                               struct scope *scope) {
    struct writer out = {.rt = rt};
    execute(&out, statements, scope);
    return value_written(&out);
}
