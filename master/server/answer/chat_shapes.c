/* The replies of /v1/chat/completions. */
#include "master/server/answer/shapes.h"

/* A stream names a call once, and then sends only more of its arguments. */
static json_t *shape_call(const struct completion *c, size_t choice_index, size_t index) {
    const struct choice *choice = &c->choices[choice_index];
    const struct tool_call *call = BUFFER_ITEMS(&choice->message.calls, struct tool_call) + index;
    json_t *object =
        index < choice->sent.n_calls
            ? json_pack("{s{so}}", "function", "arguments",
                        shape_text_from(&call->arguments, choice->sent.arguments_size))
            : json_pack("{so ss s{so so}}", "id", shape_call_id(c, choice_index, index), "type",
                        "function", "function", "name", shape_text_from(&call->name, 0),
                        "arguments", shape_text_from(&call->arguments, 0));
    return c->request.streams ? json_build_set(object, "index", json_integer((json_int_t)index))
                              : object;
}

/* Adds what is unsent of a choice to a message or a delta. */
static json_t *with_unsent(json_t *object, const struct completion *c, size_t index) {
    const struct chat_message *message = &c->choices[index].message;
    const struct sent *sent = &c->choices[index].sent;
    if (message->thinking.size > sent->thinking_size)
        object = json_build_set(object, "reasoning_content",
                                shape_text_from(&message->thinking, sent->thinking_size));
    if (message->content.size > sent->content_size)
        object = json_build_set(object, "content",
                                shape_text_from(&message->content, sent->content_size));
    const struct tool_call *calls = BUFFER_ITEMS(&message->calls, struct tool_call);
    const size_t first = sent->n_calls - (sent->n_calls && calls[sent->n_calls - 1].arguments.size >
                                                               sent->arguments_size);
    if (first == chat_message_n_calls(message))
        return object;
    json_t *list = json_array();
    for (size_t i = first; i < chat_message_n_calls(message); i++)
        list = json_build_append(list, shape_call(c, index, i));
    return json_build_set(object, "tool_calls", list);
}

static json_t *shape_logprobs(const struct completion *c, const struct choice *choice) {
    return c->request.wants_odds ? json_pack("{so}", "content", shape_odds(c, choice))
                                 : json_null();
}

static json_t *whole(struct completion *c) {
    json_t *choices = json_array();
    for (size_t i = 0; i < c->job->n_tasks; i++) {
        const struct choice *choice = &c->choices[i];
        json_t *message = json_pack("{ss ss?}", "role", "assistant", "content",
                                    chat_message_n_calls(&choice->message) ? NULL : "");
        choices = json_build_append(
            choices, json_pack("{sI so so ss}", "index", (json_int_t)i, "message",
                               with_unsent(message, c, i), "logprobs", shape_logprobs(c, choice),
                               "finish_reason", shape_finish_reason(choice)));
    }
    return shape_with_totals(shape_envelope(c, "chatcmpl-", "chat.completion", choices), c, true);
}

static json_t *chunk_of(const struct completion *c, json_t *choices) {
    return shape_envelope(c, "chatcmpl-", "chat.completion.chunk", choices);
}

static json_t *chunk(const struct completion *c, size_t index, json_t *delta, json_t *logprobs,
                     const char *finish_reason) {
    return chunk_of(c, json_pack("[{sI so so ss?}]", "index", (json_int_t)index, "delta", delta,
                                 "logprobs", logprobs, "finish_reason", finish_reason));
}

static void open_stream(struct completion *c, struct buffer *out) {
    for (size_t i = 0; i < c->job->n_tasks; i++)
        append_event(out, chunk(c, i, json_pack("{ss sn}", "role", "assistant", "content"),
                                json_null(), NULL));
}

static void update(struct completion *c, size_t index, struct buffer *out) {
    const struct choice *choice = &c->choices[index];
    json_t *delta = with_unsent(json_object(), c, index);
    if (delta && json_object_size(delta) == 0 && (choice->ending || !c->request.wants_odds))
        json_decref(delta);
    else
        append_event(out, chunk(c, index, delta, shape_logprobs(c, choice), NULL));
    if (!choice->ending)
        return;
    const bool is_over = c->n_ended == c->job->n_tasks, has_usage = c->request.streams_usage;
    json_t *last = chunk(c, index, json_object(), json_null(), shape_finish_reason(choice));
    append_event(out, is_over && !has_usage ? shape_with_totals(last, c, false) : last);
    if (is_over && has_usage)
        append_event(out, shape_with_totals(chunk_of(c, json_array()), c, true));
}

static json_t *empty_event(const struct completion *c, size_t index) {
    return chunk(c, index, json_object(), json_null(), NULL);
}

const struct shapes chat_shapes = {.read = api_request_read_chat,
                                   .whole = whole,
                                   .open = open_stream,
                                   .update = update,
                                   .empty_event = empty_event,
                                   .ends_with_done = true};
