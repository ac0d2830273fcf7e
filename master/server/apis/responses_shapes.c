/* The replies of /v1/responses. */
#include <sodium.h>

#include "master/server/answer/shapes.h"
#include "master/server/apis/responses.h"
#include "master/server/request/fields.h"

/* Here the code is a word, and clients know this one. */
json_t *shape_responses_refusal(const struct refusal *refusal) {
    json_t *reply = shape_openai_refusal(refusal);
    const bool is_long = refusal->n_context > 0;
    json_object_update_new(field(reply, "error"),
                           is_long ? json_pack("{ss ss ss}", "code", "context_length_exceeded",
                                               "type", "invalid_request_error", "param", "input")
                                   : json_pack("{sn}", "code"));
    return reply;
}

/* The one part of a message or a reasoning item, and the events that tell of it. */
struct part_kind {
    const char *type, *list, *index_name;
    const char *part_events, *text_events;
};
static const struct part_kind text_part = {"output_text", "content", "content_index",
                                           "content_part", "output_text"},
                              thinking_part = {"reasoning_text", "content", "content_index",
                                               "content_part", "reasoning_text"},
                              summary_part = {"summary_text", "summary", "summary_index",
                                              "reasoning_summary_part", "reasoning_summary_text"};

/* A client that asks for a summary shows only that, so it gets the thinking there. */
static const struct part_kind *part_kind_of(const struct completion *c, const struct block *block) {
    return block->kind == BLOCK_TEXT                    ? &text_part
           : json_is_true(field(c->kept, "summarises")) ? &summary_part
                                                        : &thinking_part;
}

static json_t *text_of(const struct completion *c, const struct block *block, bool is_whole) {
    return is_whole ? block_text(block, &c->choices->message) : json_string("");
}

static json_t *shape_part(const struct completion *c, const struct block *block, bool is_whole) {
    json_t *part = json_pack("{ss so}", "type", part_kind_of(c, block)->type, "text",
                             text_of(c, block, is_whole));
    return block->kind == BLOCK_TEXT
               ? shape_joined(part, json_pack("{s[] s[]}", "annotations", "logprobs"))
               : part;
}

static json_t *shape_item_id(const struct completion *c, const struct block *block) {
    static const char *const starts[] = {
        [BLOCK_THINKING] = "rs", [BLOCK_TEXT] = "msg", [BLOCK_CALL] = "fc"};
    return json_sprintf("%s_%s_%zu", starts[block->kind], c->id, block->index);
}

static json_t *shape_sealed(const struct completion *c, const struct block *block) {
    const int variant = sodium_base64_VARIANT_ORIGINAL;
    const size_t size = block->end - block->start, room = sodium_base64_encoded_len(size, variant);
    struct buffer text = {0};
    buffer_append_text(&text, SEAL_START);
    char *rest = buffer_extend(&text, room);
    if (rest)
        sodium_bin2base64(rest, room,
                          (const unsigned char *)c->choices->message.thinking.data + block->start,
                          size, variant);
    json_t *string = rest ? json_string(text.data) : NULL;
    buffer_free(&text);
    return string;
}

/* The "type", "name" and "namespace" of a call's item. */
static json_t *callee_of(const struct completion *c, const struct block *block) {
    const struct buffer *name = &block_call(block, &c->choices->message)->name;
    json_t *known = field(field(c->kept, "tools"), buffer_text(name));
    return known ? json_copy(known)
                 : json_pack("{ss so}", "type", function_kind->call_type, "name",
                             shape_text_from(name, 0));
}

/* NULL for text and thinking. */
static const struct tool_kind *tool_kind_of(const struct completion *c, const struct block *block) {
    if (block->kind != BLOCK_CALL)
        return NULL;
    json_t *callee = callee_of(c, block);
    const struct tool_kind *kind = tool_kind_of_call(callee);
    json_decref(callee);
    return kind ? kind : function_kind;
}

/* Other calls than a function's are made of the parsed arguments, and so cannot come in pieces. */
static bool is_held(const struct completion *c, const struct block *block) {
    return block->kind == BLOCK_CALL && tool_kind_of(c, block) != function_kind;
}

static bool is_dropped(const struct completion *c, const struct block *block) {
    return is_held(c, block) && block_is_cut(block, &c->choices->message);
}

static json_t *shape_arguments(const struct completion *c, const struct block *block,
                               bool is_whole) {
    const struct tool_kind *kind = tool_kind_of(c, block);
    if (kind == function_kind)
        return text_of(c, block, is_whole);
    json_t *arguments = block_arguments(block, &c->choices->message);
    if (kind != custom_kind)
        return kind->implied ? shape_joined(json_loads(kind->implied, 0, NULL), arguments)
                             : arguments;
    json_t *input = field(arguments, "input");
    input = is_whole && json_is_string(input) ? json_incref(input) : json_string("");
    json_decref(arguments);
    return input;
}

