#include "master/commands/run/options.h"

#include <unistd.h>

#include "master/commands/shared/encoding_flag.h"

static const struct flag rows[] = {
    {"-p, --prompt", "TEXT", "the prompt", FLAG_TEXT(struct run_options, prompt.text)},
    {"-f, --file, --prompt-file", "FILE", "the prompt, from a file",
     FLAG_TEXT(struct run_options, prompt.path)},
    {"-sys, --system-prompt", "TEXT", "the system message",
     FLAG_TEXT(struct run_options, system.text)},
    {"-sysf, --system-prompt-file", "FILE", "the system message, from a file",
     FLAG_TEXT(struct run_options, system.path)},
    {"-n, --n-predict, --predict", "N", "the most tokens in an answer; -1 is no limit",
     FLAG_INT(struct run_options, n_predict, -2, INT32_MAX), .initial = "-1"},
    {"-r, --reverse-prompt", "TEXT", "end an answer once it has this text; may be repeated",
     FLAG_TEXTS(struct run_options, stops)},
    {"-no-cnv, --no-conversation", NULL, "continue the raw text, without a chat template",
     FLAG_SET(struct run_options, conversation, CHOICE_NO)},
    {"-cnv, --conversation, -i, --interactive", NULL,
     "always use a template, and on a terminal chat on after the prompt",
     FLAG_SET(struct run_options, conversation, CHOICE_YES)},
    {"-st, --single-turn", NULL, "leave after one answer",
     FLAG_SWITCH(struct run_options, is_single_turn)},
    {"--chat-template-file", "FILE", "a Jinja template in place of the model's",
     FLAG_TEXT(struct run_options, template_path)},
    {"-e, --escape", NULL, "expand \\n, \\t, \\xNN and the like in files too, not only -p and -sys",
     FLAG_SET(struct run_options, escapes, CHOICE_YES)},
    {"--no-escape", NULL, "leave backslashes as they are",
     FLAG_SET(struct run_options, escapes, CHOICE_NO)},
    {"-sp, --special", NULL, "print control tokens too",
     FLAG_SWITCH(struct run_options, shows_control_tokens)},
    {"--logits-out", "FILE", "save each generated token's raw logits as a float32 .npy",
     FLAG_TEXT(struct run_options, logits_path)},
    {"--log-disable, --no-perf", NULL, "print only warnings and errors on stderr",
     FLAG_SWITCH(struct run_options, is_quiet)},
    {"--jinja, --no-display-prompt, --simple-io, --perf, --no-context-shift", NULL, NULL,
     FLAG_IGNORED},
    {"-co, --color", "[on|off|auto]", NULL, FLAG_IGNORED},
    {0},
};

const struct flag_group run_flag_groups[] = {
    {"Prompt and answer", rows, 0},
    {NULL, reasoning_flags, offsetof(struct run_options, reasoning)},
    {NULL, grammar_flags, offsetof(struct run_options, grammar)},
    {NULL, encoding_flags, offsetof(struct run_options, encoding)},
    {"Model", model_flags, offsetof(struct run_options, model)},
    {"Sampling (a model's file may set other defaults)", sampling_flags,
     offsetof(struct run_options, sampling)},
    {"Drafts", draft_flags, offsetof(struct run_options, drafts)},
    {"Cluster", cluster_flags, offsetof(struct run_options, cluster)},
    {NULL, saving_flags, offsetof(struct run_options, saving)},
    {0},
};

bool run_options_steer_thinking(const struct run_options *options) {
    const struct reasoning_options *reasoning = &options->reasoning;
    return reasoning->mode != REASONING_AUTO || reasoning->effort || reasoning->budget >= 0;
}

static bool check_raw_text(const struct run_options *options, struct error *err) {
    if (text_source_is_given(&options->system) || options->template_path)
        return fail(err, "-no-cnv continues raw text, so it has no use for %s; drop one of them",
                    options->template_path ? "a chat template" : "a system message");
    if (run_options_steer_thinking(options))
        return fail(err, "-no-cnv continues raw text, so it has no use for the --reasoning flags; "
                         "drop one of them");
    if (!text_source_is_given(&options->prompt) && isatty(STDIN_FILENO))
        return fail(err, "-no-cnv needs a text to continue; give -p TEXT or -f FILE, or pipe it");
    return true;
}

bool run_options_check(const void *values, struct error *err) {
    const struct run_options *options = values;
    if (!model_options_check(&options->model, &options->cluster, err) ||
        !draft_options_check(&options->drafts, err) ||
        !grammar_options_check(&options->grammar, err))
        return false;
    if (options->reasoning.budget > 0 && grammar_options_count(&options->grammar) > 0)
        return fail(err, "a grammar or a schema describes the whole answer, so it has no use for "
                         "--reasoning-budget; drop one of them");
    if (options->prompt.text && options->prompt.path)
        return fail(err, "-p and -f both give the prompt; use one of them");
    if (options->system.text && options->system.path)
        return fail(err, "-sys and -sysf both give the system message; use one of them");
    return options->conversation != CHOICE_NO || check_raw_text(options, err);
}
