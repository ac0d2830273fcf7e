#include "engine/sampling/odds.h"
#include "kernels/numbers.h"
#include "master/server/request/parts.h"

enum { MAX_OPENAI_LIKELIEST = 20 };

void api_request_clear(struct api_request *request) {
    buffer_free(&request->tokens);
    buffer_free(&request->prompt_ends);
    buffer_free(&request->biases);
    grammar_clear(&request->grammar);
    thinking_budget_clear(&request->budget);
    json_decref(request->stops);
    json_decref(request->form.tool_names);
    *request = (struct api_request){0};
}

/* What the prompt's making has learnt that the answer's form depends on. */
struct chat {
    struct tools tools;
    struct reasoning_settings reasoning;
};

/* `out` gets ids, or with `as_text` the text. */
static bool apply_template(const struct served *served, json_t *body, struct chat *chat,
                           bool as_text, struct buffer *out, struct error *err) {
    struct chat_request request = {.add_generation_prompt = true};
    if (!tools_read(&chat->tools, body, err) ||
        !messages_prepare(body, served, &chat->tools, err) ||
        !field_flag(body, "add_generation_prompt", &request.add_generation_prompt, err))
        return false;
    json_t *variables = variables_read(served, body, &chat->reasoning, err);
    if (!variables)
        return false;
    request.messages = field(body, "messages");
    request.tools = chat->tools.all;
    request.variables = variables;
    request.skips_thinking = reasoning_is_off(&chat->reasoning);
    const bool ok = (as_text ? chat_template_render : chat_template_encode)(served->template,
                                                                            &request, out, err);
    json_decref(variables);
    return ok;
}

bool api_request_render_chat(const struct served *served, json_t *body, struct buffer *text,
                             struct error *err) {
    struct chat chat;
    return apply_template(served, body, &chat, true, text, err);
}

static bool read_likeliest(struct api_request *request, const struct served *served,
                           const json_t *body, const char *name, int64_t most, struct error *err) {
    int64_t count = 0;
    if (!field_whole(body, name, 0, most, &count, err))
        return false;
    request->n_likeliest =
        max_size(request->n_likeliest, min_size((size_t)count, served->lexicon.count));
    request->wants_odds |= count > 0;
    return true;
}

bool api_request_read_chat(struct api_request *request, const struct served *served, json_t *body,
                           struct error *err) {
    const json_t *messages = field(body, "messages"); /* before a fit may change their roles */
    request->continues_turn =
        field_is(json_array_get(messages, json_array_size(messages) - 1), "role", "tool");
    struct chat chat;
    if (!apply_template(served, body, &chat, false, &request->tokens, err))
        return false;
    return prompts_end_one(request, err) && sampling_read(request, served, body, err) &&
           field_flag(body, "logprobs", &request->wants_odds, err) &&
           read_likeliest(request, served, body, "top_logprobs", MAX_OPENAI_LIKELIEST, err) &&
           form_read_chat(request, served, body, &chat.tools, &chat.reasoning, err);
}

bool api_request_read_native(struct api_request *request, const struct served *served, json_t *body,
                             struct error *err) {
    return prompts_read(request, served, body, "prompt", err) &&
           sampling_read(request, served, body, err) &&
           field_flag(body, "return_tokens", &request->wants_tokens, err) &&
           read_likeliest(request, served, body, "n_probs", MAX_LIKELIEST, err) &&
           form_read_text(request, served, body, err);
}

bool api_request_read_text(struct api_request *request, const struct served *served, json_t *body,
                           struct error *err) {
    const json_t *logprobs = field(body, "logprobs");
    request->wants_odds = logprobs && !json_is_false(logprobs);
    return api_request_read_native(request, served, body, err) &&
           (json_is_boolean(logprobs) ||
            read_likeliest(request, served, body, "logprobs", MAX_LIKELIEST, err));
}

bool api_request_read_embedding(struct api_request *request, const struct served *served,
                                json_t *body, struct error *err) {
    request->n_choices = 1;
    request->pooling = served->pooling;
    const bool is_native = !field(body, "input") && field(body, "content");
    return prompts_read(request, served, body, is_native ? "content" : "input", err);
}

bool api_request_read_ranking(struct api_request *request, const struct served *served,
                              json_t *body, struct error *err) {
    request->n_choices = 1;
    request->pooling = POOLING_RANK;
    return prompts_read_pairs(request, served, body, err);
}
