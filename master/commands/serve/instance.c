#include "master/commands/serve/instance.h"

#include <stdlib.h>
#include <string.h>

#include "master/commands/serve/options.h"
#include "master/commands/shared/model_file.h"
#include "master/commands/shared/runtime.h"

struct instance {
    struct served served; /* first, as it stands for the whole */
    const struct serve_options *options;
    char *name; /* if the server has several models */
    struct model_file file;
    struct tokenizer *tokenizer;
    struct chat_template *template;
    json_t *template_variables;
    struct grammar_source grammar;
    struct cluster_settings settings;
    struct runtime runtime;
};

static bool prepare_answers(struct instance *instance, struct error *err) {
    const struct serve_options *options = instance->options;
    const struct gguf *gguf = instance->file.gguf;
    struct sampler_settings sampling;
    instance->tokenizer = tokenizer_new(gguf, err);
    if (!instance->tokenizer ||
        !sampling_options_settings(&options->sampling, gguf, instance->tokenizer, &sampling, err))
        return false;
    /* Without a seed, each answer draws its own. */
    sampling.seed = (uint32_t)(int64_t)flag_value_or(options->sampling.seed, SAMPLER_RANDOM_SEED);
    instance->template = model_file_template(&instance->file, instance->tokenizer,
                                             options->template_path, options->encoding, err);
    if (options->template_variables)
        instance->template_variables = json_loads(options->template_variables, 0, NULL);
    instance->served = (struct served){
        .model = instance->file.model,
        .tokenizer = instance->tokenizer,
        .template = instance->template,
        .alias = instance->name ? instance->name : options->alias,
        .template_variables = instance->template_variables,
        .sampling = sampling,
        .max_tokens = options->n_predict < 0 ? SIZE_MAX : (size_t)options->n_predict,
        .splits_thinking = options->reasoning_format != 0,
        .puts_suffix_first = options->puts_suffix_first,
        .reasoning = reasoning_options_settings(&options->reasoning)};
    return instance->template && served_complete(&instance->served, err);
}

/* It is compiled once here, so that a wrong one stops the start and not each request. */
static bool prepare_grammar(struct instance *instance, struct error *err) {
    struct grammar_source *source = &instance->grammar;
    if (!grammar_source_read(source, &instance->options->grammar, instance->options->encoding, err))
        return false;
    if (!source->origin)
        return true;
    instance->served.schema = source->schema;
    instance->served.gbnf = source->schema ? NULL : &source->gbnf;
    struct grammar grammar = {0};
    const bool ok = grammar_source_compile(source, &instance->served.lexicon, &grammar, err);
    grammar_clear(&grammar);
    return ok;
}

static bool prepare_plan(struct instance *instance, struct error *err) {
    const struct serve_options *options = instance->options;
    struct served *served = &instance->served;
    struct cluster_settings *settings = &instance->settings;
    struct serving_options serving = options->serving;
    serving.follows_file = instance->name != NULL;
    *settings = model_options_settings(&options->model, &options->cluster);
    settings->speed_use = SPEEDS_TO_PACE;
    settings->moves_while_busy = true;
    settings->leaves_room = instance->name && options->max_loaded != 1;
    enum pooling own;
    settings->makes_do = model_info(served->model)->is_encoder ||
                         (pooling_of_model(served->model, &own, &(struct error){""}) && own);
    return serving_options_apply(&serving, served->model, &served->pooling, settings, err) &&
           (served->pooling != POOLING_RANK ||
            pooling_flag_open_ranker(&served->ranker, served->model, instance->tokenizer, err));
}

struct served *instance_open(const struct model_source *source, struct error *err) {
    struct instance *instance = calloc(1, sizeof *instance);
    if (!instance) {
        error_set(err, "out of memory");
        return NULL;
    }
    instance->options = source->options;
    if ((!source->has_siblings || (instance->name = strdup(source->name)) || fail_no_memory(err)) &&
        model_file_open(&instance->file, source->path, NULL, err) &&
        prepare_answers(instance, err) && prepare_grammar(instance, err) &&
        prepare_plan(instance, err))
        return &instance->served;
    instance_close(&instance->served);
    return NULL;
}

bool instance_load(struct served *served, struct model_load *load, struct error *err) {
    struct instance *instance = (struct instance *)served;
    const struct serve_options *options = instance->options;
    struct runtime *runtime = &instance->runtime;
    struct cluster_settings settings = instance->settings;
    settings.remote.interrupted = service_interrupted(load->service);
    settings.on_change.call = service_note_change;
    settings.on_change.context = load->service;
    settings.remote.siblings = load->siblings;
    settings.remote.quorum = instance->name ? QUORUM_NONE : QUORUM_ONE;
    settings.remote.waits_since = instance->name ? load->server_started_at : 0;
    runtime->saving = load->saving;
    runtime->label = instance->name;
    if (instance->name && !options->is_quiet)
        terminal_notice("loading %s", instance->name);
    if (!drafts_plan(&runtime->drafts, &options->drafts, instance->file.model, &settings, err) ||
        !runtime_plan(runtime, served->model, &settings, err))
        return false;
    served->n_parallel = serving_planned_parallel(&options->serving, runtime->cluster);
    if (!options->is_quiet)
        runtime_print_plan(runtime);
    if (!runtime_load(runtime, err))
        return false;
    if (!options->is_quiet)
        terminal_line(STYLE_DIM, "loaded in %.2f s", runtime->load_seconds);
    load->cluster = runtime->cluster;
    load->scheduler = runtime->scheduler;
    load->draft_cluster = runtime->drafts.cluster;
    return true;
}

void instance_unload(struct served *served) {
    runtime_stop(&((struct instance *)served)->runtime);
}

void instance_close(struct served *served) {
    struct instance *instance = (struct instance *)served;
    classifier_free(served->ranker.classifier);
    served_clear(served);
    json_decref(instance->template_variables);
    grammar_source_clear(&instance->grammar);
    chat_template_free(instance->template);
    tokenizer_free(instance->tokenizer);
    model_file_close(&instance->file);
    free(instance->name);
    free(instance);
}
