/* Macros, and the bodies of `call` blocks. */
#include "engine/text/jinja/interpreter.h"

struct value macro_define(struct runtime *rt, const struct node *node, struct scope *scope) {
    return (struct value){.kind = VALUE_MACRO, .macro = RUNTIME_NEW(rt, struct macro, node, scope)};
}

/* Unless a parameter has taken the name. */
static void offer(struct runtime *rt, struct dict *variables, const char *name,
                  struct value value) {
    if (!dict_find_text(variables, name))
        dict_add(rt, variables, value_string(string_from(rt, name)), value);
}

/* Parameters that get no argument stay absent. */
static void bind_positional(struct runtime *rt, const struct node *macro, struct list given,
                            struct dict *variables) {
    size_t count = 0;
    for (const struct node *parameter = macro->items; parameter; parameter = parameter->next) {
        dict_add(rt, variables, value_string(parameter->name),
                 count < given.size ? given.items[count] : (struct value){0});
        count++;
    }
    struct list rest = {0};
    if (count < given.size)
        rest = (struct list){given.items + count, given.size - count};
    if (macro->flags & NODE_USES_VARARGS)
        offer(rt, variables, "varargs", value_sequence(VALUE_TUPLE, rest));
    else if (rest.size)
        runtime_raise(rt, "the macro '%s' takes at most %zu arguments",
                      string_show(rt, macro->name), count);
}

static void bind_keywords(struct runtime *rt, const struct node *macro, const struct dict *given,
                          struct dict *variables) {
    if (macro->flags & NODE_USES_CALLER)
        offer(rt, variables, "caller", (struct value){0});
    struct dict *rest = macro->flags & NODE_USES_KWARGS ? dict_new(rt) : NULL;
    for (size_t i = 0; i < dict_size(given); i++) {
        const struct entry *entry = dict_entry(given, i);
        struct value *slot = dict_find(rt, variables, entry->key);
        if (slot && slot->kind == VALUE_ABSENT)
            *slot = entry->value;
        else if (rest)
            dict_add(rt, rest, entry->key, entry->value);
        else
            runtime_raise(rt, "the macro '%s' has no place for the argument '%s'",
                          string_show(rt, macro->name), string_show(rt, entry->key.string));
    }
    if (rest)
        offer(rt, variables, "kwargs", value_dict(rest));
}

/* A default sees the other parameters, and those that have no value yet are undefined. */
static void fill_defaults(struct runtime *rt, const struct node *macro, struct scope *scope) {
    const struct dict *variables = &scope->variables;
    bool *was_absent = runtime_allocate(rt, dict_size(variables), sizeof *was_absent);
    for (size_t i = 0; i < dict_size(variables); i++) {
        struct entry *entry = dict_entry(variables, i);
        was_absent[i] = entry->value.kind == VALUE_ABSENT;
        if (was_absent[i])
            entry->value = value_undefined(NULL, entry->key.string);
    }
    size_t i = 0;
    for (const struct node *parameter = macro->items; parameter; parameter = parameter->next, i++)
        if (was_absent[i] && parameter->right)
            dict_entry(variables, i)->value = evaluate(rt, parameter->right, scope);
}

struct value macro_call(struct runtime *rt, const struct macro *macro,
                        const struct arguments *arguments) {
    struct scope *scope = scope_new(rt, macro->scope);
    bind_positional(rt, macro->node, arguments->positional, &scope->variables);
    bind_keywords(rt, macro->node, &arguments->keywords, &scope->variables);
    fill_defaults(rt, macro->node, scope);
    return execute_to_string(rt, macro->node->body, scope);
}
