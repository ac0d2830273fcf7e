#include "master/server/answer/embeddings.h"

#include <sodium.h>
#include <stdlib.h>

#include "master/server/json_build.h"
#include "master/server/request/fields.h"
#include "master/server/service/service.h"

enum { MAX_NORM = 64 };

struct vector_form {
    bool is_native, is_base64;
    int64_t size, norm;
};

static bool read_form(struct vector_form *form, const struct call *call, struct error *err) {
    form->is_base64 = field_is(call->body, "encoding_format", "base64");
    form->size = model_info(call->served->model)->width;
    form->norm = 2;
    if (field(call->body, "encoding_format") && !form->is_base64 &&
        !field_is(call->body, "encoding_format", "float"))
        return fail(err, "\"encoding_format\" must be \"float\" or \"base64\"");
    return field_whole(call->body, "dimensions", 1, form->size, &form->size, err) &&
           field_whole(call->body, "embd_normalize", -1, MAX_NORM, &form->norm, err);
}

static void append_vector(struct buffer *out, const struct vector_form *form, float *vector) {
    const size_t size = (size_t)form->size;
    pooling_normalise(vector, size, (int)form->norm);
    if (!form->is_base64) {
        for (size_t i = 0; i < size; i++)
            buffer_printf(out, "%c%.9g", i ? ',' : '[', vector[i]);
        buffer_append_text(out, "]");
        return;
    }
    const int variant = sodium_base64_VARIANT_ORIGINAL;
    const size_t room = sodium_base64_encoded_len(size * sizeof *vector, variant);
    buffer_append_text(out, "\"");
    char *text = buffer_extend(out, room);
    if (!text)
        return;
    sodium_bin2base64(text, room, (const unsigned char *)vector, size * sizeof *vector, variant);
    text[room - 1] = '"';
}

/* As text, since millions of numbers would take far more memory as Jansson's values. */
static void reply(struct call *call, const struct vector_form *form, const struct job *job) {
    struct buffer *out = &call->content;
    if (!form->is_native) {
        const size_t n_tokens = BUFFER_COUNT(&job->request->tokens, int32_t);
        buffer_printf(out,
                      "{\"object\":\"list\",\"usage\":{\"prompt_tokens\":%zu,\"total_tokens\":%zu},"
                      "\"model\":",
                      n_tokens, n_tokens);
        json_append_text(out, json_build_text(call->served->name));
        buffer_append_text(out, ",\"data\":");
    }
    for (size_t i = 0; i < job->n_tasks; i++) {
        buffer_printf(out, "%c{\"object\":\"embedding\",\"index\":%zu,\"embedding\":%s",
                      i ? ',' : '[', i, form->is_native ? "[" : "");
        append_vector(out, form, job->vectors + i * model_info(call->served->model)->width);
        buffer_append_text(out, form->is_native ? "]}" : "}");
    }
    buffer_append_text(out, form->is_native ? "]" : "]}");
    call->status = HTTP_OK;
    call->content_type = JSON_TYPE;
}

static void handle(struct call *call, bool is_native) {
    struct vector_form form = {.is_native = is_native};
    struct api_request request = {0};
    struct job *job = NULL;
    struct error err;
    if (call->served->pooling == POOLING_NONE)
        call_refuse(call, HTTP_NOT_SUPPORTED,
                    "this server gives no embeddings; start it with --embeddings");
    else if (call->served->pooling == POOLING_RANK)
        call_refuse(call, HTTP_NOT_SUPPORTED,
                    "this server reranks, and gives no embeddings; ask /v1/rerank");
    else if (!read_form(&form, call, &err))
        call_refuse(call, HTTP_BAD_REQUEST, "%s", err.message);
    else if (service_read_request(call, api_request_read_embedding, &request) &&
             (job = service_submit(call, &request)) && job_await(job, call))
        reply(call, &form, job);
    service_withdraw(call->service, job);
    api_request_clear(&request);
}

void handle_embeddings(struct call *call) {
    handle(call, false);
}

void handle_native_embeddings(struct call *call) {
    handle(call, true);
}
