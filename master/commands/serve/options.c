#include "master/commands/serve/options.h"

#include <jansson.h>

#include "master/commands/serve/model_search.h"
#include "master/commands/shared/encoding_flag.h"

enum { MAX_QUEUED = 10000, MAX_LOADED = 1000 };

static bool parse_object(const struct flag *flag, const char *text, void *field,
                         struct error *err) {
    json_t *value = json_loads(text, 0, NULL);
    const bool is_object = json_is_object(value);
    json_decref(value);
    return is_object ? flag_parse_text(flag, text, field, err)
                     : fail(err, "it takes a JSON object, such as '{\"enable_thinking\": false}'");
}

static const struct flag server_rows[] = {
    {"--host", "ADDRESS", "where to listen; 0.0.0.0 opens it to the network",
     FLAG_TEXT(struct serve_options, host), .initial = "127.0.0.1", .llama_scope = LLAMA_SERVER},
    {"--port", "N", "0 picks a free one", FLAG_UINT(struct serve_options, port, 0, UINT16_MAX),
     .initial = "8080"},
    {"--api-key", "KEY,...", "clients must give one of these",
     FLAG_TEXTS(struct serve_options, api_keys), .environment = "SHOAL_API_KEY", .is_guard = true},
    {"--api-key-file", "FILE", "or one of this file's lines, in which # starts a comment",
     FLAG_TEXTS(struct serve_options, api_key_paths), .is_guard = true},
    {"--ssl-key-file", "FILE", "serve HTTPS, with this private key in PEM form",
     FLAG_TEXT(struct serve_options, key_path), .is_guard = true},
    {"--ssl-cert-file", "FILE", "and this certificate, followed by those that vouch for it",
     FLAG_TEXT(struct serve_options, certificate_path), .is_guard = true},
    {"--allow-host", "NAME,...",
     "without a key, other names by which clients may call the server, such as a proxy's; * stands "
     "for any text",
     FLAG_LIST(struct serve_options, allowed_hosts)},
    {"--cors-origins, --cors", "ORIGIN,...", "other sites whose pages may use the API, or *",
     FLAG_LIST(struct serve_options, origins)},
    {"--no-webui, --no-ui", NULL, "serve no page",
     FLAG_SET(struct serve_options, hides_page, true)},
    {"--webui, --ui", NULL, NULL, FLAG_SET(struct serve_options, hides_page, false)},
    {"--no-slots", NULL, "do not show the answers under way at /slots",
     FLAG_SET(struct serve_options, hides_slots, true)},
    {"--slots", NULL, NULL, FLAG_SET(struct serve_options, hides_slots, false)},
    {"--max-queue", "N", "requests that may wait besides those of -np",
     FLAG_UINT(struct serve_options, max_queued, 0, MAX_QUEUED), .initial = "128"},
    {"--max-body", "SIZE", "the largest request", FLAG_SIZE(struct serve_options, max_body_bytes),
     .initial = "16M"},
    {"-to, --timeout", "SECONDS", "how long a client may neither send nor read",
     FLAG_UINT(struct serve_options, idle_timeout_s, 1, 86400), .initial = "60"},
    {"--stop-timeout", "SECONDS", "how long answers may go on after Ctrl-C or SIGTERM",
     FLAG_DOUBLE(struct serve_options, stop_timeout_s, 0, 86400), .initial = "30"},
    {"-v, --verbose, --log-verbose", NULL,
     "also log the requests for the page, /health, /metrics and the like",
     FLAG_SWITCH(struct serve_options, is_verbose)},
    {"--log-file", "FILE", "append the log to this file too",
     FLAG_TEXT(struct serve_options, log_path)},
    {"--log-disable", NULL, "print only the address, warnings and errors",
     FLAG_SWITCH(struct serve_options, is_quiet)},
    {0},
};

/* llama-server's that change neither an answer nor who may ask for one. */
static const struct flag harmless_rows[] = {
    {"--jinja, --metrics, -cb, --cont-batching, -nocb, --no-cont-batching, -kvu, --kv-unified, "
     "-no-kvu, --no-kv-unified, --no-context-shift, --cache-prompt, --cache-idle-slots, "
     "--no-cache-idle-slots, --repack, -nr, --no-repack, -dio, --direct-io, -ndio, --no-direct-io, "
     "--perf, --no-perf, --log-prefix, --no-log-prefix, --log-timestamps, --no-log-timestamps",
     NULL, NULL, FLAG_IGNORED},
    {"--no-mmproj, --no-mmproj-auto, --mmproj-offload, --no-mmproj-offload, --prefill-assistant, "
     "--no-skip-chat-parsing, -no-ag, --no-agent, --no-ui-mcp-proxy, --no-webui-mcp-proxy",
     NULL, NULL, FLAG_IGNORED},
    {"--threads-http, --cache-reuse, -dt, --defrag-thold, --poll, --poll-batch, -ctxcp, "
     "--ctx-checkpoints, --swa-checkpoints, -cms, --checkpoint-min-step, -sps, "
     "--slot-prompt-similarity, -lm, --load-mode, --tags",
     "X", NULL, FLAG_IGNORED},
    {0},
};

