/* A completion's answers as they grow, and the shapes in which the routes send them. */
#pragma once

#include "engine/text/answer/message.h"
#include "master/server/service/job.h"

/* How much of an answer has been sent. */
struct sent {
    size_t thinking_size, content_size, n_tokens;
    size_t n_calls, arguments_size; /* the second is of the last of those */
    size_t n_characters;            /* in those tokens, for a shape that counts them */
};

struct choice {
    struct chat_message message;
    struct buffer tokens, odds;
    enum ending ending;
    struct sent sent;
};

struct completion {
    struct stream stream;
    const struct shapes *shapes;
    const struct served *served;
    struct service *service;
    struct api_request request;
    struct job *job;
    struct choice *choices; /* one for each task */
    size_t n_ended, n_odds;
    char id[25];
    time_t created;
    bool has_opened;
    struct event_batch batch;
};

struct shapes {
    api_request_reader *read;
    json_t *(*whole)(struct completion *completion);
    /* These append a stream's events: the first ones, which are optional, and those for what is
     * unsent of one choice. */
    void (*open)(struct completion *completion, struct buffer *out);
    void (*update)(struct completion *completion, size_t index, struct buffer *out);
    bool ends_with_done;
};
extern const struct shapes chat_shapes, text_shapes, native_shapes;

call_handler handle_chat_completion, handle_text_completion, handle_native_completion;
