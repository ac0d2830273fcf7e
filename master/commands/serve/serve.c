/* shoal serve: the port opens first, so that clients are told while the model loads. */
#include <sodium.h>

#include "kernels/numbers.h"
#include "master/commands/command.h"
#include "master/commands/serve/options.h"
#include "master/commands/shared/model_file.h"
#include "master/commands/shared/runtime.h"
#include "master/server/http/http.h"
#include "master/server/http/port.h"
#include "master/server/service/service.h"
#include "master/terminal/input.h"
#include "master/terminal/interrupt.h"

enum { SPARE_CONNECTIONS = 256 }; /* idle ones, and those that need no model */

struct server {
    const struct serve_options *options;
    struct access access;
    struct service *service;
    struct port port;
    struct http *http;

    struct model_file file;
    struct tokenizer *tokenizer;
    struct chat_template *template;
    json_t *template_variables;
    struct served served;
    struct runtime runtime;
};

static bool read_key_file(struct server *server, const char *path, struct error *err) {
    struct buffer text = {0};
    const bool ok = input_read_text(path, server->options->encoding, &text, err) &&
                    (access_add_key_file(&server->access, buffer_text(&text), err) ||
                     fail_within(err, "%s", path));
    buffer_free(&text);
    return ok;
}

/* An empty value is most often a secret that failed to arrive. */
static bool read_keys(struct server *server, struct error *err) {
    const struct buffer *lists = &server->options->api_keys,
                        *paths = &server->options->api_key_paths;
    for (size_t i = 0; i < BUFFER_COUNT(lists, const char *); i++)
        if (!access_add_key_list(&server->access, BUFFER_ITEMS(lists, const char *)[i], err))
            return fail_within(err, "--api-key");
    for (size_t i = 0; i < BUFFER_COUNT(paths, const char *); i++) {
        const char *path = BUFFER_ITEMS(paths, const char *)[i];
        if (*path && !read_key_file(server, path, err))
            return false;
    }
    if (access_needs_key(&server->access) || lists->size + paths->size == 0)
        return true;
    return fail(err, "%s: " NO_KEY_MESSAGE "; to go without keys, leave the flag out and unset %s",
                lists->size ? "--api-key" : "--api-key-file",
                lists->size ? "SHOAL_API_KEY and LLAMA_API_KEY" : "LLAMA_ARG_API_KEY_FILE");
}

static bool open_port(struct server *server, struct error *err) {
    const struct serve_options *options = server->options;
    const struct service_settings settings = {.n_parallel =
                                                  serving_most_parallel(&options->serving),
                                              .max_queued = options->max_queued,
                                              .stop_timeout_s = options->stop_timeout_s,
                                              .user = {.notice = runtime_notice},
                                              .take_interrupt = interrupt_take,
                                              .interrupt = interrupt_raise};
    server->service = service_new(&settings, err);
    if (!server->service || !port_open(&server->port, options->host, (uint16_t)options->port, err))
        return false;
    server->access.origins = options->origins;
    server->access.hosts = options->allowed_hosts;
    server->access.own_host = options->host;
    server->access.is_on_network = !server->port.is_loopback;
    const struct http_settings http = {
        .served = &server->served,
        .service = server->service,
        .access = &server->access,
        .max_body_bytes = options->max_body_bytes,
        .max_connections =
            port_connection_limit(settings.n_parallel + options->max_queued + SPARE_CONNECTIONS),
        .idle_timeout_s = options->idle_timeout_s,
        .hides_page = options->hides_page};
    server->http = http_start(server->port.socket, &http, err);
    if (!server->http)
        return false;
    terminal_notice("listening on http://%s", endpoint_name(&server->port.endpoint).text);
    if (!server->port.is_loopback && !access_needs_key(&server->access))
        terminal_warning("anyone who can reach this port can use the model; --api-key sets a key");
    return true;
}

