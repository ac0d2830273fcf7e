/* The replies of /v1/messages. */
#include "master/server/answer/shapes.h"
#include "master/server/apis/anthropic.h"

static const char *error_type(enum http_status status) {
    switch (status) {
    case HTTP_UNAUTHORISED:
        return "authentication_error";
    case HTTP_FORBIDDEN:
        return "permission_error";
    case HTTP_NOT_FOUND:
        return "not_found_error";
    case HTTP_TOO_MANY:
        return "rate_limit_error";
    case HTTP_SERVER_ERROR:
        return "api_error";
    case HTTP_UNAVAILABLE:
        return "overloaded_error";
    default:
        return "invalid_request_error";
    }
}

/* Claude Code compacts its conversation on those words, by as much as the numbers say. */
json_t *shape_anthropic_refusal(const struct refusal *refusal) {
    struct error err;
    error_set(&err, "%s", refusal->message);
    if (refusal->n_context)
        error_prefix(&err, "prompt is too long: %zu tokens > %zu maximum", refusal->n_prompt,
                     refusal->n_context);
    return json_pack("{ss s{ss so}}", "type", "error", "error", "type", error_type(refusal->status),
                     "message", json_build_text(err.message));
}

/* Clients drop thinking that has no signature. Nothing checks this one when it comes back. */
static json_t *shape_signature(const struct completion *c) {
    return json_string(c->id);
}

/* A stream starts it empty. */
static json_t *shape_block(const struct completion *c, const struct block *block, bool is_whole) {
    const struct chat_message *message = &c->choices->message;
    if (block->kind == BLOCK_CALL)
        return json_pack("{ss so so so}", "type", "tool_use", "id",
                         json_sprintf("toolu_%s_%zu", c->id, block->call), "name",
                         shape_text_from(&block_call(block, message)->name, 0), "input",
                         is_whole ? block_exact_arguments(block, message) : json_object());
    json_t *text = is_whole ? block_text(block, message) : json_string("");
    if (block->kind == BLOCK_TEXT)
        return json_pack("{ss so}", "type", "text", "text", text);
    return json_pack("{ss so so}", "type", "thinking", "thinking", text, "signature",
                     is_whole ? shape_signature(c) : json_string(""));
}

static json_t *shape_stop(const struct completion *c) {
    static const char *const reasons[] = {[ENDING_TOKEN] = "end_turn",
                                          [ENDING_STOP_STRING] = "stop_sequence",
                                          [ENDING_LENGTH] = "max_tokens",
                                          [ENDING_CONTEXT] = "model_context_window_exceeded"};
    const enum ending ending = c->choices->ending;
    const bool has_calls = (ending == ENDING_TOKEN || ending == ENDING_STOP_STRING) &&
                           chat_message_has_whole_calls(&c->choices->message);
    const json_t *stop = ending && !has_calls ? c->job->tasks->watch.found : NULL;
    return json_pack("{ss? so}", "stop_reason", has_calls ? "tool_use" : reasons[ending],
                     "stop_sequence", stop ? json_deep_copy(stop) : json_null());
}

/* The input's three counts add up to the prompt. What was cached is known only at the end. */
static json_t *shape_usage(const struct completion *c) {
    const struct usage usage =
        c->choices->ending ? usage_of(c, 0, 1)
                           : (struct usage){.n_prompt = api_request_prompt(&c->request, 0).count};
    return json_pack("{sI si sI sI}", "input_tokens", (json_int_t)(usage.n_prompt - usage.n_cached),
                     "cache_creation_input_tokens", 0, "cache_read_input_tokens",
                     (json_int_t)usage.n_cached, "output_tokens", (json_int_t)usage.n_generated);
}

/* Claude Code sends thinking back only to the model that the reply has named. */
static json_t *whole(struct completion *c) {
    json_t *content = json_array();
    for (size_t i = 0; i < blocks_count(&c->choices->blocks); i++)
        content =
            json_build_append(content, shape_block(c, blocks_at(&c->choices->blocks, i), true));
    return shape_joined(json_pack("{ss+ ss ss so so so}", "id", "msg_", c->id, "type", "message",
                                  "role", "assistant", "model",
                                  shape_model_name(c->served, c->kept), "content", content, "usage",
                                  shape_usage(c)),
                        shape_stop(c));
}

static void open_stream(struct completion *c, struct buffer *out) {
    append_named_event(out, json_pack("{ss so}", "type", "message_start", "message", whole(c)));
}

static void start_block(struct completion *c, const struct block *block, struct buffer *out) {
    append_named_event(out, json_pack("{ss sI so}", "type", "content_block_start", "index",
                                      (json_int_t)block->index, "content_block",
                                      shape_block(c, block, false)));
}

static void append_delta(struct buffer *out, const struct block *block, const char *type,
                         const char *member, json_t *text) {
    append_named_event(out,
                       json_pack("{ss sI s{ss so}}", "type", "content_block_delta", "index",
                                 (json_int_t)block->index, "delta", "type", type, member, text));
}

static void grow_block(struct completion *c, const struct block *block, struct buffer *out) {
    static const char *const names[][2] = {[BLOCK_THINKING] = {"thinking_delta", "thinking"},
                                           [BLOCK_TEXT] = {"text_delta", "text"},
                                           [BLOCK_CALL] = {"input_json_delta", "partial_json"}};
    append_delta(out, block, names[block->kind][0], names[block->kind][1],
                 block_text(block, &c->choices->message));
}

static void stop_block(struct completion *c, const struct block *block, struct buffer *out) {
    if (block->kind == BLOCK_THINKING)
        append_delta(out, block, "signature_delta", "signature", shape_signature(c));
    append_named_event(
        out, json_pack("{ss sI}", "type", "content_block_stop", "index", (json_int_t)block->index));
}

static void update(struct completion *c, size_t index, struct buffer *out) {
    static const struct block_writers writers = {
        .start = start_block, .grow = grow_block, .stop = stop_block};
    struct choice *choice = &c->choices[index];
    blocks_send(&choice->blocks, choice->ending, &writers, c, out);
    if (!choice->ending)
        return;
    append_named_event(out, json_pack("{ss so so}", "type", "message_delta", "delta", shape_stop(c),
                                      "usage", shape_usage(c)));
    append_named_event(out, json_pack("{ss}", "type", "message_stop"));
}

static void pause_stream(struct completion *c, struct buffer *out) {
    (void)c;
    append_named_event(out, json_pack("{ss}", "type", "ping"));
}

static void fail_stream(struct completion *c, const struct refusal *refusal, struct buffer *out) {
    (void)c;
    append_named_event(out, shape_anthropic_refusal(refusal));
}

const struct shapes anthropic_shapes = {.whole = whole,
                                        .open = open_stream,
                                        .update = update,
                                        .pause = pause_stream,
                                        .break_off = fail_stream,
                                        .has_parsed_arguments = true};

void handle_messages(struct call *call) {
    completion_handle(call, &anthropic_shapes, anthropic_translate);
}

void handle_messages_count(struct call *call) {
    size_t count;
    if (completion_count(call, anthropic_translate, &count))
        call_reply(call, HTTP_OK, json_pack("{sI}", "input_tokens", (json_int_t)count));
}
