/* Making dicts and namespaces, looking things up, and what stands in for a missing thing. */
#include "engine/text/jinja/access.h"
#include "engine/text/jinja/builtin.h"

static void add_pairs(struct runtime *rt, struct dict *dict, struct list pairs) {
    for (size_t i = 0; i < pairs.size; i++) {
        const struct list pair = value_iterate_pair(rt, pairs.items[i]);
        dict_set(rt, dict, pair.items[0], pair.items[1]);
    }
}

static struct value make_mapping(const struct call *call) {
    struct runtime *rt = call->rt;
    const struct list positional = call->rest.positional;
    struct dict *dict = dict_new(rt);
    if (positional.size > 1)
        runtime_raise(rt, "a dict or a namespace takes at most one argument without a name");
    if (positional.size) {
        value_require_defined(rt, positional.items[0]);
        add_pairs(rt, dict, dict_read_pairs(rt, positional.items[0]));
    }
    add_pairs(rt, dict, dict_view(rt, &call->rest.keywords, VALUE_ITEMS));
    return (struct value){.kind = call->variant, .dict = dict};
}

static struct value view(const struct call *call) {
    return value_sequence(call->variant, dict_view(call->rt, call->self.dict, call->variant));
}

static struct value items(const struct call *call) {
    if (call->self.kind == VALUE_UNDEFINED)
        return value_iterator(call->rt, (struct list){0});
    return value_iterator(call->rt,
                          dict_view(call->rt, value_as_dict(call->rt, call->self), VALUE_ITEMS));
}

static struct value copy(const struct call *call) {
    struct dict *dict = runtime_copy(call->rt, call->self.dict, sizeof *dict);
    return value_dict(dict); /* no dict changes, so the two can share their entries */
}

static struct value get(const struct call *call) {
    dict_require_key(call->rt, call->arguments[0]);
    const struct value *found = dict_find(call->rt, call->self.dict, call->arguments[0]);
    return found ? *found : value_or(call->arguments[1], value_none());
}

static struct value attr(const struct call *call) {
    return access_attribute_only(call->rt, call->self,
                                 value_as_string(call->rt, call->arguments[0]));
}

static struct value or_default(const struct call *call) {
    const bool is_missing = value_is_true(call->arguments[1]) ? !value_is_true(call->self)
                                                              : call->self.kind == VALUE_UNDEFINED;
    return is_missing ? value_or(call->arguments[0], value_string((struct string){0})) : call->self;
}

const struct builtin builtins_mapping[] = {
    {"dict", "*", make_mapping, VALUE_DICT, AS_GLOBAL},
    {"namespace", "*", make_mapping, VALUE_NAMESPACE, AS_GLOBAL},
    {"keys", "", view, VALUE_KEYS, ON_DICT},
    {"values", "", view, VALUE_VALUES, ON_DICT},
    {"items", "", view, VALUE_ITEMS, ON_DICT},
    {"items", "", items, 0, AS_FILTER},
    {"copy", "", copy, 0, ON_DICT},
    {"get", "key default?", get, 0, ON_DICT},
    {"attr", "name", attr, 0, AS_FILTER},
    {"default", "default_value? boolean?", or_default, 0, AS_FILTER},
    {"d", "default_value? boolean?", or_default, 0, AS_FILTER},
    {0},
};
