#include "master/server/http/routes.h"

#include <string.h>

#include "kernels/numbers.h"
#include "master/server/answer/routes.h"
#include "master/server/answer/shapes.h"
#include "master/server/apis/routes.h"
#include "master/server/http/metrics.h"
#include "master/server/http/text_routes.h"
#include "master/server/page.h"
#include "master/server/service/service.h"

static const char loading[] = "Loading model"; /* clients of llama-server look for these words */

static struct tally tally_of(const struct call *call) {
    return monitor_tally(service_monitor(call->service));
}

static void handle_health(struct call *call) {
    const enum phase phase = tally_of(call).phase;
    if (phase == PHASE_READY)
        call_reply(call, HTTP_OK, json_pack("{ss}", "status", "ok"));
    else
        call_refuse(call, HTTP_UNAVAILABLE, "the server is %s", phase_name(phase));
}

static json_t *describe_model(const struct call *call) {
    const struct served *served = call->served;
    const struct model_info *info = model_info(served->model);
    return json_pack("{so ss sI ss s{si si si si sI sI}}", "id", json_build_text(served->name),
                     "object", "model", "created", (json_int_t)served->started, "owned_by", "shoal",
                     "meta", "n_vocab", (int)info->n_vocab, "n_ctx", (int)tally_of(call).n_context,
                     "n_ctx_train", (int)info->trained_context, "n_embd", (int)info->width,
                     "n_params", (json_int_t)info->n_parameters, "size",
                     (json_int_t)info->weight_bytes);
}

static void handle_model(struct call *call) {
    call_reply(call, HTTP_OK, describe_model(call));
}

static void handle_models(struct call *call) {
    const char *name = call->served->name;
    const char *capability = !model_info(call->served->model)->is_encoder ? "completion"
                             : call->served->pooling == POOLING_RANK      ? "rerank"
                                                                          : "embedding";
    call_reply(call, HTTP_OK,
               json_pack("{ss s[o] s[{so so s[s]}]}", "object", "list", "data",
                         describe_model(call), "models", "name", json_build_text(name), "model",
                         json_build_text(name), "capabilities", capability));
}

static void handle_props(struct call *call) {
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

static void handle_cluster(struct call *call) {
    call_reply(call, HTTP_OK, monitor_report(service_monitor(call->service)));
}

static const struct page_file *find_page_file(const char *path) {
    const char *name = strcmp(path, "/") == 0 ? "index.html" : path + (*path == '/');
    for (const struct page_file *file = page_files; file->name; file++)
        if (strcmp(name, file->name) == 0)
            return file;
    return NULL;
}

static void handle_page(struct call *call) {
    static const char *const types[][2] = {{".html", "text/html; charset=utf-8"},
                                           {".css", "text/css; charset=utf-8"},
                                           {".js", "text/javascript; charset=utf-8"},
                                           {".svg", "image/svg+xml"}};
    const struct page_file *file = find_page_file(call->path);
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (strcmp(strrchr(file->name, '.'), types[i][0]) == 0)
            call->content_type = types[i][1];
    buffer_append(&call->content, file->bytes, file->size);
    call->status = HTTP_OK;
}

static const struct route page = {
    .path = "/", .handle = handle_page, .traits = ROUTE_PUBLIC | ROUTE_EARLY | ROUTE_PAGE};
static const struct route own_routes[] = {
    {"/tokenize", handle_tokenize, .traits = ROUTE_POST},
    {"/detokenize", handle_detokenize, .traits = ROUTE_POST},
    {"/apply-template", handle_apply_template, .traits = ROUTE_POST},
    {"/v1/models", handle_models, .traits = ROUTE_PUBLIC},
    {"/models", handle_models, .traits = ROUTE_PUBLIC},
    {"/v1/models/", handle_model, .traits = ROUTE_PUBLIC},
    {"/health", handle_health, .traits = ROUTE_PUBLIC},
    {"/v1/health", handle_health, .traits = ROUTE_PUBLIC},
    {"/props", handle_props, .traits = 0},
    {"/metrics", handle_metrics, .traits = ROUTE_EARLY},
    {"/cluster", handle_cluster, .traits = ROUTE_EARLY},
    {0},
};

const struct route *route_find(const char *path) {
    static const struct route *const tables[] = {answer_routes, api_routes, own_routes};
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        for (const struct route *route = tables[i]; route->path; route++) {
            const size_t size = strlen(route->path);
            if (strncmp(path, route->path, size) == 0 && (!path[size] || path[size - 1] == '/'))
                return route;
        }
    return find_page_file(path) ? &page : NULL;
}

bool route_is_open(const struct route *route, struct call *call) {
    return route->traits & ROUTE_EARLY || tally_of(call).phase != PHASE_LOADING ||
           call_refuse(call, HTTP_UNAVAILABLE, "%s", loading);
}
