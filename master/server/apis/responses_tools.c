/* The tools of a request to /v1/responses, as functions. */
#include <stdio.h>
#include <string.h>

#include "kernels/numbers.h"
#include "master/server/apis/responses.h"
#include "master/server/json_build.h"
#include "master/server/request/fields.h"

enum { MAX_NAMESPACE_BYTES = 128 }; /* each of its tools repeats it */

#define STRING "{\"type\":\"string\"}"
#define STRINGS "{\"type\":\"array\",\"items\":" STRING "}"
#define TIMEOUT "\"timeout_ms\":{\"type\":\"integer\"}"
#define OBJECT(members, required)                                               \
    "{\"type\":\"object\",\"properties\":{" members "},\"required\":[" required \
    "],\"additionalProperties\":false}"

static const struct tool_kind kinds[] = {
    {"function", "function_call", "function_call_output", .member = "arguments"},
    {"custom", "custom_tool_call", "custom_tool_call_output", .member = "input",
     .parameters = OBJECT("\"input\":" STRING, "\"input\"")},
    {"tool_search", "tool_search_call", "tool_search_output", .member = "arguments"},
    {"local_shell", "local_shell_call", "local_shell_call_output", .member = "action",
     .description = "Runs a program, given as a list of its name and its arguments.",
     .parameters =
         OBJECT("\"command\":" STRINGS ",\"working_directory\":" STRING "," TIMEOUT, "\"command\""),
     .implied = "{\"type\":\"exec\",\"env\":{}}"},
    {"shell", "shell_call", "shell_call_output", .member = "action",
     .description = "Runs shell commands, one after another.",
     .parameters = OBJECT("\"commands\":" STRINGS "," TIMEOUT, "\"commands\"")},
    {"apply_patch", "apply_patch_call", "apply_patch_call_output", .member = "operation",
     .description = "Creates, updates or deletes a file. Each line of the diff starts with +, - "
                    "or a space, and a line of @@ starts each change. To delete, leave it empty.",
     .parameters = OBJECT("\"type\":{\"type\":\"string\",\"enum\":[\"create_file\","
                          "\"update_file\",\"delete_file\"]},\"path\":" STRING ",\"diff\":" STRING,
                          "\"type\",\"path\",\"diff\"")},
};
const struct tool_kind *const function_kind = &kinds[0], *const custom_kind = &kinds[1],
                              *const search_kind = &kinds[2];

/* NULL for a tool that OpenAI's servers would run. */
static const struct tool_kind *kind_of_tool(const json_t *tool) {
    for (const struct tool_kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++)
        if (field_is(tool, "type", kind->type))
            return kind != search_kind || field_is(tool, "execution", "client") ? kind : NULL;
    return NULL;
}

const struct tool_kind *tool_kind_of_call(const json_t *item) {
    for (const struct tool_kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++)
        if (field_is(item, "type", kind->call_type))
            return kind;
    return NULL;
}

const struct tool_kind *tool_kind_of_result(const json_t *item) {
    for (const struct tool_kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++)
        if (field_is(item, "type", kind->result_type))
            return kind;
    return NULL;
}

static bool has_own_name(const struct tool_kind *kind) {
    return kind == function_kind || kind == custom_kind;
}

/* "functions" is the namespace of those that have none. */
json_t *responses_function_name(const struct tool_kind *kind, const json_t *tool,
                                const json_t *namespace) {
    const char *name = has_own_name(kind) ? json_string_value(field(tool, "name")) : kind->type;
    const char *start = json_string_value(namespace);
    if (!name || !start || !*start || strcmp(start, "functions") == 0)
        return json_string(name ? name : "");
    return json_sprintf("%s%s%s", start, start[strlen(start) - 1] == '_' ? "" : "__", name);
}

static void append_paragraph(struct buffer *text, const char *start, const char *rest) {
    if (rest && *rest)
        buffer_printf(text, "%s%s%s", text->size ? "\n\n" : "", start, rest);
}

/* A custom tool's grammar is shown to the model, but not enforced. */
static json_t *describe(const struct tool_kind *kind, const json_t *tool, const json_t *preface) {
    struct buffer text = {0};
    append_paragraph(&text, "", json_string_value(preface));
    append_paragraph(&text, "", kind->description);
    append_paragraph(&text, "", json_string_value(field(tool, "description")));
    if (kind == custom_kind)
        append_paragraph(&text, "", "Here, give the tool's whole text as the argument \"input\".");
    append_paragraph(&text, "That text must follow this grammar:\n",
                     json_string_value(field(field(tool, "format"), "definition")));
    json_t *string = text.failed ? NULL : json_build_bytes(buffer_text(&text), text.size);
    buffer_free(&text);
    return string;
}

static json_t *make_function(const struct tool_kind *kind, const json_t *tool, json_t *name,
                             const json_t *preface) {
    json_t *function =
        json_pack("{sO so}", "name", name, "description", describe(kind, tool, preface));
    if (kind->parameters || field(tool, "parameters"))
        function = json_build_set(function, "parameters",
                                  kind->parameters ? json_loads(kind->parameters, 0, NULL)
                                                   : json_incref(field(tool, "parameters")));
    return kind->parameters || json_is_true(field(tool, "strict"))
               ? json_build_set(function, "strict", json_true())
               : function;
}

