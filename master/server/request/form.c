/* What a request demands of its answer's form. engine/text/answer makes a grammar of that. */
#include <string.h>

#include "engine/grammar/gbnf.h"
#include "engine/grammar/schema.h"
#include "engine/text/answer/harmony.h"
#include "engine/text/chat/continuation.h"
#include "master/server/json_build.h"
#include "master/server/request/parts.h"

enum { MAX_GAP = 4 };

static uint32_t gap(struct grammar *g) {
    return grammar_repeat(g, CHOICE(g, grammar_text(g, " "), grammar_text(g, "\n")), 0, MAX_GAP);
}

struct content_format {
    json_t *schema; /* both are NULL for free text */
    const char *gbnf;
    size_t gbnf_size;
    struct schema_options options;
};

/* llama-server also takes a schema in two places of its own. */
static bool find_schema(const json_t *body, struct content_format *found, struct error *err) {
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

/* The server's own goes for a request that has no form and may call no tool. */
static bool find_format(const struct served *served, json_t *body, bool may_call,
                        struct content_format *found, struct error *err) {
    if (!field_check(body, "grammar", JSON_STRING, err) || !find_schema(body, found, err))
        return false;
    const json_t *gbnf = field(body, "grammar");
    if (json_string_length(gbnf)) {
        found->gbnf = json_string_value(gbnf);
        found->gbnf_size = json_string_length(gbnf);
        return !(found->schema || may_call) ||
               fail(err, "\"grammar\" cannot be enforced beside %s; give one of them",
                    found->schema ? "a schema" : "\"tools\"");
    }
    if (found->schema || may_call || field(body, "response_format"))
        return true;
    found->gbnf = served->gbnf ? buffer_text(served->gbnf) : NULL;
    found->gbnf_size = served->gbnf ? served->gbnf->size : 0;
    if (!served->schema)
        return true;
    found->options.only_objects =
        json_is_object(served->schema) && json_object_size(served->schema) == 0;
    found->schema = json_deep_copy(served->schema); /* compiling changes it */
    return json_object_set_new(body, "json_schema", found->schema) == 0 || fail_no_memory(err);
}

/* It describes the whole answer, with any thinking. Only channels stand around it. */
static bool build_gbnf(struct api_request *request, const struct served *served,
                       const struct content_format *format, struct answer_demands demands,
                       struct error *err) {
    struct grammar *g = &request->grammar;
    grammar_init(g);
    bool ok =
        gbnf_rule(g, format->gbnf, format->gbnf_size, &served->lexicon, &demands.content, err);
    uint32_t root = demands.content;
    if (ok && request->form.has_channels) {
        const struct json_rules json = json_rules_add(g);
        ok = answer_rule(&json, &request->form, &demands, &root, err);
    }
    return (ok && grammar_finish(g, root, err)) || fail_within(err, "\"grammar\"");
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

bool form_read_text(struct api_request *request, const struct served *served, json_t *body,
                    struct error *err) {
    struct content_format format;
    uint32_t content;
    if (!find_format(served, body, false, &format, err))
        return false;
    if (format.gbnf)
        return build_gbnf(request, served, &format, (struct answer_demands){0}, err);
    if (!format.schema)
        return true;
    grammar_init(&request->grammar);
    const struct json_rules json = json_rules_add(&request->grammar);
    return content_rule(&json, &format, &content, err) && finish(request, content, err);
}

/* Those that may be called. NULL if there are none, or memory runs out. */
static json_t *list_functions(const struct tools *tools) {
    json_t *functions = tools->all && !tools->are_barred ? json_array() : NULL;
    for (size_t i = 0; functions && i < json_array_size(tools->all); i++) {
        const json_t *tool = json_array_get(tools->all, i);
        if (!tools->chosen || strcmp(tools->chosen, tool_name(tool)) == 0)
            functions = json_build_append(functions, json_incref(field(tool, "function")));
    }
    return functions;
}

static bool build_grammar(struct api_request *request, const struct tools *tools,
                          const struct content_format *format, struct answer_demands demands,
                          struct error *err) {
    grammar_init(&request->grammar);
    const struct json_rules json = json_rules_add(&request->grammar);
    if (format->schema && !tools->is_required &&
        !content_rule(&json, format, &demands.content, err))
        return false;
    demands.functions = list_functions(tools);
    uint32_t root;
    const bool ok =
        (demands.functions || !tools->all || tools->are_barred || fail_no_memory(err)) &&
        answer_rule(&json, &request->form, &demands, &root, err) && finish(request, root, err);
    json_decref(demands.functions);
    return ok;
}

static struct answer_form find_form(const struct api_request *request, const struct served *served,
                                    const json_t *body, bool is_json) {
    struct answer_form form = served->form;
    form.splits_thinking = field(body, "reasoning_format")
                               ? !field_is(body, "reasoning_format", "none")
                               : served->splits_thinking;
    form.has_json_content = is_json;
    form.thinking_open = HARMONY_THINKING;
    form.thinking_close = HARMONY_END;
    const struct prompt prompt = api_request_prompt(request, 0);
    answer_form_find_start(&form, served->tokenizer, prompt.tokens, prompt.count);
    return form;
}

/* A model that is kept from a token of its own takes its next best. One that is stopped in the
 * middle of a marker would leave half of it behind. */
static bool has_trigger_token(const struct served *served) {
    const char *trigger = served->form.format->styles->trigger;
    struct buffer ids = {0};
    const struct tokenizer_input input = {
        .text = trigger, .size = trigger ? strlen(trigger) : 0, .parse_special = true};
    const bool has = trigger &&
                     tokenizer_encode(served->tokenizer, &input, &ids, &(struct error){""}) &&
                     BUFFER_COUNT(&ids, int32_t) == 1;
    buffer_free(&ids);
    return has;
}

static struct answer_demands find_demands(const struct api_request *request,
                                          const struct served *served, const struct tools *tools,
                                          const struct reasoning_settings *reasoning,
                                          bool has_format) {
    const struct prompt prompt = api_request_prompt(request, 0);
    const char *close = served->form.markers->close;
    const bool is_off = reasoning_is_off(reasoning);
    return (struct answer_demands){
        .needs_call = tools->is_required,
        .may_repeat = tools->may_repeat,
        .bars_trigger = tools->all && tools->are_barred &&
                        (served->form.has_channels || has_trigger_token(served)),
        .allows_text = !has_format && !tools->is_required,
        .may_think = !is_off && chat_template_mentions(served->template, close) &&
                     !prompt_ends_with(served->tokenizer, prompt.tokens, prompt.count, close),
        .bars_thinking = is_off,
        .thinks_once = reasoning->has_budget};
}

bool form_read_chat(struct api_request *request, const struct served *served, json_t *body,
                    const struct tools *tools, const struct reasoning_settings *reasoning,
                    struct error *err) {
    const bool may_call = tools->all && !tools->are_barred;
    struct content_format format;
    if (!find_format(served, body, may_call, &format, err) ||
        !field_check(body, "reasoning_format", JSON_STRING, err))
        return false;
    const bool has_format = format.schema || format.gbnf;
    request->form = find_form(request, served, body, has_format && !tools->is_required);
    /* A grammar that has no end for thinking which the prompt opened describes the content. */
    if (format.gbnf && !served->form.has_channels &&
        !strstr(format.gbnf, served->form.markers->close))
        request->form.starts_in_thinking = false;
    if ((has_format || tools->is_required) && chat_can_continue(field(body, "messages")) &&
        !json_is_false(field(body, "add_generation_prompt")))
        return fail(err, "the last message is the assistant's, and a format cannot be enforced on "
                         "an answer that continues it");
    const struct answer_demands demands =
        find_demands(request, served, tools, reasoning, has_format);
    const bool needs_grammar = has_format || may_call || demands.bars_trigger ||
                               (demands.bars_thinking && !request->form.starts_in_thinking);
    if (format.gbnf ? !build_gbnf(request, served, &format, demands, err)
                    : needs_grammar && !build_grammar(request, tools, &format, demands, err))
        return false;
    return !reasoning->has_budget ||
           thinking_budget_init(&request->budget, &request->form, served->tokenizer,
                                reasoning->budget, reasoning->budget_message, err);
}
