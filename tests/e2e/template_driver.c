/* `template_driver [MODEL]` runs many templates in one process: a JSON object a line, in and out.
 * Bytes travel in hexadecimal, and a failure is {"error"}.
 *
 * Without a model, {"source", "variables", "user_variables", "now"} gives {"text", "is_user_text"}.
 * With one, {"source", "messages", "tools", "variables", "add_generation_prompt"} gives {"ids"};
 * "source" is optional there, and "content" replaces that of the first message. */
#include <stdio.h>
#include <stdlib.h>

#include "engine/text/chat/chat.h"
#include "engine/text/jinja/jinja.h"

static struct buffer from_hex(const json_t *hex) {
    struct buffer bytes = {0};
    if (hex)
        buffer_extend(&bytes, 0);
    for (size_t i = 0; i < json_string_length(hex); i += 2) {
        const char digits[] = {json_string_value(hex)[i], json_string_value(hex)[i + 1], '\0'};
        BUFFER_PUSH(&bytes, uint8_t, (uint8_t)strtoul(digits, NULL, 16));
    }
    return bytes;
}

static json_t *to_hex(const struct buffer *bytes) {
    struct buffer hex = {0};
    for (size_t i = 0; i < bytes->size; i++) {
        BUFFER_PUSH(&hex, char, "0123456789abcdef"[(uint8_t)bytes->data[i] >> 4]);
        BUFFER_PUSH(&hex, char, "0123456789abcdef"[bytes->data[i] & 15]);
    }
    json_t *string = json_string(buffer_text(&hex));
    buffer_free(&hex);
    return string;
}

static json_t *render(const json_t *job, const struct buffer *source, struct error *err) {
    const struct jinja_input input = {
        .variables = json_object_get(job, "variables"),
        .user_variables = json_object_get(job, "user_variables"),
        .now = json_integer_value(json_object_get(job, "now")),
    };
    struct jinja *template = jinja_compile(source->data, source->size, err);
    struct jinja_output output = {0};
    json_t *result = NULL;
    if (template && jinja_render(template, &input, &output, err))
        result = json_pack("{s:o, s:o}", "text", to_hex(&output.text), "is_user_text",
                           to_hex(&output.is_user_text));
    jinja_output_free(&output);
    jinja_free(template);
    return result;
}

static json_t *encode(const struct gguf *file, const struct tokenizer *tokenizer, const json_t *job,
                      const struct buffer *source, struct error *err) {
    const struct chat_request request = {
        .messages = json_object_get(job, "messages"),
        .tools = json_object_get(job, "tools"),
        .variables = json_object_get(job, "variables"),
        .add_generation_prompt = json_is_true(json_object_get(job, "add_generation_prompt")),
    };
    struct buffer content = from_hex(json_object_get(job, "content")), ids = {0};
    if (content.data)
        json_object_set_new(json_array_get(request.messages, 0), "content",
                            json_stringn_nocheck(content.data, content.size));
    struct chat_template *chat =
        chat_template_new(file, tokenizer, source->data, source->size, err);
    json_t *result = NULL;
    if (chat && chat_template_encode(chat, &request, &ids, err))
        result = json_pack("{s:o}", "ids", to_hex(&ids));
    chat_template_free(chat);
    buffer_free(&content);
    buffer_free(&ids);
    return result;
}

static void answer_lines(const struct gguf *file, const struct tokenizer *tokenizer) {
    const size_t flags = JSON_ALLOW_NUL | JSON_DISABLE_EOF_CHECK;
    for (json_t *job = json_loadf(stdin, flags, NULL); job; job = json_loadf(stdin, flags, NULL)) {
        struct error err;
        struct buffer source = from_hex(json_object_get(job, "source"));
        json_t *result =
            file ? encode(file, tokenizer, job, &source, &err) : render(job, &source, &err);
        if (!result) {
            buffer_truncate(&source, 0);
            buffer_append_text(&source, err.message);
            result = json_pack("{s:o}", "error", to_hex(&source));
        }
        json_dumpf(result, stdout, JSON_COMPACT);
        putchar('\n');
        fflush(stdout);
        json_decref(result);
        json_decref(job);
        buffer_free(&source);
    }
}

int main(int argc, char **argv) {
    struct error err;
    struct gguf *model = argc > 1 ? gguf_open(argv[1], &err) : NULL;
    struct tokenizer *vocabulary = model ? tokenizer_new(model, &err) : NULL;
    const bool is_ready = argc == 1 || vocabulary;
    if (is_ready)
        answer_lines(model, vocabulary);
    else
        fprintf(stderr, "%s\n", err.message);
    tokenizer_free(vocabulary);
    gguf_free(model);
    return is_ready ? EXIT_SUCCESS : EXIT_FAILURE;
}
