#include "engine/text/jinja/builtin.h"

#include <string.h>

#include "engine/text/jinja/print.h"

enum { WORK_PER_SEARCH = 64, WORK_PER_CALL = 32 };

static const struct builtin *const tables[] = {
    builtins_case,   builtins_encode,
    builtins_global, builtins_layout,
    builtins_loop,   builtins_mapping,
    builtins_number, builtins_order,
    builtins_search, builtins_sequence,
    builtins_split,  builtins_test,
    builtins_wrap,   NULL,
};

const struct builtin *builtin_find(struct runtime *rt, unsigned role, struct string name) {
    runtime_spend(rt, WORK_PER_SEARCH);
    for (size_t i = 0; role && tables[i]; i++)
        for (const struct builtin *row = tables[i]; row->name; row++)
            if ((row->flags & role) && string_is(name, row->name))
                return row;
    return NULL;
}

void builtin_reject_name(struct runtime *rt, unsigned role, struct string name) {
    runtime_raise(rt, "there is no %s named '%s'", role == AS_TEST ? "test" : "filter",
                  string_show(rt, name));
}

struct value builtin_bind(struct runtime *rt, const struct builtin *builtin, struct value self) {
    return (struct value){.kind = VALUE_FUNCTION,
                          .function = RUNTIME_NEW(rt, struct function, builtin, self)};
}

/* Fills in the call's arguments. */
static void match_arguments(const struct builtin *builtin, const struct arguments *given,
                            struct call *call) {
    const struct list positional = given->positional;
    const char *next = builtin->parameters;
    size_t count = 0, n_keywords = 0;
    for (; *next && *next != '*'; count++) {
        char name[32] = {0};
        const size_t size = strcspn(next, "? ");
        memcpy(name, next, size);
        const struct value *keyword = dict_find_text(&given->keywords, name);
        if (count < positional.size) {
            call->arguments[count] = positional.items[count];
        } else if (keyword) {
            call->arguments[count] = *keyword;
            n_keywords++;
        } else if (next[size] != '?') {
            runtime_raise(call->rt, "'%s' needs the argument '%s'", builtin->name, name);
        }
        next += size + strspn(next + size, "? ");
    }
    if (*next == '*') {
        call->rest.keywords = given->keywords;
        if (count < positional.size)
            call->rest.positional =
                (struct list){positional.items + count, positional.size - count};
    } else if (positional.size > count || dict_size(&given->keywords) > n_keywords) {
        runtime_raise(call->rt, "'%s' got an argument too many; it takes %s", builtin->name,
                      count ? builtin->parameters : "none");
    }
}

struct value builtin_call(struct runtime *rt, const struct builtin *builtin, struct value self,
                          const struct arguments *arguments) {
    struct call call = {.rt = rt, .self = self, .variant = builtin->variant};
    match_arguments(builtin, arguments, &call);
    if (builtin->flags & TAKES_TEXT)
        call.self = print_to_string(rt, self);
    runtime_spend(rt, WORK_PER_CALL + dict_size(&arguments->keywords));
    runtime_enter(rt);
    struct value result = builtin->run(&call);
    runtime_leave(rt);
    if ((builtin->flags & KEEPS_MARKUP) && result.kind == VALUE_STRING)
        result.is_markup = self.is_markup;
    return result;
}
