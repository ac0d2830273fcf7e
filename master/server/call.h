/* One request to a route, and its reply. A handler runs on its connection's own thread. */
#pragma once

#include <pthread.h>

#include "master/server/served.h"
#include "master/server/work_done.h"

enum http_status {
    HTTP_OK = 200,
    HTTP_NO_CONTENT = 204,
    HTTP_BAD_REQUEST = 400,
    HTTP_UNAUTHORISED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_WRONG_METHOD = 405,
    HTTP_CONFLICT = 409,
    HTTP_TOO_LARGE = 413,
    HTTP_TOO_MANY = 429,
    HTTP_HEADERS_TOO_LARGE = 431,
    HTTP_CLIENT_LEFT = 499, /* only for the log and the metrics */
    HTTP_SERVER_ERROR = 500,
    HTTP_NOT_SUPPORTED = 501,
    HTTP_UNAVAILABLE = 503,
};

#define JSON_TYPE "application/json; charset=utf-8"

/* A body that is sent as it comes. */
struct stream {
    /* Waits for more, and appends it. False if that was the last. */
    bool (*read)(struct stream *stream, struct buffer *out);
    void (*free)(struct stream *stream);
};

struct refusal {
    enum http_status status;
    const char *message;
    size_t n_prompt, n_context; /* of a prompt that is too long; otherwise 0 */
};

/* Gives an error in the shape of one API. */
typedef json_t *refusal_shaper(const struct refusal *refusal);
refusal_shaper shape_openai_refusal;

/* What follows the ? in its address. Each is NULL if it is not given. */
struct query {
    const char *model, *autoload, *fail_on_no_slot, *action;
};

struct call {
    struct catalogue *catalogue;
    struct reply_counts *reply_counts;

    /* Its model, if its route has one. */
    const struct served *served;
    struct service *service;
    struct catalogue_entry *entry;
    const char *model_name;

    const char *path;
    struct query query;
    struct work_done *work;        /* optional: what its jobs have done, once they are withdrawn */
    refusal_shaper *shape_refusal; /* optional: the route's own */
    json_t *body;                  /* of a POST: an object, which the handler may change */
    pthread_mutex_t *large_body_lock; /* optional: held for as long as there is a body */
    int socket;
    size_t key_number; /* which API key it gave, from 1 up; 0 on a server without keys */

    /* The reply. Without a status, memory ran out. */
    enum http_status status;
    const char *content_type;
    struct buffer content;
    struct stream *stream; /* in place of the content; the caller frees it */
};

typedef void call_handler(struct call *call);

/* Sets `body`, or refuses the call. */
MUST_CHECK bool call_read_body(struct call *call, const struct buffer *text);
/* As soon as it is not needed. It may be called again. */
void call_drop_body(struct call *call);

/* These take the value over. */
void call_reply(struct call *call, enum http_status status, json_t *value);
void json_append_text(struct buffer *out, json_t *value);

/* These reply with an error, and are false. */
bool call_send_refusal(struct call *call, const struct refusal *refusal);
bool call_refuse(struct call *call, enum http_status status, const char *format, ...)
    PRINTF_LIKE(3);
