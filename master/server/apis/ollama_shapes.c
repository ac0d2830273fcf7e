/* The replies of /api/chat and /api/generate. A stream has one on each line. */
#include "master/server/answer/infill.h"
#include "master/server/answer/shapes.h"
#include "master/server/apis/ollama.h"
#include "master/server/request/fields.h"

json_t *shape_ollama_refusal(const struct refusal *refusal) {
    return json_pack("{so}", "error", json_build_text(refusal->message));
}

json_t *shape_ollama_time(time_t time) {
    struct tm parts;
    char text[32] = "1970-01-01T00:00:00Z";
    if (gmtime_r(&time, &parts))
        strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", &parts);
    return json_string(text);
}

/* `holder` may have the name by which the client knows the model. It takes the text over. */
static json_t *shape_reply(const struct served *served, const json_t *holder, bool is_chat,
                           json_t *text) {
    return json_pack("{so so so sb}", "model", shape_model_name(served, holder), "created_at",
                     shape_ollama_time(time(NULL)), is_chat ? "message" : "response",
                     is_chat ? json_pack("{ss so}", "role", "assistant", "content", text) : text,
                     "done", false);
}

static bool is_chat(const struct completion *c) {
    return json_is_true(field(c->kept, "is_chat"));
}

static json_t *shape_empty(const struct completion *c) {
    return shape_reply(c->served, c->kept, is_chat(c), json_string(""));
}

/* A call is sent once it is whole, as its arguments are an object. */
static json_t *shape_unsent_calls(struct completion *c) {
    struct choice *choice = c->choices;
    struct blocks *blocks = &choice->blocks;
    json_t *calls = json_array();
    for (; blocks->n_stopped + !choice->ending < blocks_count(blocks); blocks->n_stopped++) {
        const struct block *block = blocks_at(blocks, blocks->n_stopped);
        if (block->kind == BLOCK_CALL && !block_is_cut(block, &choice->message))
            calls = json_build_append(
                calls, json_pack("{so s{sI so so}}", "id", shape_call_id(c, 0, block->call),
                                 "function", "index", (json_int_t)block->call, "name",
                                 shape_text_from(&block_call(block, &choice->message)->name, 0),
                                 "arguments", block_exact_arguments(block, &choice->message)));
    }
    return calls;
}

/* Sets a member unless it is an empty text or list, and takes it over. */
static bool set_if_any(json_t *object, const char *name, json_t *value, bool *has_news) {
    if (value && !json_string_length(value) && !json_array_size(value)) {
        json_decref(value);
        return true;
    }
    *has_news = true;
    return json_object_set_new(object, name, value) == 0;
}

static json_t *shape_unsent(struct completion *c, bool *has_news) {
    const struct choice *choice = c->choices;
    json_t *reply = shape_empty(c), *message = is_chat(c) ? field(reply, "message") : reply;
    if (set_if_any(message, is_chat(c) ? "content" : "response",
                   shape_text_from(&choice->message.content, choice->sent.content_size),
                   has_news) &&
        set_if_any(message, "thinking",
                   shape_text_from(&choice->message.thinking, choice->sent.thinking_size),
                   has_news) &&
        set_if_any(message, "tool_calls", shape_unsent_calls(c), has_news) &&
        (!c->request.wants_odds || set_if_any(reply, "logprobs", shape_odds(c, choice), has_news)))
        return reply;
    *has_news = true;
    json_decref(reply);
    return NULL;
}

static json_int_t nanoseconds(double seconds) {
    return (json_int_t)(seconds * 1e9);
}

static json_t *shape_end(const struct completion *c) {
    const struct usage u = usage_of(c, 0, 1);
    const bool is_cut = c->choices->ending == ENDING_LENGTH || c->choices->ending == ENDING_CONTEXT;
    return json_pack("{sb ss sI si sI sI sI sI}", "done", true, "done_reason",
                     is_cut ? "length" : "stop", "total_duration",
                     nanoseconds(u.prompt_s + u.generation_s), "load_duration", 0,
                     "prompt_eval_count", (json_int_t)u.n_prompt, "prompt_eval_duration",
                     nanoseconds(u.prompt_s), "eval_count", (json_int_t)u.n_generated,
                     "eval_duration", nanoseconds(u.generation_s));
}

static json_t *whole(struct completion *c) {
    bool has_news = false;
    return shape_joined(shape_unsent(c, &has_news), shape_end(c));
}

static void append_line(struct buffer *out, json_t *reply) {
    append_with_all_digits(out, reply);
    buffer_append_text(out, "\n");
}

/* Some clients read nothing but the figures from the line that is done. */
static void update(struct completion *c, size_t index, struct buffer *out) {
    bool has_news = false;
    json_t *reply = shape_unsent(c, &has_news);
    if (has_news)
        append_line(out, reply);
    else
        json_decref(reply);
    if (c->choices[index].ending)
        append_line(out, shape_joined(shape_empty(c), shape_end(c)));
}

static void pause_stream(struct completion *c, struct buffer *out) {
    append_line(out, shape_empty(c));
}

static void fail_stream(struct completion *c, const struct refusal *refusal, struct buffer *out) {
    (void)c;
    append_line(out, shape_ollama_refusal(refusal));
}

const struct shapes ollama_shapes = {.whole = whole,
                                     .update = update,
                                     .pause = pause_stream,
                                     .break_off = fail_stream,
                                     .stream_type = "application/x-ndjson",
                                     .has_parsed_arguments = true};

/* A request with nothing to answer only asks that the model be loaded, which it now is. */
static bool answer_load(struct call *call, bool is_for_chat) {
    const json_t *asked = field(call->body, is_for_chat ? "messages" : "prompt");
    const bool is_empty = is_for_chat ? json_is_array(asked) && json_array_size(asked) == 0
                                      : field_is(call->body, "prompt", "");
    if ((asked && !is_empty) || json_string_length(field(call->body, "suffix")))
        return false;
    call_reply(call, HTTP_OK,
               shape_joined(shape_reply(call->served, call->body, is_for_chat, json_string("")),
                            json_pack("{sb ss}", "done", true, "done_reason", "load")));
    buffer_append_text(&call->content, "\n");
    return true;
}

void handle_ollama_chat(struct call *call) {
    if (!answer_load(call, true))
        completion_handle(call, &ollama_shapes, ollama_translate_chat);
}

void handle_ollama_generate(struct call *call) {
    const bool has_suffix = json_string_length(field(call->body, "suffix")) > 0;
    if (!answer_load(call, false) && (!has_suffix || infill_check(call)))
        completion_handle(call, &ollama_shapes, ollama_translate_generate);
}
