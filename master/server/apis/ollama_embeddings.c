/* /api/embed, and the older /api/embeddings. */
#include "master/server/answer/embeddings.h"
#include "master/server/apis/ollama.h"
#include "master/server/json_build.h"
#include "master/server/request/fields.h"

static void write_all(struct buffer *out, const struct vector_form *form, const struct job *job) {
    buffer_append_text(out, "{\"model\":");
    json_append_text(out, json_build_text(job->served->name));
    buffer_printf(out, ",\"prompt_eval_count\":%zu,\"embeddings\":",
                  BUFFER_COUNT(&job->request->tokens, int32_t));
    for (size_t i = 0; i < job->n_tasks; i++) {
        buffer_append_text(out, i ? "," : "[");
        embeddings_append(out, form, job, i);
    }
    buffer_append_text(out, "]}");
}

static void write_one(struct buffer *out, const struct vector_form *form, const struct job *job) {
    buffer_append_text(out, "{\"embedding\":");
    embeddings_append(out, form, job, 0);
    buffer_append_text(out, "}");
}

/* Such a request only loads the model. */
static bool is_empty(const json_t *body, const char *name) {
    const json_t *value = field(body, name);
    return !value || field_is(body, name, "") || (json_is_array(value) && !json_array_size(value));
}

void handle_ollama_embed(struct call *call) {
    bool truncates = true;
    struct error err;
    if (!field_flag(call->body, "truncate", &truncates, &err))
        call_refuse(call, HTTP_BAD_REQUEST, "%s", err.message);
    else if (is_empty(call->body, "input"))
        call_reply(
            call, HTTP_OK,
            json_pack("{so s[]}", "model", json_build_text(call->served->name), "embeddings"));
    else
        embeddings_handle(call, write_all, truncates);
}

/* This route's vector is not scaled. */
static bool translate_one(struct translation *t, struct error *err) {
    translation_set(t, "input", json_incref(field(t->from, "prompt")));
    translation_set(t, "embd_normalize", json_integer(-1));
    return field_check(t->from, "prompt", JSON_STRING, err);
}

void handle_ollama_one_embedding(struct call *call) {
    if (is_empty(call->body, "prompt"))
        call_reply(call, HTTP_OK, json_pack("{s[]}", "embedding"));
    else if (translation_apply(call, translate_one, NULL))
        embeddings_handle(call, write_one, true);
}
