/* The replies of /v1/completions. */
#include "engine/text/utf8.h"
#include "master/server/answer/shapes.h"

static size_t count_characters(const struct piece *piece) {
    return utf8_count(piece->text, piece->size);
}

static json_t *shape_likeliest(const struct completion *c, const struct token_odds *odds) {
    json_t *likeliest = json_object();
    for (size_t i = c->request.n_likeliest; i > 0; i--) { /* two tokens may have one text */
        json_t *text = shape_token_text(c->served, odds[i].id);
        likeliest = json_build_set(likeliest, json_string_value(text), json_real(odds[i].logprob));
        json_decref(text);
    }
    return likeliest;
}

/* OpenAI's four lists, and llama-server's one. */
static json_t *shape_logprobs(const struct completion *c, struct choice *choice) {
    json_t *tokens = json_array(), *own = json_array(), *likeliest = json_array();
    json_t *offsets = json_array();
    for (size_t i = choice->sent.n_tokens; i < BUFFER_COUNT(&choice->tokens, int32_t); i++) {
        const struct token_odds *odds = choice_odds(c, choice, i);
        tokens = json_build_append(tokens, shape_token_text(c->served, odds->id));
        own = json_build_append(own, json_real(odds->logprob));
        likeliest = json_build_append(likeliest, shape_likeliest(c, odds));
        offsets = json_build_append(offsets, json_integer((json_int_t)choice->sent.n_characters));
        choice->sent.n_characters += count_characters(lexicon_piece(&c->served->lexicon, odds->id));
    }
    return json_pack("{so so so so so}", "tokens", tokens, "token_logprobs", own, "top_logprobs",
                     likeliest, "text_offset", offsets, "content", shape_odds(c, choice));
}

static json_t *shape_choices(struct completion *c, size_t first, size_t count) {
    json_t *choices = json_array();
    for (size_t i = first; i < first + count; i++) {
        struct choice *choice = &c->choices[i];
        choices = json_build_append(
            choices,
            json_pack("{sI so so ss?}", "index", (json_int_t)i, "text",
                      shape_text_from(&choice->message.content, choice->sent.content_size),
                      "logprobs", c->request.wants_odds ? shape_logprobs(c, choice) : json_null(),
                      "finish_reason", shape_finish_reason(choice)));
    }
    json_t *reply = shape_envelope(c, "cmpl-", "text_completion", choices);
    return c->n_ended == c->job->n_tasks ? shape_with_totals(reply, c, true) : reply;
}

static json_t *whole(struct completion *c) {
    return shape_choices(c, 0, c->job->n_tasks);
}

static void update(struct completion *c, size_t index, struct buffer *out) {
    const struct choice *choice = &c->choices[index];
    if (choice->ending || c->request.wants_odds ||
        choice->message.content.size > choice->sent.content_size)
        append_event(out, shape_choices(c, index, 1));
}

static json_t *empty_event(const struct completion *c, size_t index) {
    return shape_envelope(c, "cmpl-", "text_completion",
                          json_pack("[{sI ss sn sn}]", "index", (json_int_t)index, "text", "",
                                    "logprobs", "finish_reason"));
}

const struct shapes text_shapes = {.read = api_request_read_text,
                                   .whole = whole,
                                   .open = NULL,
                                   .update = update,
                                   .empty_event = empty_event,
                                   .ends_with_done = true};