static const struct flag several_rows[] = {
    {"--models-dir", "FOLDER", "serve the GGUF files in this folder (default: the pulled models)",
     FLAG_TEXT(struct serve_options, models_folder)},
    {"--models-preset", "FILE", "an INI file with flags for each model",
     FLAG_TEXT(struct serve_options, presets_path)},
    {"--models-max", "N", "the most models that are loaded at once; 0 is no limit",
     FLAG_UINT(struct serve_options, max_loaded, 0, MAX_LOADED), .initial = "4"},
    {"--no-models-autoload", NULL, "load a model only on POST /models/load",
     FLAG_SET(struct serve_options, loads_only_when_asked, true)},
    {"--models-autoload", NULL, NULL, FLAG_SET(struct serve_options, loads_only_when_asked, false)},
    {0},
};

static const struct flag answer_rows[] = {
    {"-a, --alias", "NAME", "the model's name in replies (default: its file's)",
     FLAG_TEXT(struct serve_options, alias)},
    {"-n, --n-predict, --predict", "N", "the most tokens in any answer; -1 is no limit",
     FLAG_INT(struct serve_options, n_predict, -2, INT32_MAX), .initial = "-1"},
    {"--chat-template-file", "FILE", "a Jinja template in place of the model's",
     FLAG_TEXT(struct serve_options, template_path)},
    {"--chat-template-kwargs", "JSON", "variables for the template",
     FLAG_CUSTOM(struct serve_options, template_variables, const char *, parse_object),
     .repeat = FLAG_ONCE},
    {"--reasoning-format", "none|auto|deepseek",
     "none leaves thinking in the content; the others move it to reasoning_content",
     FLAG_CHOICE(struct serve_options, reasoning_format), .initial = "auto"},
    {"--spm-infill", NULL, "to fill in a gap, give the model what follows it first",
     FLAG_SWITCH(struct serve_options, puts_suffix_first)},
    {0},
};

const struct flag_group serve_flag_groups[] = {
    {"Server", server_rows, 0},
    {"Saved state", saving_flags, offsetof(struct serve_options, saving)},
    {NULL, saving_folder_flags, offsetof(struct serve_options, saving)},
    {"Several models, in place of -m or -hf", several_rows, 0},
    {"Answers", answer_rows, 0},
    {NULL, harmless_rows, 0},
    {NULL, reasoning_flags, offsetof(struct serve_options, reasoning)},
    {NULL, grammar_flags, offsetof(struct serve_options, grammar)},
    {NULL, encoding_flags, offsetof(struct serve_options, encoding)},
    {NULL, serving_flags, offsetof(struct serve_options, serving)},
    {NULL, pooling_flags, offsetof(struct serve_options, serving.pooling)},
    {"Model", model_flags, offsetof(struct serve_options, model)},
    {"Sampling, where a request does not say (a model's file may set other defaults)",
     sampling_flags, offsetof(struct serve_options, sampling)},
    {"Drafts", draft_flags, offsetof(struct serve_options, drafts)},
    {"Cluster", cluster_flags, offsetof(struct serve_options, cluster)},
    {0},
};

static bool check_several(const struct serve_options *options, struct error *err) {
    if (options->alias)
        return fail(err,
                    "--alias names one model; give -m or -hf too, or put it in a --models-preset");
    if (!options->models_folder && !options->presets_path && !model_search_finds_pulled())
        return fail(err, NO_MODEL_MESSAGE ", or --models-dir FOLDER");
    return cluster_options_check(&options->cluster, err);
}

static bool check_one(const struct serve_options *options, struct error *err) {
    if (options->models_folder || options->presets_path)
        return fail(err, "%s is for several models, and %s names one; give one of them",
                    options->models_folder ? "--models-dir" : "--models-preset",
                    options->model.path ? "-m" : "-hf");
    return model_options_check(&options->model, &options->cluster, err);
}

bool serve_options_check(const void *values, struct error *err) {
    const struct serve_options *options = values;
    if (options->allowed_hosts && strchr(options->allowed_hosts, '/'))
        return fail(err, "--allow-host takes names, not URLs; write it like llm.example.org");
    if (!options->key_path != !options->certificate_path)
        return fail(err, "TLS needs both --ssl-key-file and --ssl-cert-file");
    return (serve_options_name_a_model(options) ? check_one(options, err)
                                                : check_several(options, err)) &&
           grammar_options_check(&options->grammar, err) &&
           draft_options_check(&options->drafts, err);
}