/* A search may find a tool that is there already. */
static bool add_tool(struct translation *t, const json_t *tool, json_t *namespace,
                     const json_t *preface, const char *origin, struct error *err) {
    const struct tool_kind *kind = kind_of_tool(tool);
    if (!kind)
        return field_require(tool, "type", JSON_STRING, err);
    bool is_strict = false;
    if ((has_own_name(kind) && !field_require(tool, "name", JSON_STRING, err)) ||
        !field_check(tool, "description", JSON_STRING, err) ||
        !field_check(tool, "parameters", JSON_OBJECT, err) ||
        !field_flag(tool, "strict", &is_strict, err))
        return false;
    json_t *name = responses_function_name(kind, tool, namespace);
    json_t *entry =
        json_pack("{ss sO* sO*}", "type", kind->call_type, "name",
                  has_own_name(kind) ? field(tool, "name") : NULL, "namespace", namespace);
    const json_t *known = json_object_get(field(t->kept, "tools"), json_string_value(name));
    const bool ok = !known || json_equal(known, entry) ||
                    fail(err, "another tool is known as \"%.128s\" too", json_string_value(name));
    if (!known) {
        translation_put(t, field(t->kept, "tools"), json_string_value(name), json_incref(entry));
        translation_add_tool(t, make_function(kind, tool, name, preface), origin, "parameters");
    }
    json_decref(entry);
    json_decref(name);
    return ok;
}

/* Its description goes before that of its first tool. */
static bool add_namespace(struct translation *t, const json_t *namespace, const char *origin,
                          struct error *err) {
    const json_t *tools = field(namespace, "tools");
    if (!field_require(namespace, "name", JSON_STRING, err) ||
        !field_require(namespace, "tools", JSON_ARRAY, err))
        return false;
    if (json_string_length(field(namespace, "name")) > MAX_NAMESPACE_BYTES)
        return fail(err, "\"name\" may have %d bytes", MAX_NAMESPACE_BYTES);
    for (size_t i = 0; i < json_array_size(tools); i++) {
        char place[160];
        snprintf(place, sizeof place, "%s: tools[%zu]", origin, i);
        if (!add_tool(t, json_array_get(tools, i), field(namespace, "name"),
                      i == 0 ? field(namespace, "description") : NULL, place, err))
            return fail_within(err, "tools[%zu]", i);
    }
    return true;
}

bool responses_add_tools(struct translation *t, const json_t *tools, const char *origin,
                         struct error *err) {
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        char place[96];
        snprintf(place, sizeof place, "%s[%zu]", origin, i);
        if (!(field_is(tool, "type", "namespace") ? add_namespace(t, tool, place, err)
                                                  : add_tool(t, tool, NULL, NULL, place, err)))
            return fail_within(err, "tools[%zu]", i);
    }
    return true;
}

static bool keep_allowed_tools(struct translation *t, const json_t *choice, struct error *err) {
    if (!field_require(choice, "tools", JSON_ARRAY, err))
        return false;
    if (!field_is(choice, "mode", "auto") && !field_is(choice, "mode", "required"))
        return fail(err, "\"mode\" must be \"auto\" or \"required\"");
    json_t *allowed = json_object(), *offered = field(t->body, "tools");
    for (size_t i = 0; i < json_array_size(field(choice, "tools")); i++) {
        const json_t *tool = json_array_get(field(choice, "tools"), i);
        if (!kind_of_tool(tool))
            continue;
        json_t *name = responses_function_name(kind_of_tool(tool), tool, field(tool, "namespace"));
        translation_put(t, allowed, json_string_value(name), json_true());
        json_decref(name);
    }
    for (size_t i = json_array_size(offered); i-- > 0;) {
        const json_t *name = field(field(json_array_get(offered, i), "function"), "name");
        if (!json_object_get(allowed, json_string_value(name)))
            json_array_remove(offered, i);
    }
    json_decref(allowed);
    translation_set(t, "tool_choice", json_incref(field(choice, "mode")));
    return true;
}

/* Agents offer a web search among their tools, and the model does without it. If there is nothing
 * else, the request depends on it. */
bool responses_read_tool_choice(struct translation *t, struct error *err) {
    const json_t *choice = field(t->from, "tool_choice");
    const json_t *first = json_array_get(field(t->from, "tools"), 0);
    if (first && json_array_size(field(t->body, "tools")) == 0 &&
        !field_is(first, "type", "namespace") && !field_is(t->from, "tool_choice", "none"))
        return fail(err, "tools[0]: this server cannot run a tool of the type \"%.40s\"",
                    json_string_value(field(first, "type")));
    if (!json_is_object(choice))
        return true;
    if (field_is(choice, "type", "allowed_tools"))
        return keep_allowed_tools(t, choice, err) || fail_within(err, "\"tool_choice\"");
    const struct tool_kind *kind = kind_of_tool(choice);
    if (!kind)
        return fail(err, "\"tool_choice\" must name a tool that the client runs");
    translation_choose_tool(t, responses_function_name(kind, choice, field(choice, "namespace")));
    return true;
}
