#include <string.h>

#include "engine/grammar/schema.h"
#include "master/server/request/parts.h"

enum { MAX_TOOLS = 512, MAX_NAME_BYTES = 128 };

const char *tool_name(const json_t *tool) {
    return json_string_value(field(field(tool, "function"), "name"));
}

/* Such a name stands in JSON as it is. */
static bool is_plain(const json_t *name) {
    const char *text = json_string_value(name);
    for (size_t i = 0; i < json_string_length(name); i++)
        if ((unsigned char)text[i] <= ' ' || text[i] == '"' || text[i] == '\\')
            return false;
    return *text && json_string_length(name) <= MAX_NAME_BYTES;
}

static bool prepare_tool(json_t *tool, struct error *err) {
    json_t *function = field(tool, "function");
    field_drop_nulls(tool);
    field_drop_nulls(function);
    schema_drop_nulls(field(function, "parameters"));
    bool is_strict = false;
    if (field(tool, "type") && !field_is(tool, "type", "function"))
        return fail(err, "only tools of the type \"function\" are supported");
    return field_require(tool, "function", JSON_OBJECT, err) &&
           field_require(function, "name", JSON_STRING, err) &&
           field_check(function, "parameters", JSON_OBJECT, err) &&
           field_flag(function, "strict", &is_strict, err) &&
           (is_plain(field(function, "name")) ||
            fail(err, "a name has 1 to %d bytes, without spaces, quotes or backslashes",
                 MAX_NAME_BYTES));
}

static bool read_choice(struct tools *tools, const json_t *body, struct error *err) {
    const json_t *choice = field(body, "tool_choice");
    tools->chosen = tool_name(choice);
    tools->are_barred = field_is(body, "tool_choice", "none");
    tools->is_required = tools->chosen || field_is(body, "tool_choice", "required");
    if (choice && !tools->are_barred && !tools->is_required &&
        !field_is(body, "tool_choice", "auto"))
        return fail(err, "\"tool_choice\" must be \"auto\", \"none\", \"required\", or a function");
    if (!tools->chosen)
        return tools->all || !tools->is_required ||
               fail(err, "\"tool_choice\" is \"required\", but there are no \"tools\"");
    tools->may_repeat = false;
    for (size_t i = 0; i < json_array_size(tools->all); i++)
        if (strcmp(tool_name(json_array_get(tools->all, i)), tools->chosen) == 0)
            return true;
    return fail(err, "\"tool_choice\" names \"%.128s\", which is not among the \"tools\"",
                tools->chosen);
}

bool tools_read(struct tools *tools, const json_t *body, struct error *err) {
    json_t *all = field(body, "tools");
    *tools = (struct tools){.all = json_array_size(all) ? all : NULL, .may_repeat = true};
    if (json_array_size(all) > MAX_TOOLS)
        return fail(err, "\"tools\" has %zu items, but may have %d", json_array_size(all),
                    MAX_TOOLS);
    for (size_t i = 0; i < json_array_size(all); i++)
        if (!prepare_tool(json_array_get(all, i), err))
            return fail_within(err, "tools[%zu]", i);
    return field_check(body, "tools", JSON_ARRAY, err) &&
           field_flag(body, "parallel_tool_calls", &tools->may_repeat, err) &&
           read_choice(tools, body, err);
}
