/* An input is a byte that chooses a route and a tool format, a request's body, and after a NUL some
 * text for the model to answer with. */
#include <string.h>

#include "engine/text/answer/message.h"
#include "kernels/numbers.h"
#include "master/server/http/text_routes.h"
#include "master/server/request/order.h"
#include "master/server/service/stops.h"
#include "tests/fuzz/serving.h"

/* The answer must not depend on how its text is cut up. */
static void read_answer(const struct order *order, struct input text) {
    struct stop_watch watch = {.stops = order->stops};
    struct chat_message pieces = {.form = &order->form}, whole = pieces;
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
            (order->form.tool_format == TOOLS_HARMONY && !order->form.splits_thinking));
    chat_message_clear(&pieces);
    chat_message_clear(&whole);
    buffer_free(&certain);
}

static void take_order(order_reader *read, const struct call *call, struct input answer) {
    struct order order = {0};
    struct error err = {""};
    if (read(&order, call->served, call->body, &err)) {
        REQUIRE(order_n_tasks(&order) >= 1 && order_n_tasks(&order) <= MAX_TASKS);
        struct buffer text = {0};
        if (!order.pooling)
            sample_some(&order.sampling, order.grammar.root ? &order.grammar : NULL, answer, &text);
        buffer_free(&text);
        read_answer(&order, answer);
    } else {
        REQUIRE(*err.message);
    }
    order_clear(&order);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static order_reader *const readers[] = {order_read_chat, order_read_text, order_read_native,
                                            order_read_embedding};
    static call_handler *const handlers[] = {handle_tokenize, handle_detokenize,
                                             handle_apply_template};
    struct input input = {data, size};
    const size_t options = take_number(&input, 1), route = options % 8 % 7;
    struct served served = *served_data_file();
    served.tool_format = options / 8 % N_TOOL_FORMATS;
    const struct input body = take_run(&input, strnlen((const char *)input.data, input.size));
    take_run(&input, 1);
    struct call call = {.served = &served};
    struct buffer text = {0};
    buffer_append(&text, body.data, body.size);
    if (call_read_body(&call, &text)) {
        if (route < COUNT_OF(readers))
            take_order(readers[route], &call, input);
        else
            handlers[route - COUNT_OF(readers)](&call);
    }
    REQUIRE(!call.content.failed);
    buffer_free(&text);
    json_decref(call.body);
    buffer_free(&call.content);
    return 0;
}
