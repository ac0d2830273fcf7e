#include "master/server/http/routes.h"

#include <string.h>

#include "kernels/numbers.h"
#include "master/server/answer/routes.h"
#include "master/server/apis/routes.h"
#include "master/server/http/metrics.h"
#include "master/server/http/model_routes.h"
#include "master/server/http/slots.h"
#include "master/server/http/text_routes.h"
#include "master/server/models/catalogue.h"
#include "master/server/page.h"

static const char loading[] = "Loading model"; /* clients of llama-server look for these words */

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

enum { WATCHED = ROUTE_NO_MODEL | ROUTE_POLLED };

static const struct route page = {.path = "/",
                                  .handle = handle_page,
                                  .traits = WATCHED | ROUTE_PUBLIC | ROUTE_EARLY | ROUTE_PAGE};
static const struct route own_routes[] = {
    {"/tokenize", handle_tokenize, .traits = ROUTE_POST},
    {"/detokenize", handle_detokenize, .traits = ROUTE_POST},
    {"/apply-template", handle_apply_template, .traits = ROUTE_POST},
    {"/v1/models", handle_models, .traits = ROUTE_NO_MODEL | ROUTE_PUBLIC},
    {"/models", handle_models, .traits = WATCHED | ROUTE_PUBLIC},
    {"/v1/models/", handle_model, .traits = ROUTE_NO_MODEL | ROUTE_PUBLIC},
    {"/models/load", handle_load, .traits = ROUTE_POST | ROUTE_LOADS},
    {"/models/unload", handle_unload, .traits = ROUTE_POST | ROUTE_NO_MODEL},
    {"/health", handle_health, .traits = WATCHED | ROUTE_PUBLIC},
    {"/v1/health", handle_health, .traits = WATCHED | ROUTE_PUBLIC},
    {"/props", handle_props, .traits = 0},
    {"/metrics", handle_metrics, .traits = WATCHED | ROUTE_EARLY},
    {"/cluster", handle_cluster, .traits = WATCHED | ROUTE_EARLY},
    {"/slots", handle_slots, .traits = ROUTE_POLLED | ROUTE_SLOTS},
    {"/slots/", handle_slot_action, .traits = ROUTE_POST | ROUTE_SLOTS},
    {0},
};

const struct route *route_find(const char *path) {
    static const struct route *const tables[] = {answer_routes, api_routes, own_routes, NULL};
    for (size_t i = 0; tables[i]; i++)
        for (const struct route *route = tables[i]; route->path; route++) {
            const size_t size = strlen(route->path);
            if (strncmp(path, route->path, size) == 0 && (!path[size] || path[size - 1] == '/'))
                return route;
        }
    return find_page_file(path) ? &page : NULL;
}

bool route_is_open(const struct route *route, struct call *call) {
    return route->traits & ROUTE_EARLY || catalogue_phase(call->catalogue) != PHASE_LOADING ||
           call_refuse(call, HTTP_UNAVAILABLE, "%s", loading);
}
