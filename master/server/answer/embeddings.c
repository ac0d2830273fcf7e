#include "master/server/answer/embeddings.h"

#include <sodium.h>
#include <stdlib.h>

#include "master/server/json_build.h"
#include "master/server/request/fields.h"
#include "master/server/request/prompts.h"
#include "master/server/service/service.h"

enum { MAX_NORM = 64 };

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

void embeddings_append(struct buffer *out, const struct vector_form *form, const struct job *job,
                       size_t index) {
    float *vector = job->vectors + index * model_info(job->served->model)->width;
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

static void append_list(struct buffer *out, const struct vector_form *form, const struct job *job,
                        bool is_native) {
    for (size_t i = 0; i < job->n_tasks; i++) {
        buffer_printf(out, "%c{\"object\":\"embedding\",\"index\":%zu,\"embedding\":%s",
                      i ? ',' : '[', i, is_native ? "[" : "");
        embeddings_append(out, form, job, i);
        buffer_append_text(out, is_native ? "]}" : "}");
    }
    buffer_append_text(out, "]");
}

static void write_native(struct buffer *out, const struct vector_form *form,
                         const struct job *job) {
    append_list(out, form, job, true);
}

static void write_openai(struct buffer *out, const struct vector_form *form,
                         const struct job *job) {
    const size_t n_tokens = BUFFER_COUNT(&job->request->tokens, int32_t);
    buffer_printf(out,
                  "{\"object\":\"list\",\"usage\":{\"prompt_tokens\":%zu,\"total_tokens\":%zu},"
                  "\"model\":",
                  n_tokens, n_tokens);
    json_append_text(out, json_build_text(job->served->name));
    buffer_append_text(out, ",\"data\":");
    append_list(out, form, job, false);
    buffer_append_text(out, "}");
}

static bool read_texts(struct call *call, bool truncates, struct api_request *request) {
    if (!truncates)
        return service_read_request(call, api_request_read_embedding, request);
    struct error err;
    if (!api_request_read_embedding(request, call->served, call->body, &err))
        return call_refuse(call, HTTP_BAD_REQUEST, "%s", err.message);
    prompts_truncate(request, call->served->tokenizer,
                     monitor_tally(service_monitor(call->service)).n_context);
    return true;
}

void embeddings_handle(struct call *call, vectors_writer *write, bool truncates) {
    struct vector_form form = {0};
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
    else if (read_texts(call, truncates, &request) && (job = service_submit(call, &request)) &&
             job_await(job, call)) {
        write(&call->content, &form, job);
        call->status = HTTP_OK;
        call->content_type = JSON_TYPE;
    }
    service_withdraw(call->service, job);
    api_request_clear(&request);
}

void handle_embeddings(struct call *call) {
    embeddings_handle(call, write_openai, false);
}

void handle_native_embeddings(struct call *call) {
    embeddings_handle(call, write_native, false);
}