static bool open_model(struct server *server, struct error *err) {
    const struct serve_options *options = server->options;
    if (!model_file_open(&server->file, options->model.path, options->model.repository, err))
        return false;
    const struct gguf *gguf = server->file.gguf;
    struct sampler_settings sampling;
    server->tokenizer = tokenizer_new(gguf, err);
    if (!server->tokenizer ||
        !sampling_options_settings(&options->sampling, gguf, server->tokenizer, &sampling, err))
        return false;
    /* Without a seed, each answer draws its own. */
    sampling.seed = (uint32_t)(int64_t)flag_value_or(options->sampling.seed, SAMPLER_RANDOM_SEED);
    server->template = model_file_template(&server->file, server->tokenizer, options->template_path,
                                           options->encoding, err);
    if (options->template_variables)
        server->template_variables = json_loads(options->template_variables, 0, NULL);
    server->served = (struct served){
        .model = server->file.model,
        .tokenizer = server->tokenizer,
        .template = server->template,
        .alias = options->alias,
        .template_variables = server->template_variables,
        .sampling = sampling,
        .max_tokens = options->n_predict < 0 ? SIZE_MAX : (size_t)options->n_predict,
        .splits_thinking = options->reasoning_format != 0};
    return server->template && served_complete(&server->served, err);
}

static bool load_model(struct server *server, struct error *err) {
    const struct serve_options *options = server->options;
    struct cluster_settings settings = model_options_settings(&options->model, &options->cluster);
    settings.speed_use = SPEEDS_TO_PACE;
    settings.on_change.call = service_note_change;
    settings.on_change.context = server->service;
    if (!serving_options_apply(&options->serving, server->file.model, &server->served.pooling,
                               &settings, err) ||
        (server->served.pooling == POOLING_RANK &&
         !pooling_flag_open_ranker(&server->served.ranker, server->file.model, server->tokenizer,
                                   err)) ||
        !drafts_plan(&server->runtime.drafts, &options->drafts, server->file.model, &settings,
                     err) ||
        !runtime_plan(&server->runtime, server->file.model, &settings, err))
        return false;
    server->served.n_parallel = serving_planned_parallel(server->runtime.cluster);
    service_limit_parallel(server->service, server->served.n_parallel);
    if (!options->is_quiet)
        runtime_print_plan(&server->runtime);
    if (!runtime_load(&server->runtime, err))
        return false;
    if (!options->is_quiet)
        terminal_line(STYLE_DIM, "loaded in %.2f s", server->runtime.load_seconds);
    return true;
}

static void server_free(struct server *server) {
    http_stop(server->http);
    runtime_stop(&server->runtime);
    service_free(server->service);
    classifier_free(server->served.ranker.classifier);
    served_clear(&server->served);
    json_decref(server->template_variables);
    chat_template_free(server->template);
    tokenizer_free(server->tokenizer);
    model_file_close(&server->file);
    access_clear(&server->access);
}

static bool serve(const void *options, struct error *err) {
    struct server server = {.options = options};
    interrupt_catch();
    json_object_seed(0); /* before there are threads */
    const bool ok = (sodium_init() >= 0 || fail(err, "libsodium cannot start")) &&
                    read_keys(&server, err) && open_port(&server, err) &&
                    open_model(&server, err) && load_model(&server, err);
    if (ok)
        service_run(server.service, server.runtime.cluster, server.runtime.scheduler);
    server_free(&server);
    return ok;
}

const struct command serve_command = {
    .name = "serve",
    .summary = "serve the OpenAI API and a web page",
    .usage = {"shoal serve", "(-m FILE | -hf REPO) [options]",
              "Serves llama-server's HTTP API, which includes OpenAI's, to many clients at once. A "
              "page at / has a chat and a live picture of the cluster.",
              serve_flag_groups,
              "shoal serve -m model.gguf --rpc 192.168.1.20,192.168.1.21 --port 8081\n"
              "shoal serve -m model.gguf --host 0.0.0.0 --api-key-file keys.txt -np 16"},
    .options_size = sizeof(struct serve_options),
    .check = serve_options_check,
    .run = serve,
};
