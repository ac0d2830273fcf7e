/* The grammar of a whole answer: its thinking, and then calls, JSON or free text. */
#include <string.h>

#include "engine/grammar/schema.h"
#include "engine/text/answer/harmony.h"
#include "engine/text/chat/continuation.h"
#include "kernels/numbers.h"
#include "master/server/request/parts.h"

enum { MAX_GAP = 4, TAIL_TOKENS = 16 };

static uint32_t gap(struct grammar *g) {
    return grammar_repeat(g, CHOICE(g, grammar_text(g, " "), grammar_text(g, "\n")), 0, MAX_GAP);
}

struct content_format {
    json_t *schema; /* NULL for free text */
    struct schema_options options;
};

/* llama-server also takes a schema in two places of its own. */
static bool find_format(const json_t *body, struct content_format *found, struct error *err) {
    const json_t *format = field(body, "response_format"), *inner = field(format, "json_schema");
    *found = (struct content_format){.schema = field(body, "json_schema")};
    if (!format || field_is(format, "type", "text"))
        return true;
    if (!field_flag(format, "strict", &found->options.is_strict, err) ||
        !field_flag(inner, "strict", &found->options.is_strict, err))
        return fail_within(err, "\"response_format\"");
    if (field(format, "schema"))
        found->schema = field(format, "schema");
    if (field(inner, "schema"))
        found->schema = field(inner, "schema");
    if (field_is(format, "type", "json_schema"))
        return found->schema ||
               fail(err, "\"response_format\" lacks \"json_schema\": {\"schema\": ...}");
    found->options.only_objects = !found->schema;
    found->schema = found->schema ? found->schema : json_true();
    return field_is(format, "type", "json_object") ||
           fail(err, "\"response_format\" must have the type text, json_object or json_schema");
}

static bool content_rule(const struct json_rules *json, const struct content_format *format,
                         uint32_t *rule, struct error *err) {
    schema_drop_nulls(format->schema);
    if (!schema_rule(json, format->schema, format->options, rule, err))
        return fail_within(err, "the response's schema");
    *rule = SEQUENCE(json->grammar, gap(json->grammar), *rule);
    return true;
}

static bool finish(struct api_request *request, uint32_t root, struct error *err) {
    return grammar_finish(&request->grammar, root, err) || fail_within(err, "the schema");
}

bool form_read_text(struct api_request *request, const json_t *body, struct error *err) {
    struct content_format format;
    uint32_t content;
    if (!find_format(body, &format, err))
        return false;
    if (!format.schema)
        return true;
    grammar_init(&request->grammar);
    const struct json_rules json = json_rules_add(&request->grammar);
    return content_rule(&json, &format, &content, err) && finish(request, content, err);
}

static bool arguments_rule(const struct json_rules *json, const json_t *function, bool is_required,
                           uint32_t *rule, struct error *err) {
    json_t *parameters = field(function, "parameters");
    const struct schema_options options = {.only_objects = true,
                                           .is_strict = json_is_true(field(function, "strict"))};
    const bool is_enforced = is_required || options.is_strict;
    *rule = is_enforced ? grammar_text(json->grammar, "{}") : json->object;
    return !is_enforced || json_object_size(parameters) == 0 ||
           schema_rule(json, parameters, options, rule, err);
}

/* The part of a call that depends on the tool. */
static uint32_t named_call(const struct json_rules *json, enum tool_format format,
                           const json_t *name, uint32_t arguments) {
    if (format == TOOLS_HARMONY)
        return harmony_call_rule(json->grammar, json_string_value(name), arguments);
    const uint32_t key = json_rules_key(json, format == TOOLS_LLAMA ? "parameters" : "arguments");
    return SEQUENCE(json->grammar, json_rules_literal(json, name), json->comma, key, arguments);
}

/* A choice of those. The form gets the tools' names. */
static bool named_calls(const struct json_rules *json, const struct tools *tools,
                        struct answer_form *form, uint32_t *rule, struct error *err) {
    uint32_t arguments;
    form->tool_names = json_object();
    for (size_t i = 0; i < json_array_size(tools->all); i++) {
        const json_t *tool = json_array_get(tools->all, i), *function = field(tool, "function");
        if (tools->chosen && strcmp(tools->chosen, tool_name(tool)) != 0)
            continue;
        if (!arguments_rule(json, function, tools->is_required, &arguments, err))
            return fail_within(err, "the parameters of %s", tool_name(tool));
        if (json_object_set_new(form->tool_names, tool_name(tool), json_true()) != 0)
            return fail_no_memory(err);
        *rule = CHOICE(json->grammar, *rule,
                       named_call(json, form->tool_format, field(function, "name"), arguments));
    }
    return true;
}

