/* Ollama's routes that describe models, and those that would manage them. */
#include <math.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>

#include "engine/quantise/mix.h"
#include "kernels/numbers.h"
#include "master/server/answer/infill.h"
#include "master/server/answer/shapes.h"
#include "master/server/apis/ollama.h"
#include "master/server/models/summary.h"

/* Editors compare it with the version that brought a feature, such as tools or /v1/messages. */
#define API_VERSION "0.14.0"
enum { MAX_SHOWN_BYTES = 4096 }; /* of a key's text; longer ones are templates and tokenizers */

static json_t *shape_size(uint64_t n_parameters) {
    const double count = (double)n_parameters;
    return count >= 1e9 ? json_sprintf("%.1fB", count / 1e9) : json_sprintf("%.2fM", count / 1e6);
}

static json_t *shape_details(const struct model_info *info, int64_t file_type) {
    char number[24];
    snprintf(number, sizeof number, "%lld", (long long)file_type);
    const struct mix *mix = mix_find(number);
    const struct format *format = format_get(info->main_format);
    return json_pack("{ss ss so s[o] so ss}", "parent_model", "", "format", "gguf", "family",
                     json_build_text(info->architecture), "families",
                     json_build_text(info->architecture), "parameter_size",
                     shape_size(info->n_parameters), "quantization_level",
                     mix      ? mix->name
                     : format ? format->name
                              : "unknown");
}

/* Clients only tell models apart by it, so it is of the name and the file's size and time. */
static json_t *shape_digest(const struct model_summary *model) {
    unsigned char hash[crypto_hash_sha256_BYTES];
    char text[sizeof model->name + 64];
    snprintf(text, sizeof text, "%s %llu %lld", model->name,
             (unsigned long long)model->info.weight_bytes, (long long)model->modified);
    crypto_hash_sha256(hash, (const unsigned char *)text, strlen(text));
    return json_string(sodium_bin2hex(text, sizeof text, hash, sizeof hash));
}

static json_t *shape_model(const struct model_summary *model) {
    return json_pack("{so so sI so so}", "name", json_build_text(model->name), "model",
                     json_build_text(model->name), "size", (json_int_t)model->info.weight_bytes,
                     "digest", shape_digest(model), "details",
                     shape_details(&model->info, model->file_type));
}

void handle_ollama_tags(struct call *call) {
    json_t *models = json_array();
    struct model_summary model;
    for (size_t i = 0; call_next_model(call, &i, &model);)
        models = json_build_append(models, json_build_set(shape_model(&model), "modified_at",
                                                          shape_ollama_time(model.modified)));
    call_reply(call, HTTP_OK, json_pack("{so}", "models", models));
}

/* No model is unloaded for being idle, so each expires in a far future. */
void handle_ollama_loaded(struct call *call) {
    json_t *models = json_array();
    struct model_summary model;
    for (size_t i = 0; call_next_model(call, &i, &model);)
        if (model.state == MODEL_LOADED)
            models = json_build_append(
                models, shape_joined(shape_model(&model),
                                     json_pack("{ss si sI}", "expires_at", "2999-01-01T00:00:00Z",
                                               "size_vram", 0, "context_length",
                                               (json_int_t)model.n_context)));
    call_reply(call, HTTP_OK, json_pack("{so}", "models", models));
}

static json_t *shape_value(const struct gguf_value *value) {
    struct error ignored;
    int64_t whole;
    double real;
    if (value->is_array)
        return json_null();
    if (value->type == GGUF_STRING)
        return value->strings->size > MAX_SHOWN_BYTES
                   ? json_null()
                   : json_build_bytes(value->strings->data, value->strings->size);
    if (gguf_integer_at(value, 0, &whole, &ignored))
        return value->type == GGUF_BOOL ? json_boolean(whole) : json_integer(whole);
    return gguf_float_at(value, 0, &real, &ignored) && isfinite(real) ? json_real(real)
                                                                      : json_null();
}

