/* `calls_driver MODEL` reads chat requests as the server does, without running the model: a JSON
 * object a line, in and out. A failure is {"error"}.
 *
 * {"source", "body", "answers", "n_random", "pieces"} gives {"prompt", "answers"}. Each of the
 * answers is a text, and becomes {"text", "thinking", "content", "calls", "is_whole", "is_allowed",
 * "n_chunks"}. Random answers that the grammar allows follow those, made of the pieces if possible.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/arch/load.h"
#include "engine/grammar/matcher.h"
#include "engine/text/answer/message.h"
#include "engine/text/utf8.h"
#include "master/server/json_build.h"
#include "master/server/request/api_request.h"
#include "tests/random.h"

enum { MAX_RANDOM_BYTES = 4000, N_TRIES = 30 };

/* It is null for text that ends within a character. */
static json_t *to_json(const struct buffer *text) {
    json_t *string = json_stringn(buffer_text(text), text->size);
    return string ? string : json_null();
}

static json_t *describe(const struct chat_message *message) {
    json_t *calls = json_array();
    for (size_t i = 0; i < chat_message_n_calls(message); i++) {
        const struct tool_call *call = BUFFER_ITEMS(&message->calls, struct tool_call) + i;
        json_array_append_new(calls,
                              json_pack("[oo]", to_json(&call->name), to_json(&call->arguments)));
    }
    return json_pack("{so so so sb}", "thinking", to_json(&message->thinking), "content",
                     to_json(&message->content), "calls", calls, "is_whole",
                     chat_message_has_whole_calls(message));
}

static bool is_start_of(const json_t *start, const json_t *whole) {
    if (json_is_string(start))
        return json_string_length(start) <= json_string_length(whole) &&
               !memcmp(json_string_value(start), json_string_value(whole),
                       json_string_length(start));
    bool is = json_is_array(start) && json_array_size(start) <= json_array_size(whole);
    for (size_t i = 0; is && i < json_array_size(start); i++)
        is = is_start_of(json_array_get(start, i), json_array_get(whole, i));
    return is;
}

/* Streams the text by characters, and counts those that add to a call. NULL if the stream ever
 * shows something that the whole answer lacks. */
static json_t *read_answer(const struct answer_form *form, const char *text, size_t size) {
    static const char *const parts[] = {"thinking", "content", "calls"};
    struct chat_message whole = {.form = form}, stream = whole;
    chat_message_add(&whole, text, size);
    chat_message_end(&whole);
    json_t *result = describe(&whole), *last = describe(&stream);
    json_int_t n_chunks = 0;
    bool agrees = true;
    for (size_t at = 0, n = 1; agrees && at < size && n; at += n) {
        n = utf8_decode(text + at, size - at, &(uint32_t){0});
        chat_message_add(&stream, text + at, n);
        if (at + n == size)
            chat_message_end(&stream);
        json_t *now = describe(&stream);
        for (size_t i = 0; i < 3; i++)
            agrees &=
                is_start_of(json_object_get(now, parts[i]), json_object_get(result, parts[i]));
        n_chunks += !json_equal(json_object_get(now, "calls"), json_object_get(last, "calls"));
        json_decref(last);
        last = now;
    }
    agrees &= json_equal(last, result);
    json_decref(last);
    chat_message_clear(&whole);
    chat_message_clear(&stream);
    result = json_build_set(result, "text", json_stringn(text, size));
    return json_build_set(result, "n_chunks", agrees ? json_integer(n_chunks) : NULL);
}

static json_t *judge(const struct api_request *request, struct matcher *matcher, const char *text,
                     size_t size) {
    uint32_t state = matcher ? matcher_start(matcher) : STATE_DEAD;
    for (size_t i = 0; i < size && state != STATE_DEAD; i++)
        state = matcher_settle(matcher, matcher_next(matcher, state, (uint8_t)text[i]));
    if (matcher && matcher_has_failed(matcher))
        return NULL;
    return json_build_set(read_answer(&request->form, text, size), "is_allowed",
                          json_boolean(!matcher || matcher_accepts(matcher, state)));
}