static bool is_incomplete(const struct completion *c) {
    return c->choices->ending == ENDING_LENGTH || c->choices->ending == ENDING_CONTEXT;
}

static const char *status_of(const struct completion *c, const struct block *block, bool is_whole) {
    const bool is_cut =
        block->kind == BLOCK_CALL
            ? is_whole && block_is_cut(block, &c->choices->message)
            : block->index + 1 == blocks_count(&c->choices->blocks) && is_incomplete(c);
    return !is_whole ? "in_progress" : is_cut ? "incomplete" : "completed";
}

static json_t *shape_call(const struct completion *c, const struct block *block, bool is_whole) {
    const struct tool_kind *kind = tool_kind_of(c, block);
    return shape_joined(callee_of(c, block),
                        json_pack("{so so so ss* ss*}", "id", shape_item_id(c, block), "call_id",
                                  shape_call_id(c, 0, block->call), kind->member,
                                  shape_arguments(c, block, is_whole), "status",
                                  kind == custom_kind ? NULL : status_of(c, block, is_whole),
                                  "execution", kind == search_kind ? "client" : NULL));
}

/* A stream starts it empty. */
static json_t *shape_item(const struct completion *c, const struct block *block, bool is_whole) {
    if (block->kind == BLOCK_CALL)
        return shape_call(c, block, is_whole);
    json_t *item = block->kind == BLOCK_TEXT
                       ? json_pack("{ss ss}", "type", "message", "role", "assistant")
                       : json_pack("{ss s[]}", "type", "reasoning", "summary");
    if (is_whole && block->kind == BLOCK_THINKING && json_is_true(field(c->kept, "seals")))
        item = json_build_set(item, "encrypted_content", shape_sealed(c, block));
    return shape_joined(
        item, json_pack("{so ss so}", "id", shape_item_id(c, block), "status",
                        status_of(c, block, is_whole), part_kind_of(c, block)->list,
                        is_whole ? json_pack("[o]", shape_part(c, block, true)) : json_array()));
}

static json_t *shape_usage(const struct completion *c) {
    const struct usage u = usage_of(c, 0, 1);
    const size_t n_all = u.n_prompt + u.n_generated;
    return json_pack("{sI s{sI si} sI s{sI} sI}", "input_tokens", (json_int_t)u.n_prompt,
                     "input_tokens_details", "cached_tokens", (json_int_t)u.n_cached,
                     "cache_write_tokens", 0, "output_tokens", (json_int_t)u.n_generated,
                     "output_tokens_details", "reasoning_tokens",
                     (json_int_t)c->choices->n_thinking_tokens, "total_tokens", (json_int_t)n_all);
}

/* Without output, an error or usage. */
static json_t *shape_response(const struct completion *c, const char *status) {
    return shape_joined(json_pack("{ss+ ss sI ss so s[] sn sn sn}", "id", "resp_", c->id, "object",
                                  "response", "created_at", (json_int_t)c->created, "status",
                                  status, "model", json_build_text(c->served->name), "output",
                                  "error", "incomplete_details", "usage"),
                        json_incref(field(c->kept, "echo")));
}

static json_t *whole(struct completion *c) {
    const struct blocks *blocks = &c->choices->blocks;
    json_t *output = json_array();
    for (size_t i = 0; i < blocks_count(blocks); i++)
        if (!is_dropped(c, blocks_at(blocks, i)))
            output = json_build_append(output, shape_item(c, blocks_at(blocks, i), true));
    json_t *response =
        shape_joined(shape_response(c, is_incomplete(c) ? "incomplete" : "completed"),
                     json_pack("{so so}", "output", output, "usage", shape_usage(c)));
    return is_incomplete(c) ? json_build_set(response, "incomplete_details",
                                             json_pack("{ss}", "reason", "max_output_tokens"))
                            : json_build_set(response, "completed_at", json_integer(time(NULL)));
}

/* Its type is "response.SUBJECT" or "response.SUBJECT.VERB". It takes the other members over. */
static void append(struct completion *c, const char *subject, const char *verb, json_t *members,
                   struct buffer *out) {
    json_t *type = json_sprintf("response.%s%s%s", subject, *verb ? "." : "", verb);
    append_named_event(out, shape_joined(json_pack("{so sI}", "type", type, "sequence_number",
                                                   (json_int_t)c->n_events++),
                                         members));
}

