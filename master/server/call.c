#include "master/server/call.h"

#include <stdarg.h>
#include <stdio.h>

#include "engine/text/encoding.h"
#include "master/server/json_build.h"
#include "master/server/json_parse.h"

enum { FLOAT_DIGITS = 9 }; /* enough to give a float back exactly */

/* A body may be a file, with its editor's byte-order mark. */
static json_t *parse(const struct buffer *text, json_error_t *problem) {
    struct buffer plain = {0};
    if ((unsigned char)*buffer_text(text) >= 0xEF &&
        encoding_decode(text->data, text->size, NULL, &plain, &(struct error){""}))
        text = &plain;
    json_t *value = json_parse(buffer_text(text), text->size, problem);
    buffer_free(&plain);
    return value;
}

bool call_read_body(struct call *call, const struct buffer *text) {
    json_error_t problem;
    if (call->large_body_lock)
        pthread_mutex_lock(call->large_body_lock);
    call->body = parse(text, &problem);
    if (!call->body)
        return call_refuse(call, HTTP_BAD_REQUEST,
                           "the body is not JSON in UTF-8: line %d, column %d: %s", problem.line,
                           problem.column, problem.text);
    return json_is_object(call->body) ||
           call_refuse(call, HTTP_BAD_REQUEST, "the body must be a JSON object");
}

void call_drop_body(struct call *call) {
    json_decref(call->body);
    if (call->large_body_lock)
        pthread_mutex_unlock(call->large_body_lock);
    call->body = NULL;
    call->large_body_lock = NULL;
}

void json_append_text(struct buffer *out, json_t *value) {
    json_build_dump(out, value, JSON_COMPACT | JSON_REAL_PRECISION(FLOAT_DIGITS));
    json_decref(value);
}

void call_reply(struct call *call, enum http_status status, json_t *value) {
    buffer_free(&call->content);
    json_append_text(&call->content, value);
    call->status = status;
    call->content_type = JSON_TYPE;
}

static const char *type_of(enum http_status status) {
    switch (status) {
    case HTTP_UNAUTHORISED:
        return "authentication_error";
    case HTTP_FORBIDDEN:
        return "permission_error";
    case HTTP_NOT_FOUND:
        return "not_found_error";
    case HTTP_TOO_MANY:
        return "rate_limit_error";
    case HTTP_SERVER_ERROR:
        return "server_error";
    case HTTP_NOT_SUPPORTED:
        return "not_supported_error";
    case HTTP_UNAVAILABLE:
        return "unavailable_error";
    default:
        return "invalid_request_error";
    }
}

json_t *shape_openai_refusal(const struct refusal *refusal) {
    json_t *error =
        json_pack("{si so ss sn}", "code", (int)refusal->status, "message",
                  json_build_text(refusal->message), "type", type_of(refusal->status), "param");
    if (refusal->n_context)
        json_object_update_new(error, json_pack("{ss sI sI}", "type", "exceed_context_size_error",
                                                "n_prompt_tokens", (json_int_t)refusal->n_prompt,
                                                "n_ctx", (json_int_t)refusal->n_context));
    return json_pack("{so}", "error", error);
}

bool call_send_refusal(struct call *call, const struct refusal *refusal) {
    refusal_shaper *shape = call->shape_refusal ? call->shape_refusal : shape_openai_refusal;
    call_reply(call, refusal->status, shape(refusal));
    return false;
}

bool call_refuse(struct call *call, enum http_status status, const char *format, ...) {
    struct error err;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(err.message, sizeof err.message, format, arguments);
    va_end(arguments);
    return call_send_refusal(call, &(struct refusal){.status = status, .message = err.message});
}
