#include "master/server/http/model_routes.h"

#include <string.h>

#include "master/server/answer/shapes.h"
#include "master/server/http/model_choice.h"
#include "master/server/json_build.h"
#include "master/server/models/residency.h"

static struct tally tally_of(const struct call *call) {
    return monitor_tally(service_monitor(call->service));
}

/* These need no key, so they show neither a path nor why a load has failed. */
static json_t *describe_model(const struct model_summary *model) {
    static const char *const states[] = {
        [MODEL_UNLOADED] = "unloaded", [MODEL_LOADING] = "loading", [MODEL_LOADED] = "loaded"};
    const struct model_info *info = &model->info;
    const bool has_failed = model->has_failed && model->state == MODEL_UNLOADED;
    return json_pack(
        "{so ss sI ss s{ss so*} s{si so* si si sI sI}}", "id", json_build_text(model->name),
        "object", "model", "created", (json_int_t)model->created, "owned_by", "shoal", "status",
        "value", states[model->state], "failed", has_failed ? json_true() : NULL, "meta", "n_vocab",
        (int)info->n_vocab, "n_ctx", model->n_context ? json_integer(model->n_context) : NULL,
        "n_ctx_train", (int)info->trained_context, "n_embd", (int)info->width, "n_params",
        (json_int_t)info->n_parameters, "size", (json_int_t)info->weight_bytes);
}

void handle_model(struct call *call) {
    struct model_summary model;
    if (!catalogue_choose(call, call->path + strlen("/v1/models/")))
        return;
    catalogue_describe(call, &model);
    call_reply(call, HTTP_OK, describe_model(&model));
}

void handle_models(struct call *call) {
    json_t *data = json_array(), *models = json_array();
    struct model_summary model;
    for (size_t i = 0; call_next_model(call, &i, &model);) {
        data = json_build_append(data, describe_model(&model));
        models = json_build_append(
            models, json_pack("{so so s[s]}", "name", json_build_text(model.name), "model",
                              json_build_text(model.name), "capabilities", model.capability));
    }
    call_reply(call, HTTP_OK,
               json_pack("{ss so so}", "object", "list", "data", data, "models", models));
}

static void reply_with_success(struct call *call) {
    call_reply(call, HTTP_OK, json_pack("{sb}", "success", true));
}

/* Its model has been loaded for it, as for any other call. */
void handle_load(struct call *call) {
    reply_with_success(call);
}

void handle_unload(struct call *call) {
    if (!model_choose(call))
        return;
    call_drop_body(call);
    if (residency_unload(call))
        reply_with_success(call);
}

/* With several models, the server is well whatever is loaded, unless one is asked about. */
void handle_health(struct call *call) {
    const bool is_pinned = catalogue_is_pinned(call->catalogue);
    if ((is_pinned || call->query.model) && !model_choose(call))
        return;
    const enum phase phase =
        call->service ? tally_of(call).phase : catalogue_phase(call->catalogue);
    if (phase == PHASE_READY)
        call_reply(call, HTTP_OK, json_pack("{ss}", "status", "ok"));
    else
        call_refuse(call, HTTP_UNAVAILABLE, "%s is %s",
                    call->service && !is_pinned ? call->model_name : "the server",
                    phase_name(phase));
}

void handle_props(struct call *call) {
    const struct served *served = call->served;
    call_reply(call, HTTP_OK,
               json_pack("{s{si so} si so so so so so s{sb sb} ss}", "default_generation_settings",
                         "n_ctx", (int)tally_of(call).n_context, "params",
                         shape_sampling(&served->sampling, served->max_tokens), "total_slots",
                         (int)served->n_parallel, "model_alias", json_build_text(served->name),
                         "model_path", json_build_text(gguf_path(model_gguf(served->model))),
                         "chat_template",
                         shape_text_from(chat_template_source(served->template), 0), "bos_token",
                         shape_token_text(served, tokenizer_bos(served->tokenizer)), "eos_token",
                         shape_token_text(served, tokenizer_eos(served->tokenizer)), "modalities",
                         "vision", false, "audio", false, "build_info", "shoal-" SHOAL_VERSION));
}

/* The one that was used last of those that are loaded or loading. False if there is none. */
static bool find_latest(const struct call *call, struct model_summary *latest) {
    struct model_summary model;
    bool is_found = false;
    for (size_t i = 0; catalogue_next(call->catalogue, &i, &model);)
        if (model.state != MODEL_UNLOADED && (!is_found || model.used_at > latest->used_at)) {
            *latest = model;
            is_found = true;
        }
    return is_found;
}

void handle_cluster(struct call *call) {
    const enum phase phase = catalogue_phase(call->catalogue);
    struct model_summary model;
    if (call->query.model && phase != PHASE_LOADING) {
        if (!model_choose(call))
            return;
        catalogue_describe(call, &model);
    } else if (!find_latest(call, &model)) {
        call_reply(call, HTTP_OK,
                   monitor_report_nothing(phase == PHASE_READY ? PHASE_UNLOADED : phase));
        return;
    }
    call_reply(call, HTTP_OK,
               json_build_set(monitor_report(service_monitor(model.service)), "model",
                              json_build_text(model.name)));
}
