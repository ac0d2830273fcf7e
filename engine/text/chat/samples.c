#include "engine/text/chat/samples.h"

#include <string.h>

#include "engine/text/chat/fit.h"
#include "engine/text/tokenizer/roles.h"
#include "kernels/numbers.h"

#define QUESTION "Quaquestion"
#define SPACES " \t\r\n"

json_t *sample_message(json_t *arguments) {
    json_t *calls = json_array();
    for (size_t i = 0; i < json_array_size(arguments); i++)
        json_array_append_new(
            calls, json_pack("{ss ss s{ss sO}}", "id", i ? SAMPLE_OTHER_ID : SAMPLE_ID, "type",
                             "function", "function", "name", i ? SAMPLE_OTHER_NAME : SAMPLE_NAME,
                             "arguments", json_array_get(arguments, i)));
    json_decref(arguments);
    return json_pack("{ss ss so}", "role", "assistant", "content", "", "tool_calls", calls);
}

static json_t *make_tool(const char *name) {
    return json_pack("{ss s{ss ss s{ss s{s{ss ss}} s[]}}}", "type", "function", "function", "name",
                     name, "description", "A tool.", "parameters", "type", "object", "properties",
                     SAMPLE_KEY, "type", "string", "description", "A value.", "required");
}

static json_t *make_messages(json_t *message, bool with_results) {
    json_t *messages = json_pack("[{ss ss} o*]", "role", "user", "content", QUESTION, message);
    const json_t *calls = messages && with_results ? message_calls(message) : NULL;
    for (size_t i = 0; i < json_array_size(calls); i++)
        json_array_append_new(messages, json_pack("{ss ss sO}", "role", "tool", "content", "Done.",
                                                  "tool_call_id",
                                                  json_object_get(json_array_get(calls, i), "id")));
    return messages;
}

struct buffer sample_after_question(const struct sample_maker *maker, json_t *message,
                                    bool with_results) {
    json_t *messages = make_messages(message, with_results);
    json_t *tools = maker->with_tools
                        ? json_pack("[oo]", make_tool(SAMPLE_NAME), make_tool(SAMPLE_OTHER_NAME))
                        : NULL;
    const struct chat_request request = {
        .messages = messages, .tools = tools, .add_generation_prompt = !message};
    struct renderer renderer = maker->renderer;
    renderer.is_probe = true;
    struct jinja_output prompt = {0};
    struct buffer text = {0};
    if (messages && render_whole(&renderer, &request, maker->fits, &prompt, &(struct error){""})) {
        const char *question = strstr(buffer_text(&prompt.text), QUESTION);
        buffer_append_text(&text, question ? question + strlen(QUESTION) : "");
    }
    jinja_output_free(&prompt);
    json_decref(messages);
    json_decref(tools);
    return text;
}

static bool starts_with(const char *text, const char *start) {
    return *start && strncmp(text, start, strlen(start)) == 0;
}

bool sample_starts_with_end(const struct sample_maker *maker, const char *text) {
    size_t n_spellings, n_ids;
    const char *const *spellings = roles_end_spellings(&n_spellings);
    const int32_t *ids = tokenizer_end_ids(maker->tokenizer, &n_ids);
    bool does = false;
    for (size_t i = 0; i < n_spellings; i++)
        does |= starts_with(text, spellings[i]);
    struct buffer end = {0};
    for (size_t i = 0; i < n_ids && !does; i++) {
        buffer_truncate(&end, 0);
        tokenizer_decode(maker->tokenizer, ids[i], true, &end);
        does = starts_with(text, buffer_text(&end));
    }
    buffer_free(&end);
    return does;
}

/* Up to a marker in which they part. */
static size_t n_shared_at_start(const char *a, const char *b) {
    size_t size = 0, marker = SIZE_MAX;
    for (; a[size] && a[size] == b[size]; size++)
        if (strchr("<[>]", a[size]))
            marker = strchr("<[", a[size]) ? size : SIZE_MAX;
    return min_size(size, marker);
}

/* Likewise. */
static size_t n_shared_at_end(const char *a, const char *b) {
    const size_t a_size = strlen(a), b_size = strlen(b);
    size_t size = 0;
    while (size < min_size(a_size, b_size) && a[a_size - size - 1] == b[b_size - size - 1])
        size++;
    return size == b_size ? size : size - strcspn(a + a_size - size, "<[");
}

static const char *skip_empty_thinking(const char *at, const struct thinking_markers *markers) {
    const char *const skipped[] = {markers->open, markers->close};
    for (size_t i = 0; i < COUNT_OF(skipped); i++) {
        at += strspn(at, SPACES);
        at += starts_with(at, skipped[i]) ? strlen(skipped[i]) : 0;
    }
    return at + strspn(at, SPACES);
}

/* `turn_end` is what follows the text of a plain answer. */
static size_t size_up_to_end(const struct sample_maker *maker, const char *calls,
                             const char *turn_end) {
    const char *closing = turn_end + strspn(turn_end, SPACES);
    const size_t most = strlen(calls) - n_shared_at_end(calls, turn_end);
    size_t size = 0;
    while (size < most && !starts_with(calls + size, closing) &&
           !sample_starts_with_end(maker, calls + size))
        size++;
    while (size && spelling_is_space(calls[size - 1]))
        size--;
    return size;
}

/* The model writes neither what opens any answer, nor what ends any turn. */
struct buffer sample_calls(const struct sample_maker *maker, json_t *message) {
    enum { MAX_SAMPLE_BYTES = 4096 };
    struct buffer turn = sample_after_question(maker, json_incref(message), false);
    if (!turn.size)
        turn = sample_after_question(maker, json_incref(message), true);
    json_decref(message);
    struct buffer opening = sample_after_question(maker, NULL, false), calls = {0};
    struct buffer plain = sample_after_question(
        maker, json_pack("{ss ss}", "role", "assistant", "content", SAMPLE_TEXT), false);
    const char *text = strstr(buffer_text(&plain), SAMPLE_TEXT), *start = buffer_text(&turn);
    start += max_size(n_shared_at_start(start, buffer_text(&opening)),
                      n_shared_at_start(start, buffer_text(&plain)));
    start = skip_empty_thinking(start, maker->renderer.markers);
    if (text && strlen(start) <= MAX_SAMPLE_BYTES)
        buffer_append(&calls, start, size_up_to_end(maker, start, text + strlen(SAMPLE_TEXT)));
    buffer_free(&turn);
    buffer_free(&opening);
    buffer_free(&plain);
    return calls;
}
