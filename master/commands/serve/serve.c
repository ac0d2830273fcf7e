/* shoal serve: the port opens first, so that clients are told while the model loads. Models and
 * connections have threads of their own, and the main one only passes signals on. */
#include <sodium.h>
#include <unistd.h>

#include "engine/base/units.h"
#include "master/commands/command.h"
#include "master/commands/serve/instance.h"
#include "master/commands/serve/model_list.h"
#include "master/commands/shared/runtime.h"
#include "master/server/http/http.h"
#include "master/server/http/port.h"
#include "master/server/models/residency.h"
#include "master/terminal/input.h"
#include "master/terminal/interrupt.h"

enum { SPARE_CONNECTIONS = 256 }; /* idle ones, and those that need no model */

struct server {
    const struct serve_options *options;
    struct access access;
    struct tls tls;
    struct saving_settings saving;
    struct model_list models;
    struct catalogue *catalogue;
    struct port port;
    struct http *http;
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

static bool read_tls_file(const char *flag, const char *path, struct buffer *text,
                          struct error *err) {
    return ((*path ||
             fail(err, "it is empty; to go without TLS, leave it out and unset its variable")) &&
            input_read_bytes(path, text, err)) ||
           fail_within(err, "%s", flag);
}

static bool read_tls(struct server *server, struct error *err) {
    struct tls *tls = &server->tls;
    tls->key_path = server->options->key_path;
    tls->certificate_path = server->options->certificate_path;
    return !tls->key_path ||
           (read_tls_file("--ssl-key-file", tls->key_path, &tls->key, err) &&
            read_tls_file("--ssl-cert-file", tls->certificate_path, &tls->certificate, err) &&
            tls_check(tls, err));
}

static bool open_store(struct server *server, struct error *err) {
    if (!saving_options_open(&server->options->saving, &server->saving, err))
        return false;
    server->saving.owners = BUFFER_ITEMS(&server->access.key_hashes, struct hash);
    server->saving.n_owners = BUFFER_COUNT(&server->access.key_hashes, struct hash);
    return true;
}

static bool make_catalogue(struct server *server, struct error *err) {
    const struct serve_options *options = server->options;
    const struct catalogue_settings settings = {
        .host = {.list = model_list_offer,
                 .context = &server->models,
                 .open = instance_open,
                 .load = instance_load,
                 .unload = instance_unload,
                 .close = instance_close},
        .is_pinned = serve_options_name_a_model(options),
        .saving = server->saving,
        .max_loaded = options->max_loaded,
        .max_queued = options->max_queued,
        .autoloads = !options->loads_only_when_asked,
        .user = {.notice = runtime_notice},
        .log = {.notice = options->is_quiet ? NULL : runtime_notice}};
    server->catalogue = catalogue_new(&settings, err);
    return server->catalogue;
}

static bool open_port(struct server *server, struct error *err) {
    const struct serve_options *options = server->options;
    if (!port_open(&server->port, options->host, (uint16_t)options->port, err))
        return false;
    server->access.origins = options->origins;
    server->access.hosts = options->allowed_hosts;
    server->access.own_host = options->host;
    server->access.is_on_network = !server->port.is_loopback;
    const struct http_settings http = {
        .catalogue = server->catalogue,
        .access = &server->access,
        .tls = options->key_path ? &server->tls : NULL,
        .max_body_bytes = options->max_body_bytes,
        .max_connections = port_connection_limit(model_list_most_parallel(&server->models) +
                                                 options->max_queued + SPARE_CONNECTIONS),
        .idle_timeout_s = options->idle_timeout_s,
        .hidden_routes =
            (options->hides_page ? ROUTE_PAGE : 0) | (options->hides_slots ? ROUTE_SLOTS : 0),
        .log = options->is_quiet ? NULL : terminal_event,
        .logs_polls = options->is_verbose};
    server->http = http_start(server->port.socket, &http, err);
    if (!server->http)
        return false;
    terminal_notice("listening on %s://%s", http.tls ? "https" : "http",
                    endpoint_name(&server->port.endpoint).text);
    if (!server->port.is_loopback && !access_needs_key(&server->access))
        terminal_warning("anyone who can reach this port can use the model; --api-key sets a key");
    return true;
}

static bool find_models(struct server *server, struct error *err) {
    const struct serve_options *options = server->options;
    if (!model_list_pull(&server->models, err))
        return false;
    const size_t count = catalogue_refresh(server->catalogue);
    if (count == 0)
        return fail(err, "there is no model that can run in %s",
                    options->models_folder  ? options->models_folder
                    : options->presets_path ? options->presets_path
                                            : "the cache; " NO_MODEL_MESSAGE);
    model_list_warn_of_unused(&server->models);
    if (!serve_options_name_a_model(options) && !options->is_quiet)
        terminal_notice("serving %zu model%s, which /v1/models lists", count, plural(count));
    return true;
}

/* As in other commands, a second Ctrl-C ends the process if the first has had no effect yet, and an
 * interrupt that breaks off the load stays pending, for the exit status. */
static bool run_models(struct catalogue *catalogue, struct error *err) {
    bool was_interrupted = false;
    while (!interrupt_await_input(residency_end_descriptor(catalogue))) {
        const int number = interrupt_take();
        was_interrupted |= number != 0;
        if (number && !residency_interrupt(catalogue) && number == SIGINT)
            _exit(STATUS_INTERRUPTED);
    }
    const bool ok = residency_check_end(catalogue, err);
    if (!ok && was_interrupted)
        interrupt_raise();
    return ok;
}

static bool start_and_run(struct catalogue *catalogue, struct error *err) {
    if (residency_start(catalogue, err))
        return run_models(catalogue, err);
    residency_interrupt(catalogue);
    return false;
}

static void server_free(struct server *server) {
    http_stop(server->http);
    catalogue_free(server->catalogue);
    store_free(server->saving.store);
    model_list_clear(&server->models);
    tls_clear(&server->tls);
    access_clear(&server->access);
}

static bool serve(const void *values, struct error *err) {
    const struct serve_options *options = values;
    struct server server = {.options = options};
    interrupt_catch();
    json_object_seed(0); /* before there are threads */
    const bool ok = (!options->log_path || terminal_copy_to(options->log_path, err) ||
                     fail_within(err, "--log-file")) &&
                    (sodium_init() >= 0 || fail(err, "libsodium cannot start")) &&
                    read_keys(&server, err) && read_tls(&server, err) && open_store(&server, err) &&
                    model_list_init(&server.models, options, err) && make_catalogue(&server, err) &&
                    open_port(&server, err) && find_models(&server, err) &&
                    start_and_run(server.catalogue, err);
    server_free(&server);
    return ok;
}

static void keep_arguments(void *options, char *const *arguments) {
    ((struct serve_options *)options)->arguments = arguments;
}

const struct command serve_command = {
    .name = "serve",
    .summary = "serve the OpenAI API and a web page",
    .usage = {"shoal serve", "[-m FILE | -hf REPO | --models-dir FOLDER] [options]",
              "Serves llama-server's HTTP API, which includes OpenAI's, to many clients at once. A "
              "page at / has a chat and a live picture of the cluster.",
              serve_flag_groups,
              "shoal serve -m model.gguf --rpc 192.168.1.20,192.168.1.21 --port 8081\n"
              "shoal serve -m model.gguf --host 0.0.0.0 --api-key-file keys.txt -np 16\n"
              "shoal serve --models-dir models --models-max 2"},
    .keep_arguments = keep_arguments,
    .options_size = sizeof(struct serve_options),
    .check = serve_options_check,
    .run = serve,
};
