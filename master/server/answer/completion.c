#include "master/server/answer/completion.h"

#include <sodium.h>
#include <stdlib.h>

#include "master/server/answer/shapes.h"
#include "master/server/service/service.h"

enum { KEEP_ALIVE_S = 15, MAX_WHOLE_ODDS = 1 << 18 /* each takes about 1 kB on its way out */ };

static void completion_free(struct stream *stream) {
    struct completion *c = (struct completion *)stream;
    service_withdraw(c->service, c->job);
    for (size_t i = 0; c->choices && i < api_request_n_tasks(&c->request); i++) {
        chat_message_clear(&c->choices[i].message);
        buffer_free(&c->choices[i].tokens);
        buffer_free(&c->choices[i].odds);
    }
    free(c->choices);
    event_batch_clear(&c->batch);
    api_request_clear(&c->request);
    free(c);
}

static void mark_sent(struct choice *choice) {
    const struct chat_message *message = &choice->message;
    const size_t n_calls = chat_message_n_calls(message);
    choice->sent = (struct sent){
        .thinking_size = message->thinking.size,
        .content_size = message->content.size,
        .n_tokens = BUFFER_COUNT(&choice->tokens, int32_t),
        .n_calls = n_calls,
        .arguments_size =
            n_calls ? BUFFER_ITEMS(&message->calls, struct tool_call)[n_calls - 1].arguments.size
                    : 0,
        .n_characters = choice->sent.n_characters};
}

/* With `out`, each of the job's events also goes to a stream. False if memory runs out. */
static bool take_events(struct completion *c, struct buffer *out) {
    job_take_events(c->job, KEEP_ALIVE_S, &c->batch);
    const char *text = buffer_text(&c->batch.text), *odds = buffer_text(&c->batch.odds);
    c->n_odds += BUFFER_COUNT(&c->batch.odds, struct token_odds);
    const size_t odds_size =
        (c->request.wants_odds + c->request.n_likeliest) * sizeof(struct token_odds);
    for (size_t i = 0; i < BUFFER_COUNT(&c->batch.events, struct event); i++) {
        const struct event *event = BUFFER_ITEMS(&c->batch.events, struct event) + i;
        struct choice *choice = &c->choices[event->task];
        chat_message_add(&choice->message, text, event->text_size);
        text += event->text_size;
        if (event->ending) {
            chat_message_end(&choice->message);
            choice->ending = event->ending;
            c->n_ended++;
        } else {
            BUFFER_PUSH(&choice->tokens, int32_t, event->token);
            buffer_append(&choice->odds, odds, odds_size);
            odds += odds_size;
        }
        if (chat_message_has_failed(&choice->message) || choice->tokens.failed ||
            choice->odds.failed)
            return false;
        if (out) {
            c->shapes->update(c, event->task, out);
            mark_sent(choice);
        }
    }
    return true;
}

static bool read_stream(struct stream *stream, struct buffer *out) {
    struct completion *c = (struct completion *)stream;
    if (!c->has_opened && c->shapes->open)
        c->shapes->open(c, out);
    else if (!take_events(c, out))
        out->failed = true;
    else if (c->batch.failure)
        append_event(out, shape_openai_refusal(&(struct refusal){
                              .status = c->batch.failure, .message = c->batch.cause.message}));
    else if (c->batch.is_last && c->shapes->ends_with_done)
        buffer_append_text(out, "data: [DONE]\n\n");
    else if (!c->batch.is_last && !c->batch.events.size)
        buffer_append_text(out, ":\n\n"); /* a comment, so that a proxy sees a pause as life */
    c->has_opened = true;
    return !c->batch.is_last;
}

static void reply_whole(struct call *call, struct completion *c) {
    while (!c->batch.is_last && c->n_odds <= MAX_WHOLE_ODDS)
        if (!take_events(c, NULL))
            return;
    if (c->n_odds > MAX_WHOLE_ODDS)
        call_refuse(call, HTTP_BAD_REQUEST,
                    "the reply would hold more than %d logprobs; stream it, or ask for fewer",
                    MAX_WHOLE_ODDS);
    else if (c->batch.failure)
        call_refuse(call, c->batch.failure, "%s", c->batch.cause.message);
    else
        call_reply(call, HTTP_OK, c->shapes->whole(c));
}

static bool start(struct call *call, struct completion *c) {
    if (!service_read_request(call, c->shapes->read, &c->request))
        return false;
    c->choices = calloc(api_request_n_tasks(&c->request), sizeof *c->choices);
    if (!c->choices)
        return false;
    for (size_t i = 0; i < api_request_n_tasks(&c->request); i++)
        c->choices[i].message.form = &c->request.form;
    unsigned char random[sizeof c->id / 2];
    randombytes_buf(random, sizeof random);
    sodium_bin2hex(c->id, sizeof c->id, random, sizeof random);
    c->job = service_submit(call, &c->request);
    return c->job;
}

static void handle(struct call *call, const struct shapes *shapes) {
    struct error err;
    if (!model_check_predicts(call->served->model, &err)) {
        call_refuse(call, HTTP_NOT_SUPPORTED, "%s", err.message);
        return;
    }
    struct completion *c = malloc(sizeof *c);
    if (!c)
        return;
    *c = (struct completion){.stream = {read_stream, completion_free},
                             .shapes = shapes,
                             .served = call->served,
                             .service = call->service,
                             .created = time(NULL)};
    const bool has_started = start(call, c);
    if (has_started && c->request.streams) {
        call->status = HTTP_OK;
        call->content_type = "text/event-stream";
        call->stream = &c->stream;
        return;
    }
    if (has_started)
        reply_whole(call, c);
    completion_free(&c->stream);
}

void handle_chat_completion(struct call *call) {
    handle(call, &chat_shapes);
}

void handle_text_completion(struct call *call) {
    handle(call, &text_shapes);
}

void handle_native_completion(struct call *call) {
    handle(call, &native_shapes);
}
