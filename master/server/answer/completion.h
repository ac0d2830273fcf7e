/* A completion's answers as they grow, and the shapes in which the routes send them. */
#pragma once

#include "master/server/answer/blocks.h"
#include "master/server/answer/translation.h"
#include "master/server/service/job.h"

/* How much of an answer has been sent. */
struct sent {
    size_t thinking_size, content_size, n_tokens;
    size_t n_calls, arguments_size; /* the second is of the last of those */
    size_t n_characters;            /* in those tokens, for a shape that counts them */
};

struct choice {
    struct chat_message message;
    struct blocks blocks;
    struct buffer tokens, odds;
    size_t n_thinking_tokens; /* that added to the thinking */
    enum ending ending;
    struct sent sent;
};

struct completion {
    struct stream stream;
    const struct shapes *shapes;
    const struct served *served;
    struct service *service;
    struct api_request request;
    json_t *kept; /* by the request's translation, if it had one */
    struct job *job;
    struct choice *choices; /* one for each task */
    size_t n_ended, n_odds;
    size_t n_events; /* that were sent, for a shape that counts them */
    char id[25];
    time_t created;
    bool has_opened;
    double written_at;
    struct event_batch batch;
};

struct shapes {
    api_request_reader *read; /* unless the request is translated */
    json_t *(*whole)(struct completion *completion);
    /* These append a stream's events: the first ones, which are optional, and those for what is
     * unsent of one choice. */
    void (*open)(struct completion *completion, struct buffer *out);
    void (*update)(struct completion *completion, size_t index, struct buffer *out);
    /* Optional: an event that adds nothing to a choice, and can carry the progress of its prompt.
     */
    json_t *(*empty_event)(const struct completion *completion, size_t index);
    bool ends_with_done;

    /* For a stream that is not in the manner of Chat Completions. The first two append a sign of
     * life, and the last event after a failure. */
    void (*pause)(struct completion *completion, struct buffer *out);
    void (*break_off)(struct completion *completion, const struct refusal *refusal,
                      struct buffer *out);
    const char *stream_type;
    bool has_parsed_arguments; /* whose numbers must keep all of their digits */
};
extern const struct shapes chat_shapes, text_shapes, native_shapes;

/* The translator is optional. */
void completion_handle(struct call *call, const struct shapes *shapes, translator *translate);
/* Counts the tokens of a request's prompt, however many they are, or refuses the call. */
MUST_CHECK bool completion_count(struct call *call, translator *translate, size_t *n_tokens);

call_handler handle_chat_completion, handle_text_completion, handle_native_completion,
    handle_infill;
