/* The `for` statement and its `loop` variable. */
#include "engine/text/jinja/compare.h"
#include "engine/text/jinja/interpreter.h"

struct loop {
    const struct node *node;
    struct scope *outer;
    size_t depth, index;
    struct value source; /* indexed */
    /* The condition sees an item only once the loop needs it: the body may change its verdict. */
    struct scope *condition_scope;
    size_t n_tested;
    struct vector passed;
    struct value last_seen; /* by `loop.changed` */
};

/* How many items are known, after looking for `wanted` of them. */
static size_t fetch(struct runtime *rt, struct loop *loop, size_t wanted) {
    const size_t size = value_length(rt, loop->source);
    if (!loop->node->condition)
        return size;
    while (loop->passed.size < wanted && loop->n_tested < size) {
        const struct value item = value_at(loop->source, loop->n_tested++);
        execute_assignment(rt, loop->node->left, loop->condition_scope, item);
        if (value_is_true(evaluate(rt, loop->node->condition, loop->condition_scope)))
            list_push(rt, &loop->passed, item);
    }
    return loop->passed.size;
}

static bool has_item(struct runtime *rt, struct loop *loop, size_t index) {
    return index < fetch(rt, loop, index + 1);
}

static struct value item_at(const struct loop *loop, size_t index) {
    return loop->node->condition ? list_of(&loop->passed).items[index]
                                 : value_at(loop->source, index);
}

static enum flow run(struct writer *out, const struct node *node, struct scope *outer,
                     struct value source, size_t depth) {
    static const uint32_t spelling[] = {'l', 'o', 'o', 'p'};
    const struct value name = value_string((struct string){spelling, COUNT_OF(spelling)});
    struct runtime *rt = out->rt;
    rt->line = node->line;
    if (!value_is_indexed(source))
        source = value_sequence(VALUE_LIST, value_iterate(rt, source));
    struct loop *loop = RUNTIME_NEW(rt, struct loop, .node = node, .outer = outer, .depth = depth,
                                    .source = source, .condition_scope = scope_new(rt, outer));
    struct scope *inner = scope_new(rt, outer);
    /* As in jinja2, `else` runs unless some pass reached the end of the body. */
    bool has_finished_pass = false;
    enum flow flow = FLOW_ON;
    for (size_t i = 0; flow != FLOW_BREAK && has_item(rt, loop, i); i++) {
        rt->line = node->line;
        loop->index = i;
        inner->variables.entries.size = 0;
        dict_add(rt, &inner->variables, name, (struct value){.kind = VALUE_LOOP, .loop = loop});
        execute_assignment(rt, node->left, inner, item_at(loop, i));
        flow = execute(out, node->body, inner);
        has_finished_pass |= flow == FLOW_ON;
    }
    return has_finished_pass ? FLOW_ON : execute(out, node->otherwise, scope_new(rt, outer));
}

enum flow loop_run(struct writer *out, const struct node *node, struct scope *scope) {
    return run(out, node, scope, evaluate(out->rt, node->right, scope), 0);
}

struct value loop_recurse(struct runtime *rt, const struct loop *loop,
                          const struct arguments *arguments) {
    if (!(loop->node->flags & NODE_IS_RECURSIVE) || arguments->positional.size != 1)
        runtime_raise(rt, "loop() takes one argument, in a loop that is marked 'recursive'");
    struct writer out = {.rt = rt};
    runtime_enter(rt);
    run(&out, loop->node, loop->outer, arguments->positional.items[0], loop->depth + 1);
    runtime_leave(rt);
    return value_written(&out);
}

struct value loop_attribute(struct runtime *rt, struct loop *loop, struct string name) {
    const size_t index = loop->index;
    const bool from_zero = string_at(name, name.size - 1) == '0';
    if (string_is(name, "index") || string_is(name, "index0"))
        return value_size(index + !from_zero);
    if (string_is(name, "revindex") || string_is(name, "revindex0"))
        return value_size(fetch(rt, loop, SIZE_MAX) - index - from_zero);
    if (string_is(name, "depth") || string_is(name, "depth0"))
        return value_size(loop->depth + !from_zero);
    if (string_is(name, "first"))
        return value_bool(index == 0);
    if (string_is(name, "last"))
        return value_bool(!has_item(rt, loop, index + 1));
    if (string_is(name, "length"))
        return value_size(fetch(rt, loop, SIZE_MAX));
    if (string_is(name, "previtem") && index > 0)
        return item_at(loop, index - 1);
    if (string_is(name, "nextitem") && has_item(rt, loop, index + 1))
        return item_at(loop, index + 1);
    return (struct value){0};
}

static struct value cycle(const struct call *call) {
    const struct list choices = call->rest.positional;
    if (choices.size == 0)
        runtime_raise(call->rt, "loop.cycle() needs something to cycle through");
    return choices.items[call->self.loop->index % choices.size];
}

static struct value changed(const struct call *call) {
    const struct value before = call->self.loop->last_seen;
    const struct value now = value_sequence(VALUE_TUPLE, call->rest.positional);
    call->self.loop->last_seen = now;
    return value_bool(!compare_equal(call->rt, &before, &now));
}

const struct builtin builtins_loop[] = {
    {"cycle", "*", cycle, 0, ON_LOOP},
    {"changed", "*", changed, 0, ON_LOOP},
    {0},
};
