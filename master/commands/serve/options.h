/* The flags of `shoal serve`. */
#pragma once

#include "master/commands/shared/draft_flags.h"
#include "master/commands/shared/grammar_flags.h"
#include "master/commands/shared/model_flags.h"
#include "master/commands/shared/reasoning_flags.h"
#include "master/commands/shared/sampling_flags.h"
#include "master/commands/shared/saving_flags.h"
#include "master/commands/shared/serving_flags.h"

struct serve_options {
    const char *host, *origins, *allowed_hosts;
    struct buffer api_keys, api_key_paths; /* of const char * */
    const char *key_path, *certificate_path, *log_path;
    uint32_t hides_page, hides_slots;
    uint32_t port, max_queued, idle_timeout_s;
    uint64_t max_body_bytes;
    double stop_timeout_s;
    struct saving_options saving;

    const char *models_folder, *presets_path;
    uint32_t max_loaded, loads_only_when_asked;
    char *const *arguments; /* for presets, which give way to them */

    const char *alias, *template_path, *template_variables, *encoding;
    int32_t n_predict;
    uint32_t reasoning_format; /* 0: none */
    bool puts_suffix_first, is_quiet, is_verbose;

    struct reasoning_options reasoning;
    struct grammar_options grammar;
    struct serving_options serving;
    struct model_options model;
    struct sampling_options sampling;
    struct draft_options drafts;
    struct cluster_options cluster;
};

/* The first few are for the server as a whole, and the others for each of its models. */
extern const struct flag_group serve_flag_groups[];
enum { N_SERVER_FLAG_GROUPS = 4 };

static inline bool serve_options_name_a_model(const struct serve_options *options) {
    return options->model.path || options->model.repository;
}

MUST_CHECK bool serve_options_check(const void *options, struct error *err);
