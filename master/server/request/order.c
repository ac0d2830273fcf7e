#include "engine/sampling/odds.h"
#include "kernels/numbers.h"
#include "master/server/request/parts.h"

enum { MAX_OPENAI_LIKELIEST = 20 };

void order_clear(struct order *order) {
    buffer_free(&order->tokens);
    buffer_free(&order->prompt_ends);
    buffer_free(&order->biases);
    grammar_clear(&order->grammar);
    json_decref(order->stops);
    json_decref(order->form.tool_names);
    *order = (struct order){0};
}

/* The server's, then `reasoning_effort`, then the request's own. NULL if memory runs out. */
static json_t *template_variables(const struct served *served, const json_t *body) {
    json_t *variables =
        served->template_variables ? json_deep_copy(served->template_variables) : json_object();
    json_t *effort = field(body, "reasoning_effort"), *own = field(body, "chat_template_kwargs");
    if ((!effort || json_object_set(variables, "reasoning_effort", effort) == 0) &&
        (!own || json_object_update(variables, own) == 0))
        return variables;
    json_decref(variables);
    return NULL;
}

/* `out` gets ids, or with `as_text` the text. */
static bool apply_template(const struct served *served, json_t *body, struct tools *tools,
                           bool as_text, struct buffer *out, struct error *err) {
    struct chat_request request = {.add_generation_prompt = true};
    if (!tools_read(tools, body, err) || !messages_prepare(body, served, tools, err) ||
        !field_check(body, "chat_template_kwargs", JSON_OBJECT, err) ||
        !field_check(body, "reasoning_effort", JSON_STRING, err) ||
        !field_flag(body, "add_generation_prompt", &request.add_generation_prompt, err))
        return false;
    json_t *variables = template_variables(served, body);
    request.messages = field(body, "messages");
    request.tools = served->tool_format == TOOLS_EXPLAINED ? NULL : tools->all;
    request.variables = variables;
    const bool ok = variables ? (as_text ? chat_template_render : chat_template_encode)(
                                    served->template, &request, out, err)
                              : fail_no_memory(err);
    json_decref(variables);
    return ok;
}

bool order_render_chat(const struct served *served, json_t *body, struct buffer *text,
                       struct error *err) {
    struct tools tools;
    return apply_template(served, body, &tools, true, text, err);
}

static bool read_likeliest(struct order *order, const struct served *served, const json_t *body,
                           const char *name, int64_t most, struct error *err) {
    int64_t count = 0;
    if (!field_whole(body, name, 0, most, &count, err))
        return false;
    order->n_likeliest =
        max_size(order->n_likeliest, min_size((size_t)count, served->lexicon.count));
    order->wants_odds |= count > 0;
    return true;
}

bool order_read_chat(struct order *order, const struct served *served, json_t *body,
                     struct error *err) {
    struct tools tools;
    return apply_template(served, body, &tools, false, &order->tokens, err) &&
           prompts_end_one(order, err) && sampling_read(order, served, body, err) &&
           field_flag(body, "logprobs", &order->wants_odds, err) &&
           read_likeliest(order, served, body, "top_logprobs", MAX_OPENAI_LIKELIEST, err) &&
           form_read_chat(order, served, body, &tools, err);
}

bool order_read_native(struct order *order, const struct served *served, json_t *body,
                       struct error *err) {
    return prompts_read(order, served, body, "prompt", err) &&
           sampling_read(order, served, body, err) &&
           field_flag(body, "return_tokens", &order->wants_tokens, err) &&
           read_likeliest(order, served, body, "n_probs", MAX_LIKELIEST, err) &&
           form_read_text(order, body, err);
}

bool order_read_text(struct order *order, const struct served *served, json_t *body,
                     struct error *err) {
    const json_t *logprobs = field(body, "logprobs");
    order->wants_odds = logprobs && !json_is_false(logprobs);
    return order_read_native(order, served, body, err) &&
           (json_is_boolean(logprobs) ||
            read_likeliest(order, served, body, "logprobs", MAX_LIKELIEST, err));
}

bool order_read_embedding(struct order *order, const struct served *served, json_t *body,
                          struct error *err) {
    order->n_choices = 1;
    order->pooling = served->pooling;
    const bool is_native = !field(body, "input") && field(body, "content");
    return prompts_read(order, served, body, is_native ? "content" : "input", err);
}