/* Appends one of the pieces, or failing that a character. */
static uint32_t extend(struct matcher *matcher, uint32_t state, const json_t *pieces,
                       uint64_t *seed, struct buffer *text) {
    const size_t start = text->size;
    for (uint32_t i = 0, first = (uint32_t)random_below(seed, 128); i < N_TRIES + 0x10000; i++) {
        const json_t *piece = json_array_get(pieces, random_below(seed, json_array_size(pieces)));
        const uint32_t code = i - N_TRIES < 128 ? (first + i) % 128 : i - N_TRIES;
        if (i < N_TRIES)
            buffer_append_text(text, json_string_value(piece));
        else if (code < 0xD800 || code > 0xDFFF)
            utf8_append(text, code);
        const uint32_t next =
            matcher_walk(matcher, state, buffer_text(text) + start, text->size - start);
        if (next != STATE_DEAD && text->size > start)
            return next;
        buffer_truncate(text, start);
    }
    return STATE_DEAD;
}

static json_t *add_random(json_t *answers, const struct api_request *request,
                          struct matcher *matcher, const json_t *job) {
    for (json_int_t n = 0; n < json_integer_value(json_object_get(job, "n_random")); n++) {
        struct buffer text = {0};
        uint64_t seed = (uint64_t)n + 1;
        uint32_t state = matcher_start(matcher);
        while (state != STATE_DEAD && !matcher_accepts(matcher, state) &&
               text.size < MAX_RANDOM_BYTES)
            state = matcher_settle(
                matcher, extend(matcher, state, json_object_get(job, "pieces"), &seed, &text));
        if (text.size < MAX_RANDOM_BYTES)
            answers =
                json_build_append(answers, judge(request, matcher, buffer_text(&text), text.size));
        buffer_free(&text);
    }
    return answers;
}

static json_t *take_request(const struct served *served, const json_t *job, struct error *err) {
    struct api_request request = {0};
    json_t *result = NULL;
    json_t *copy = json_deep_copy(json_object_get(job, "body")); /* reading changes it */
    struct buffer prompt = {0};
    if (api_request_render_chat(served, copy, &prompt, err) &&
        api_request_read_chat(&request, served, json_object_get(job, "body"), err)) {
        struct matcher *matcher = request.grammar.root ? matcher_new(&request.grammar) : NULL;
        json_t *answers = json_array(), *text;
        size_t index;
        json_array_foreach(json_object_get(job, "answers"), index, text) {
            answers = json_build_append(answers, judge(&request, matcher, json_string_value(text),
                                                       json_string_length(text)));
        }
        result = json_pack("{so so}", "prompt", to_json(&prompt), "answers",
                           add_random(answers, &request, matcher, job));
        error_set(err, "a stream differs from the whole answer, or the grammar is too much work");
        matcher_free(matcher);
    }
    api_request_clear(&request);
    buffer_free(&prompt);
    json_decref(copy);
    return result;
}

/* A job without a source has the template of the job before. */
static void answer_lines(const struct gguf *file, struct served *served) {
    const size_t flags = JSON_ALLOW_NUL | JSON_DISABLE_EOF_CHECK;
    struct chat_template *chat = NULL;
    struct error err = {""};
    for (json_t *job = json_loadf(stdin, flags, NULL); job; job = json_loadf(stdin, flags, NULL)) {
        const json_t *source = json_object_get(job, "source");
        if (source) {
            served_clear(served);
            chat_template_free(chat);
            served->template = chat =
                chat_template_new(file, served->tokenizer, json_string_value(source),
                                  json_string_length(source), &err);
        }
        const bool is_ready = chat && (!source || served_complete(served, &err));
        json_t *result = is_ready ? take_request(served, job, &err) : NULL;
        result = result ? result : json_pack("{so}", "error", json_build_text(err.message));
        json_dumpf(result, stdout, JSON_COMPACT);
        putchar('\n');
        fflush(stdout);
        json_decref(result);
        json_decref(job);
    }
    served_clear(served);
    chat_template_free(chat);
}

int main(int argc, char **argv) {
    struct error err = {"usage: calls_driver MODEL"};
    struct gguf *file = argc == 2 ? gguf_open(argv[1], &err) : NULL;
    struct model *model = file ? model_new(file, &err) : NULL;
    struct tokenizer *tokenizer = model ? tokenizer_new(file, &err) : NULL;
    const bool is_ready = tokenizer;
    if (is_ready)
        answer_lines(file, &(struct served){.model = model,
                                            .tokenizer = tokenizer,
                                            .sampling = sampler_defaults(),
                                            .max_tokens = SIZE_MAX,
                                            .splits_thinking = true});
    else
        fprintf(stderr, "%s\n", err.message);
    tokenizer_free(tokenizer);
    model_free(model);
    gguf_free(file);
    return is_ready ? EXIT_SUCCESS : EXIT_FAILURE;
}
