#include "master/commands/shared/draft_flags.h"

#include "engine/exec/cpu/pool.h"
#include "kernels/numbers.h"
#include "master/cluster/cluster.h"
#include "master/scheduler/drafter.h"

/* llama.cpp has several ways of looking up, for which there is one here. */
static const struct {
    const char *name;
    enum draft_type type;
} types[] = {
    {"none", DRAFT_NONE},          {"draft-simple", DRAFT_MODEL},   {"ngram-simple", DRAFT_LOOKUP},
    {"ngram-map-k", DRAFT_LOOKUP}, {"ngram-map-k4v", DRAFT_LOOKUP}, {"ngram-mod", DRAFT_LOOKUP},
    {"ngram-cache", DRAFT_LOOKUP}, {"draft-mtp", DRAFT_NEXTN},
};

static bool add_type(const char *name, size_t size, uint32_t *field, struct error *err) {
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (strlen(types[i].name) == size && strncmp(name, types[i].name, size) == 0) {
            *field |= types[i].type;
            return true;
        }
    return fail(err,
                "there is no drafter \"%.*s\"; give ngram-simple for lookup, draft-simple for a "
                "model from -md, draft-mtp for a nextn head, or none",
                (int)size, name);
}

static bool parse_types(const struct flag *flag, const char *text, void *field, struct error *err) {
    (void)flag;
    *(uint32_t *)field = 0;
    for (size_t size;; text += size + 1) {
        size = strcspn(text, ",");
        if (!add_type(text, size, field, err))
            return false;
        if (!text[size])
            return true;
    }
}

const struct flag draft_flags[] = {
    {"--spec-type", "TYPE,...",
     "ngram-simple looks drafts up in the context, draft-simple asks the draft model, draft-mtp "
     "asks the model's nextn head, and none turns all off (default: those that are there, where "
     "they cannot change the text)",
     FLAG_CUSTOM(struct draft_options, types, uint32_t, parse_types)},
    {"-md, --model-draft, --spec-draft-model", "FILE",
     "a small model with the same vocabulary, which drafts on this machine's CPU; or an mtp- file "
     "with the model's nextn head",
     FLAG_TEXT(struct draft_options, path)},
    {"-hfd, -hfrd, --hf-repo-draft, --spec-draft-hf", "REPO[:QUANT]", "one from Hugging Face",
     FLAG_TEXT(struct draft_options, repository)},
    {"--spec-draft-n-max, --draft-max, --draft-n, --draft", "N",
     "the most drafted tokens of an answer at once; how many pay is learnt",
     FLAG_UINT(struct draft_options, max_drafts, 0, MAX_DRAFTS), .initial = "15"},
    {"--spec-fixed-depth", NULL, "always draft that many, whether or not they pay",
     FLAG_SWITCH(struct draft_options, ignores_cost)},
    {"-cd, --ctx-size-draft", "N",
     "tokens in the draft model's KV cache (default: -c, or else at most 16384)",
     FLAG_UINT(struct draft_options, n_context, 0, MAX_CONTEXT)},
    {"-td, --threads-draft, --spec-draft-threads", "N", "the draft model's threads (default: -t)",
     FLAG_INT(struct draft_options, n_threads, -1, POOL_MAX_THREADS)},
    {"--spec-draft-n-min, --draft-min, --draft-n-min, --spec-draft-p-min, --draft-p-min, "
     "--spec-draft-p-split, --draft-p-split, -tbd, --threads-batch-draft, "
     "--spec-draft-threads-batch",
     "N", NULL, FLAG_IGNORED},
    {"--spec-default", NULL, NULL, FLAG_IGNORED},
    {0},
};

static bool has_model(const struct draft_options *options) {
    return options->path || options->repository;
}

bool draft_options_check(const struct draft_options *options, struct error *err) {
    if (options->path && options->repository)
        return fail(err, "-md and -hfd both name a draft model; give one of them");
    if (options->types & DRAFT_MODEL && options->types & DRAFT_NEXTN)
        return fail(err, "a draft model and a nextn head cannot both draft; give --spec-type "
                         "draft-simple or draft-mtp");
    return !(options->types & DRAFT_MODEL) || has_model(options) ||
           fail(err, "--spec-type draft-simple needs a draft model; give -md FILE or -hfd REPO");
}

bool draft_options_use(const struct draft_options *options, enum draft_type type) {
    if (options->types & DRAFT_NONE || options->max_drafts == 0)
        return false;
    return type == DRAFT_MODEL ? has_model(options) : !options->types || options->types & type;
}

bool draft_options_are_explicit(const struct draft_options *options) {
    return options->types || has_model(options);
}
