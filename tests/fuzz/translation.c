/* An input is a byte that chooses an API, a request's body, and after a NUL some text for the model
 * to answer with. The request is translated and read, and the answer is given that API's shapes. */
#include <string.h>

#include "kernels/numbers.h"
#include "master/server/answer/infill.h"
#include "master/server/answer/shapes.h"
#include "master/server/apis/anthropic.h"
#include "master/server/apis/ollama.h"
#include "master/server/apis/responses.h"
#include "tests/fuzz/serving.h"

static const struct api {
    translator *translate;
    const struct shapes *shapes; /* optional */
} apis[] = {{anthropic_translate, &anthropic_shapes},
            {responses_translate, &responses_shapes},
            {ollama_translate_chat, &ollama_shapes},
            {ollama_translate_generate, &ollama_shapes},
            {infill_translate, NULL}};

/* Between them, the blocks hold all of the message's text. */
static void check_blocks(const struct choice *choice) {
    size_t sizes[BLOCK_CALL + 1] = {0}, n_calls = 0;
    for (size_t i = 0; i < blocks_count(&choice->blocks); i++) {
        const struct block *block = blocks_at(&choice->blocks, i);
        if (block->kind == BLOCK_CALL)
            REQUIRE(block->call == n_calls++ &&
                    block->end == block_call(block, &choice->message)->arguments.size);
        else
            REQUIRE(block->start == sizes[block->kind] && block->end > block->start);
        sizes[block->kind] = block->end;
    }
    REQUIRE(sizes[BLOCK_THINKING] == choice->message.thinking.size &&
            sizes[BLOCK_TEXT] == choice->message.content.size &&
            n_calls == chat_message_n_calls(&choice->message));
}

static void answer(struct completion *c, enum ending ending, struct input text) {
    struct task task = {.watch.stops = c->request.stops};
    struct job job = {.request = &c->request, .tasks = &task, .n_tasks = 1};
    struct choice choice = {.message.form = &c->request.form};
    struct buffer out = {0}, certain = {0};
    c->job = &job;
    c->choices = &choice;
    if (c->shapes->open)
        c->shapes->open(c, &out);
    while (!choice.ending) {
        const struct input piece = take_run(&text, 5);
        choice.ending = piece.size && !task.watch.found ? ENDING_NONE : ending;
        buffer_truncate(&certain, 0);
        if (choice.ending)
            stop_watch_end(&task.watch, &certain);
        else
            stop_watch_add(&task.watch, (const char *)piece.data, piece.size, &certain);
        chat_message_add(&choice.message, buffer_text(&certain), certain.size);
        if (choice.ending)
            chat_message_end(&choice.message);
        blocks_update(&choice.blocks, &choice.message);
        c->shapes->update(c, 0, &out);
    }
    check_blocks(&choice);
    c->shapes->pause(c, &out);
    c->shapes->break_off(c, &(struct refusal){.status = HTTP_UNAVAILABLE, .message = "\xFF"}, &out);
    (c->shapes->has_parsed_arguments ? append_with_all_digits
                                     : json_append_text)(&out, c->shapes->whole(c));
    REQUIRE(!out.failed);
    buffer_free(&out);
    buffer_free(&certain);
    buffer_free(&choice.blocks.items);
    chat_message_clear(&choice.message);
    c->job = NULL;
    c->choices = NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct input input = {data, size};
    const size_t options = take_number(&input, 1);
    const struct api *api = &apis[options % 8 % COUNT_OF(apis)];
    const struct input body = take_run(&input, strnlen((const char *)input.data, input.size));
    take_run(&input, 1);
    struct call call = {.served = served_data_file()};
    struct completion c = {.shapes = api->shapes, .served = call.served};
    struct buffer text = {0};
    struct error err = {""};
    buffer_append(&text, body.data, body.size);
    if (!call_read_body(&call, &text) || !translation_apply(&call, api->translate, &c.kept)) {
        REQUIRE(call.status == HTTP_BAD_REQUEST && !call.content.failed);
    } else if (!translation_read(&c.request, call.served, call.body, &err)) {
        REQUIRE(*err.message);
    } else if (api->shapes) {
        REQUIRE(api_request_n_tasks(&c.request) == 1);
        call_drop_body(&call); /* as the server does */
        answer(&c, options & 8 ? ENDING_LENGTH : ENDING_TOKEN, input);
    }
    api_request_clear(&c.request);
    json_decref(c.kept);
    call_drop_body(&call);
    buffer_free(&call.content);
    buffer_free(&text);
    return 0;
}
