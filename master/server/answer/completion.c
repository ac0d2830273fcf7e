#include "master/server/answer/completion.h"

#include <sodium.h>
#include <stdlib.h>

#include "engine/base/clock.h"
#include "master/server/answer/infill.h"
#include "master/server/answer/shapes.h"
#include "master/server/request/fields.h"
#include "master/server/service/service.h"

enum {
    KEEP_ALIVE_S = 10,       /* a stream that has been silent for this long gets a sign of life */
    WAIT_S = 5,              /* so that comes within 15 s, also while tokens are held back */
    MAX_WHOLE_ODDS = 1 << 18 /* each takes about 1 kB on its way out */
};

static void completion_free(struct stream *stream) {
    struct completion *c = (struct completion *)stream;
    service_withdraw(c->service, c->job);
    for (size_t i = 0; c->choices && i < api_request_n_tasks(&c->request); i++) {
        chat_message_clear(&c->choices[i].message);
        buffer_free(&c->choices[i].blocks.items);
        buffer_free(&c->choices[i].tokens);
        buffer_free(&c->choices[i].odds);
    }
    free(c->choices);
    event_batch_clear(&c->batch);
    api_request_clear(&c->request);
    json_decref(c->kept);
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

static void append_progress(const struct completion *c, struct buffer *out) {
    const struct prompt_progress *reports =
        BUFFER_ITEMS(&c->batch.progress, struct prompt_progress);
    for (size_t i = 0; i < BUFFER_COUNT(&c->batch.progress, struct prompt_progress); i++) {
        const struct prompt_progress *p = &reports[i];
        json_t *progress = json_pack("{sI sI sI sI}", "total", (json_int_t)p->n_prompt, "cache",
                                     (json_int_t)p->n_cached, "processed", (json_int_t)p->n_done,
                                     "time_ms", (json_int_t)(1000 * p->seconds));
        append_event(
            out, json_build_set(c->shapes->empty_event(c, p->task), "prompt_progress", progress));
    }
}

/* With `out`, each of the job's events also goes to a stream. False if memory runs out. */
static bool take_events(struct completion *c, struct buffer *out) {
    job_take_events(c->job, WAIT_S, &c->batch);
    if (out && c->shapes->empty_event)
        append_progress(c, out);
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
        choice->n_thinking_tokens +=
            !event->ending && choice->message.thinking.size > choice->blocks.thinking_size;
        blocks_update(&choice->blocks, &choice->message);
        if (chat_message_has_failed(&choice->message) || choice->blocks.items.failed ||
            choice->tokens.failed || choice->odds.failed)
            return false;
        if (out) {
            c->shapes->update(c, event->task, out);
            mark_sent(choice);
        }
    }
    return true;
}

static void append_failure(struct completion *c, struct buffer *out) {
    const struct refusal refusal = {.status = c->batch.failure, .message = c->batch.cause.message};
    if (c->shapes->break_off)
        c->shapes->break_off(c, &refusal, out);
    else
        append_event(out, shape_openai_refusal(&refusal));
}

/* So that a proxy or a client sees a pause as life. */
static void append_pause(struct completion *c, struct buffer *out) {
    if (c->shapes->pause)
        c->shapes->pause(c, out);
    else
        buffer_append_text(out, ":\n\n"); /* a comment */
}

static bool read_stream(struct stream *stream, struct buffer *out) {
    struct completion *c = (struct completion *)stream;
    if (!c->has_opened)
        c->written_at = clock_seconds();
    if (!c->has_opened && c->shapes->open)
        c->shapes->open(c, out);
    else if (!take_events(c, out))
        out->failed = true;
    else if (c->batch.failure)
        append_failure(c, out);
    else if (c->batch.is_last && c->shapes->ends_with_done)
        buffer_append_text(out, "data: [DONE]\n\n");
    else if (!c->batch.is_last && !out->size && clock_seconds() - c->written_at >= KEEP_ALIVE_S)
        append_pause(c, out);
    if (out->size)
        c->written_at = clock_seconds();
    c->has_opened = true;
    return !c->batch.is_last;
}

static void reply_with_all_digits(struct call *call, json_t *value) {
    append_with_all_digits(&call->content, value);
    call->status = HTTP_OK;
    call->content_type = JSON_TYPE;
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
    else if (c->shapes->has_parsed_arguments)
        reply_with_all_digits(call, c->shapes->whole(c));
    else
        call_reply(call, HTTP_OK, c->shapes->whole(c));
}

static bool start(struct call *call, struct completion *c, translator *translate) {
    if ((translate && !translation_apply(call, translate, &c->kept)) ||
        !service_read_request(call, translate ? translation_read : c->shapes->read, &c->request))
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

void completion_handle(struct call *call, const struct shapes *shapes, translator *translate) {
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
    const bool has_started = start(call, c, translate);
    if (has_started && c->request.streams) {
        call->status = HTTP_OK;
        call->content_type = shapes->stream_type ? shapes->stream_type : "text/event-stream";
        call->stream = &c->stream;
        return;
    }
    if (has_started)
        reply_whole(call, c);
    completion_free(&c->stream);
}

bool completion_count(struct call *call, translator *translate, size_t *n_tokens) {
    struct api_request request = {0};
    struct error err;
    const bool ok = translation_apply(call, translate, NULL) &&
                    (translation_read(&request, call->served, call->body, &err) ||
                     call_refuse(call, HTTP_BAD_REQUEST, "%s", err.message));
    *n_tokens = BUFFER_COUNT(&request.tokens, int32_t);
    api_request_clear(&request);
    return ok;
}

void handle_chat_completion(struct call *call) {
    completion_handle(call, &chat_shapes, NULL);
}

void handle_text_completion(struct call *call) {
    if (json_string_length(field(call->body, "suffix")) == 0)
        completion_handle(call, &text_shapes, NULL);
    else if (infill_check(call))
        completion_handle(call, &text_shapes, infill_translate_suffix);
}

void handle_native_completion(struct call *call) {
    completion_handle(call, &native_shapes, NULL);
}

void handle_infill(struct call *call) {
    if (infill_check(call))
        completion_handle(call, &native_shapes, infill_translate);
}