/* Editors size their prompts by ARCHITECTURE.context_length, so it is the server's if known. */
static json_t *shape_keys(const struct served *served, uint32_t n_context) {
    const struct model_info *info = model_info(served->model);
    size_t count;
    const struct gguf_value *values = gguf_values(model_gguf(served->model), &count);
    json_t *keys = json_pack("{sI}", "general.parameter_count", (json_int_t)info->n_parameters);
    for (size_t i = 0; i < count; i++) {
        json_t *name = json_build_bytes(values[i].key.data, values[i].key.size);
        keys = json_build_set(keys, json_string_value(name), shape_value(&values[i]));
        json_decref(name);
    }
    if (n_context == 0)
        return keys;
    char name[128];
    snprintf(name, sizeof name, "%s.context_length", info->architecture);
    return json_build_set(keys, name,
                          json_integer((json_int_t)min_size(n_context, info->longest_sequence)));
}

/* Any model can call tools, since they are explained to one whose template lacks them. */
static json_t *shape_capabilities(const struct served *served) {
    const bool answers = !model_info(served->model)->is_encoder;
    const bool thinks = chat_template_uses_harmony(served->template) ||
                        chat_template_mentions(served->template, served->form.markers->close);
    const bool embeds = served->pooling != POOLING_NONE && served->pooling != POOLING_RANK;
    return json_pack("[s* s* s* s* s*]", answers ? "completion" : NULL, answers ? "tools" : NULL,
                     answers && thinks ? "thinking" : NULL,
                     answers && infill_is_supported(served) ? "insert" : NULL,
                     embeds ? "embedding" : NULL);
}

/* Editors look for .Suffix in Ollama's own template, to learn that the model fills in. */
static json_t *shape_template(const struct served *served) {
    const struct buffer *source = chat_template_source(served->template);
    struct buffer text = {0};
    buffer_append(&text, source->data, source->size);
    if (infill_is_supported(served))
        buffer_append_text(&text, "{# .Prompt .Suffix #}");
    json_t *string = text.failed ? NULL : shape_text_from(&text, 0);
    buffer_free(&text);
    return string;
}

void handle_ollama_show(struct call *call) {
    const struct served *served = call->served;
    struct model_summary model;
    bool is_listed = false;
    for (size_t i = 0; !is_listed && call_next_model(call, &i, &model);)
        is_listed = strncmp(model.name, served->name, sizeof model.name - 1) == 0;
    if (!is_listed) {
        call_refuse(call, HTTP_NOT_FOUND, "the model is no longer listed");
        return;
    }
    const uint32_t n_context = model.state == MODEL_LOADED ? model.n_context : 0;
    call_reply(
        call, HTTP_OK,
        json_pack("{ss so so so so so so}", "modelfile", "", "parameters",
                  n_context ? json_sprintf("num_ctx %u", (unsigned)n_context) : json_string(""),
                  "template", shape_template(served), "details",
                  shape_details(&model.info, model.file_type), "model_info",
                  shape_keys(served, n_context), "capabilities", shape_capabilities(served),
                  "modified_at", shape_ollama_time(model.modified)));
}

void handle_ollama_version(struct call *call) {
    call_reply(call, HTTP_OK, json_pack("{ss}", "version", API_VERSION));
}

static const char no_management[] =
    "this is Shoal, which cannot pull, push, create, copy or delete models through Ollama's API; "
    "get one with `shoal pull`, and give it to `shoal serve`";

void handle_ollama_other(struct call *call) {
    call_refuse(call, HTTP_NOT_SUPPORTED, "%s", no_management);
}

/* /api/delete and /api/blobs have methods that no route takes, and never reach the handler. */
json_t *shape_ollama_other_refusal(const struct refusal *refusal) {
    return shape_ollama_refusal(refusal->status == HTTP_WRONG_METHOD
                                    ? &(struct refusal){.message = no_management}
                                    : refusal);
}