static uint32_t call_object(const struct json_rules *json, enum tool_format format,
                            uint32_t named) {
    struct grammar *g = json->grammar;
    const uint32_t type =
        SEQUENCE(g, json_rules_key(json, "type"), grammar_text(g, "\"function\""), json->comma);
    const uint32_t start = format == TOOLS_LLAMA ? grammar_optional(g, type) : RULE_EMPTY;
    return json_rules_enclose(json, "{}", SEQUENCE(g, start, json_rules_key(json, "name"), named),
                              false);
}

/* Skips white space, and then branches. The second branch is optional. */
static uint32_t after_space(struct grammar *g, struct branch first, struct branch second,
                            uint32_t otherwise) {
    const uint32_t self = grammar_declare(g);
    const struct branch branches[] = {{"\t", self}, {"\n", self}, {"\r", self},
                                      {" ", self},  first,        second};
    grammar_define(g, self,
                   grammar_branch(g, branches, COUNT_OF(branches) - !second.text, otherwise));
    return self;
}

static uint32_t any_text(struct grammar *g) {
    return grammar_repeat(g, grammar_byte(g, 0, UINT8_MAX), 0, UNBOUNDED);
}

/* Thinking has its own rule, which sees to it that a call comes only after its end. Its marker
 * is NULL if the model has none. */
static uint32_t hermes_calls(struct grammar *g, uint32_t call, bool may_repeat, bool allows_text,
                             const char *thinking_open) {
    const uint32_t open = SEQUENCE(g, gap(g), grammar_text(g, CALL_OPEN));
    const uint32_t rest = SEQUENCE(g, gap(g), call, gap(g), grammar_text(g, CALL_CLOSE));
    const uint32_t more = grammar_repeat(g, SEQUENCE(g, open, rest), 0, may_repeat ? UNBOUNDED : 0);
    const uint32_t opened = SEQUENCE(g, rest, more, gap(g));
    if (!allows_text)
        return SEQUENCE(g, open, opened);
    const uint32_t text = grammar_until(g, CALL_OPEN, opened, true);
    return thinking_open ? after_space(g, (struct branch){thinking_open, RULE_NOTHING},
                                       (struct branch){CALL_OPEN, opened}, text)
                         : text;
}

/* Anything that does not start as a call does. */
static uint32_t llama_text(struct grammar *g) {
    const struct branch none = {0};
    const uint32_t rest = any_text(g);
    const uint32_t type = after_space(g, (struct branch){"\"function\"", RULE_NOTHING}, none, rest);
    const uint32_t colon = after_space(g, (struct branch){":", type}, none, rest);
    const uint32_t key = after_space(g, (struct branch){"\"name\"", RULE_NOTHING},
                                     (struct branch){"\"type\"", colon}, rest);
    return after_space(g, (struct branch){LLAMA_CALL_TAG, RULE_NOTHING}, (struct branch){"{", key},
                       rest);
}

static uint32_t llama_calls(struct grammar *g, uint32_t call, bool allows_text) {
    return CHOICE(g,
                  SEQUENCE(g, grammar_optional(g, grammar_text(g, LLAMA_CALL_TAG)), gap(g), call),
                  allows_text ? llama_text(g) : RULE_NOTHING);
}

static bool prompt_ends_with(const struct api_request *request, const struct served *served,
                             const char *marker) {
    const struct prompt prompt = api_request_prompt(request, 0);
    struct buffer tail = {0};
    for (size_t i = prompt.count - min_size(prompt.count, TAIL_TOKENS); i < prompt.count; i++)
        tokenizer_decode(served->tokenizer, prompt.tokens[i], true, &tail);
    size_t end = tail.size;
    while (end > 0 && (tail.data[end - 1] == '\n' || tail.data[end - 1] == ' '))
        end--;
    const size_t size = strlen(marker);
    const bool does = end >= size && memcmp(buffer_text(&tail) + end - size, marker, size) == 0;
    buffer_free(&tail);
    return does;
}