static void append_response(struct completion *c, const char *subject, json_t *response,
                            struct buffer *out) {
    append(c, subject, "", json_pack("{so}", "response", response), out);
}

static void append_item(struct completion *c, const struct block *block, bool is_whole,
                        struct buffer *out) {
    append(c, "output_item", is_whole ? "done" : "added",
           json_pack("{sI so}", "output_index", (json_int_t)block->index, "item",
                     shape_item(c, block, is_whole)),
           out);
}

/* An event within an item, with one more member. */
static void append_within(struct completion *c, const struct block *block, const char *subject,
                          const char *verb, const char *name, json_t *value, struct buffer *out) {
    json_t *members = json_pack("{so sI so}", "item_id", shape_item_id(c, block), "output_index",
                                (json_int_t)block->index, name, value);
    if (block->kind != BLOCK_CALL)
        members = json_build_set(members, part_kind_of(c, block)->index_name, json_integer(0));
    if (subject == text_part.text_events)
        members = json_build_set(members, "logprobs", json_array());
    append(c, subject, verb, members, out);
}

static void start_item(struct completion *c, const struct block *block, struct buffer *out) {
    if (!is_held(c, block))
        append_item(c, block, false, out);
    if (block->kind != BLOCK_CALL)
        append_within(c, block, part_kind_of(c, block)->part_events, "added", "part",
                      shape_part(c, block, false), out);
}

static void grow_item(struct completion *c, const struct block *block, struct buffer *out) {
    if (!is_held(c, block))
        append_within(c, block,
                      block->kind == BLOCK_CALL ? "function_call_arguments"
                                                : part_kind_of(c, block)->text_events,
                      "delta", "delta", text_of(c, block, true), out);
}

static void stop_call(struct completion *c, const struct block *block, struct buffer *out) {
    const struct tool_kind *kind = tool_kind_of(c, block);
    const char *subject =
        kind == custom_kind ? "custom_tool_call_input" : "function_call_arguments";
    if (kind != function_kind)
        append_item(c, block, false, out);
    if (kind == custom_kind)
        append_within(c, block, subject, "delta", "delta", shape_arguments(c, block, true), out);
    if (kind == custom_kind || kind == function_kind)
        append_within(c, block, subject, "done", kind->member, shape_arguments(c, block, true),
                      out);
}

static void stop_item(struct completion *c, const struct block *block, struct buffer *out) {
    if (is_dropped(c, block))
        return;
    if (block->kind == BLOCK_CALL) {
        stop_call(c, block, out);
    } else {
        const struct part_kind *kind = part_kind_of(c, block);
        append_within(c, block, kind->text_events, "done", "text", text_of(c, block, true), out);
        append_within(c, block, kind->part_events, "done", "part", shape_part(c, block, true), out);
    }
    append_item(c, block, true, out);
}

static void update(struct completion *c, size_t index, struct buffer *out) {
    static const struct block_writers writers = {
        .start = start_item, .grow = grow_item, .stop = stop_item};
    struct choice *choice = &c->choices[index];
    blocks_send(&choice->blocks, choice->ending, &writers, c, out);
    if (choice->ending)
        append_response(c, is_incomplete(c) ? "incomplete" : "completed", whole(c), out);
}

/* Codex gives up on a stream without events, and does not count a comment as one. */
static void pause_stream(struct completion *c, struct buffer *out) {
    append_response(c, "in_progress", shape_response(c, "in_progress"), out);
}

static void open_stream(struct completion *c, struct buffer *out) {
    append_response(c, "created", shape_response(c, "in_progress"), out);
    pause_stream(c, out);
}

static void fail_stream(struct completion *c, const struct refusal *refusal, struct buffer *out) {
    const char *code = refusal->n_context                    ? "context_length_exceeded"
                       : refusal->status == HTTP_BAD_REQUEST ? "invalid_prompt"
                                                             : "server_error";
    json_t *error =
        json_pack("{ss so}", "code", code, "message", json_build_text(refusal->message));
    append_response(c, "failed", json_build_set(shape_response(c, "failed"), "error", error), out);
}

const struct shapes responses_shapes = {.whole = whole,
                                        .open = open_stream,
                                        .update = update,
                                        .pause = pause_stream,
                                        .break_off = fail_stream,
                                        .has_parsed_arguments = true};

void handle_responses(struct call *call) {
    completion_handle(call, &responses_shapes, responses_translate);
}

void handle_responses_count(struct call *call) {
    size_t count;
    if (completion_count(call, responses_translate, &count))
        call_reply(call, HTTP_OK,
                   json_pack("{ss sI}", "object", "response.input_tokens", "input_tokens",
                             (json_int_t)count));
}
