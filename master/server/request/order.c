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

/* What the prompt's making has learnt that the answer's form depends on. */
struct chat {
    struct tools tools;
    bool skips_thinking;
};

/* `out` gets ids, or with `as_text` the text. */
static bool apply_template(const struct served *served, json_t *body, struct chat *chat,
                           bool as_text, struct buffer *out, struct error *err) {
    struct chat_request request = {.add_generation_prompt = true,
                                   .tool_format = served->tool_format};
    if (!tools_read(&chat->tools, body, err) ||
        !messages_prepare(body, served, &chat->tools, err) ||
        !field_flag(body, "add_generation_prompt", &request.add_generation_prompt, err))
        return false;
    json_t *variables = variables_read(served, body, &chat->skips_thinking, err);
    if (!variables)
        return false;
    request.messages = field(body, "messages");
    request.tools = chat->tools.all;
    request.variables = variables;
    request.skips_thinking = chat->skips_thinking;
    const bool ok = (as_text ? chat_template_render : chat_template_encode)(served->template,
                                                                            &request, out, err);
    json_decref(variables);
    return ok;
}

bool order_render_chat(const struct served *served, json_t *body, struct buffer *text,
                       struct error *err) {
    struct chat chat;
    return apply_template(served, body, &chat, true, text, err);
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
    struct chat chat;
    if (!apply_template(served, body, &chat, false, &order->tokens, err))
        return false;
    order->skips_thinking = chat.skips_thinking;
    return prompts_end_one(order, err) && sampling_read(order, served, body, err) &&
           field_flag(body, "logprobs", &order->wants_odds, err) &&
           read_likeliest(order, served, body, "top_logprobs", MAX_OPENAI_LIKELIEST, err) &&
           form_read_chat(order, served, body, &chat.tools, err);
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
