/* What `shoal run` is asked to do. */
#pragma once

#include "master/commands/shared/draft_flags.h"
#include "master/commands/shared/grammar_flags.h"
#include "master/commands/shared/model_flags.h"
#include "master/commands/shared/reasoning_flags.h"
#include "master/commands/shared/sampling_flags.h"
#include "master/commands/shared/saving_flags.h"

enum choice { CHOICE_NONE, CHOICE_YES, CHOICE_NO };

/* Given on the command line, or as a file. */
struct text_source {
    const char *text, *path;
};

struct run_options {
    struct text_source prompt, system;
    const char *template_path, *logits_path, *encoding;
    struct buffer stops; /* of const char * */
    int32_t n_predict;
    uint32_t conversation, escapes; /* enum choice */
    bool is_single_turn, shows_control_tokens, is_quiet;
    struct model_options model;
    struct sampling_options sampling;
    struct reasoning_options reasoning;
    struct grammar_options grammar;
    struct draft_options drafts;
    struct cluster_options cluster;
    struct saving_options saving;
};

extern const struct flag_group run_flag_groups[];

MUST_CHECK bool run_options_check(const void *options, struct error *err);

static inline bool text_source_is_given(const struct text_source *source) {
    return source->text || source->path;
}
bool run_options_steer_thinking(const struct run_options *options); /* which needs a template */
