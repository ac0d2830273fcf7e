#include "master/commands/shared/serving_flags.h"

enum { SEQUENCES_EACH = 2 }; /* for each answer at once; the second keeps a finished chat's cache */
enum { MAX_PARALLEL = MAX_SEQUENCES / SEQUENCES_EACH };

static bool parse_parallel(const struct flag *flag, const char *text, void *field,
                           struct error *err) {
    const bool is_auto = strcmp(text, "-1") == 0 || strcmp(text, "auto") == 0;
    return flag_parse_uint(flag, is_auto ? flag->initial : text, field, err);
}

const struct flag serving_flags[] = {
    {"-np, --parallel", "N", "answers that are computed at once; -1 is the default",
     FLAG_CUSTOM(struct serving_options, n_parallel, uint32_t, parse_parallel), .min = 1,
     .max = MAX_PARALLEL, .initial = "8"},
    {"--embeddings, --embedding", NULL, "give embeddings too",
     FLAG_SWITCH(struct serving_options, gives_embeddings)},
    {0},
};

bool serving_options_apply(const struct serving_options *options, const struct model *model,
                           enum pooling *pooling, struct cluster_settings *settings,
                           struct error *err) {
    settings->n_sequences = SEQUENCES_EACH * options->n_parallel;
    return (!options->gives_embeddings && !options->pooling) ||
           pooling_flag_choose(options->pooling, model, pooling, settings, err);
}
