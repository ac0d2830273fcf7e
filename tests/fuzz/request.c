/* An input is a byte that chooses a route and a tool format, a request's body, and after a NUL some
 * text for the model to answer with. */
#include <string.h>

#include "engine/text/answer/message.h"
#include "kernels/numbers.h"
#include "master/server/http/text_routes.h"
#include "master/server/request/api_request.h"
#include "master/server/service/stops.h"
#include "tests/fuzz/serving.h"

enum { HARMONY = 3, N_STYLES = 6 };

static const struct call_style tags = {
    .open = "<do>\n<call=",
    .after_name = {">\n<arg=", NULL, ">\n</call>\n</do>"},
    .after_value = {"</arg>\n<arg=", NULL, "</arg>\n</call>\n</do>"},
    .to_string = ">\n",
    .to_other = ">\n",
    .pad = "\n",
    .string_end = "",
    .has_pairs = true,
};
static const struct call_style quotes = {
    .open = "<do>call:",
    .after_name = {"{", NULL, "{}</do>"},
    .after_value = {",", NULL, "}</do>"},
    .to_string = ":<q>",
    .to_other = ":",
    .pad = "",
    .string_end = "<q>",
    .quote = "<q>",
    .has_pairs = true,
    .has_bare_keys = true,
    .sorts_keys = true,
};
static const struct call_style python = {
    .open = "<do>[",
    .after_name = {"(", "(), ", "()]</do>"},
    .after_value = {", ", "), ", ")]</do>"},
    .to_string = "=",
    .to_other = "=",
    .pad = "",
    .string_end = "",
    .has_pairs = true,
    .escapes_strings = true,
};
static const struct call_style *const styles[N_STYLES] = {
    &hermes_style, &llama_style, &tags, [HARMONY] = &hermes_style, &quotes, &python};

/* The answer must not depend on how its text is cut up. */
static void read_answer(const struct api_request *request, struct input text) {
    struct stop_watch watch = {.stops = request->stops};
    struct chat_message pieces = {.form = &request->form}, whole = pieces;
    struct buffer certain = {0};
    for (size_t done = 0; done < certain.size || watch.stops; done = certain.size) {
        const struct input piece = take_run(&text, 3);
        if (piece.size && !watch.found) {
            stop_watch_add(&watch, (const char *)piece.data, piece.size, &certain);
        } else {
            stop_watch_end(&watch, &certain);
            watch.stops = NULL;
        }
        chat_message_add(&pieces, buffer_text(&certain) + done, certain.size - done);
    }
    chat_message_add(&whole, buffer_text(&certain), certain.size);
    chat_message_end(&pieces);
    chat_message_end(&whole);
    REQUIRE(whole.content.size == pieces.content.size && whole.calls.size == pieces.calls.size &&
            whole.thinking.size == pieces.thinking.size);
    /* Thinking that stays in the content gets a whole header, however little of one it had. */
    REQUIRE(whole.content.size + whole.thinking.size <= certain.size ||
            (request->form.has_channels && !request->form.splits_thinking));
    chat_message_clear(&pieces);
    chat_message_clear(&whole);
    buffer_free(&certain);
}

static void take_request(api_request_reader *read, const struct call *call, struct input answer) {
    struct api_request request = {0};
    struct error err = {""};
    if (read(&request, call->served, call->body, &err)) {
        REQUIRE(api_request_n_tasks(&request) >= 1 && api_request_n_tasks(&request) <= MAX_TASKS);
        struct buffer text = {0};
        if (!request.pooling)
            sample_some(&request.sampling, request.grammar.root ? &request.grammar : NULL, answer,
                        &text);
        buffer_free(&text);
        read_answer(&request, answer);
    } else {
        REQUIRE(*err.message);
    }
    api_request_clear(&request);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static api_request_reader *const readers[] = {api_request_read_chat, api_request_read_text,
                                                  api_request_read_native,
                                                  api_request_read_embedding};
    static call_handler *const handlers[] = {handle_tokenize, handle_detokenize,
                                             handle_apply_template};
    struct input input = {data, size};
    const size_t options = take_number(&input, 1), route = options % 8 % 7;
    struct served served = *served_data_file();
    static struct call_format format;
    const size_t style = options / 8 % N_STYLES;
    REQUIRE(call_format_init(&format, styles[style]));
    served.form.format = &format;
    served.form.has_channels = style == HARMONY;
    const struct input body = take_run(&input, strnlen((const char *)input.data, input.size));
    take_run(&input, 1);
    struct call call = {.served = &served};
    struct buffer text = {0};
    buffer_append(&text, body.data, body.size);
    if (call_read_body(&call, &text)) {
        if (route < COUNT_OF(readers))
            take_request(readers[route], &call, input);
        else
            handlers[route - COUNT_OF(readers)](&call);
    }
    REQUIRE(!call.content.failed);
    buffer_free(&text);
    json_decref(call.body);
    buffer_free(&call.content);
    return 0;
}