static uint32_t after_thinking(struct api_request *request, const struct served *served,
                               uint32_t answer) {
    struct grammar *g = &request->grammar;
    const uint32_t thinking = grammar_until(g, served->markers->close, answer, false);
    if (request->form.starts_in_thinking)
        return thinking;
    if (request->skips_thinking ||
        !chat_template_mentions(served->template, served->markers->close) ||
        prompt_ends_with(request, served, served->markers->close))
        return answer;
    return CHOICE(g, answer, SEQUENCE(g, gap(g), grammar_text(g, served->markers->open), thinking));
}

static bool build_grammar(struct api_request *request, const struct served *served,
                          const struct tools *tools, const struct content_format *format,
                          struct error *err) {
    struct grammar *g = &request->grammar;
    grammar_init(g);
    const struct json_rules json = json_rules_add(g);
    uint32_t content = RULE_NOTHING, calls = RULE_NOTHING;
    if (format->schema && !tools->is_required && !content_rule(&json, format, &content, err))
        return false;
    const bool allows_text = !format->schema && !tools->is_required;
    const bool allows_calls = tools->all && !tools->are_barred;
    if (allows_calls && !named_calls(&json, tools, &request->form, &calls, err))
        return false;
    if (served->tool_format == TOOLS_HARMONY)
        return finish(request,
                      harmony_answer_rule(g, &request->form, content, calls, allows_text,
                                          !request->skips_thinking),
                      err);
    if (allows_calls) {
        const bool knows_thinking =
            request->skips_thinking ||
            chat_template_mentions(served->template, served->markers->close);
        calls = call_object(&json, served->tool_format, calls);
        calls = served->tool_format == TOOLS_LLAMA
                    ? llama_calls(g, calls, allows_text)
                    : hermes_calls(g, calls, tools->may_repeat, allows_text,
                                   knows_thinking ? served->markers->open : NULL);
    } else if (allows_text) { /* only thinking is to be kept out */
        content =
            after_space(g, (struct branch){.text = served->markers->open, .then = RULE_NOTHING},
                        (struct branch){0}, any_text(g));
    }
    return finish(request, after_thinking(request, served, CHOICE(g, content, calls)), err);
}

static struct answer_form find_form(const struct api_request *request, const struct served *served,
                                    const json_t *body, bool is_json) {
    const bool has_own_format = field(body, "reasoning_format") != NULL;
    struct answer_form form = {.splits_thinking = has_own_format
                                                      ? !field_is(body, "reasoning_format", "none")
                                                      : served->splits_thinking,
                               .markers = served->markers,
                               .tool_format = served->tool_format,
                               .has_json_content = is_json,
                               .thinking_open = HARMONY_THINKING,
                               .thinking_close = HARMONY_END};
    const struct prompt prompt = api_request_prompt(request, 0);
    if (served->tool_format == TOOLS_HARMONY)
        harmony_find_start(&form, served->tokenizer, prompt.tokens, prompt.count);
    else
        form.starts_in_thinking = prompt_ends_with(request, served, served->markers->open);
    return form;
}

bool form_read_chat(struct api_request *request, const struct served *served, const json_t *body,
                    const struct tools *tools, struct error *err) {
    struct content_format format;
    if (!find_format(body, &format, err) ||
        !field_check(body, "reasoning_format", JSON_STRING, err))
        return false;
    const json_t *schema = format.schema;
    request->form = find_form(request, served, body, schema && !tools->is_required);
    const json_t *messages = field(body, "messages");
    if ((schema || tools->is_required) && chat_can_continue(messages) &&
        !json_is_false(field(body, "add_generation_prompt")))
        return fail(err, "the last message is the assistant's, and a format cannot be enforced on "
                         "an answer that continues it");
    /* Elsewhere a call that is barred is only text, but in a channel it would lose its name. */
    const bool ignores_tools = tools->are_barred && served->tool_format != TOOLS_HARMONY;
    const bool bars_thinking = request->skips_thinking && !request->form.starts_in_thinking;
    return (!schema && (!tools->all || ignores_tools) && !bars_thinking) ||
           build_grammar(request, served, tools, &format, err);
}
