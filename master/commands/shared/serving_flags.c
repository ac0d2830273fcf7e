#include "master/commands/shared/serving_flags.h"

enum { SEQUENCES_EACH = 2 }; /* for each answer at once; the second keeps a finished chat's cache */
enum { LEAST_WITH_WINDOWS = 4 }; /* an agent's text, two bookmarks of it, and a side request */
enum { USUAL_PARALLEL = 8, MAX_PARALLEL = MAX_SEQUENCES / SEQUENCES_EACH };

static bool parse_parallel(const struct flag *flag, const char *text, void *field,
                           struct error *err) {
    if (strcmp(text, "-1") != 0 && strcmp(text, "auto") != 0)
        return flag_parse_uint(flag, text, field, err);
    *(uint32_t *)field = 0;
    return true;
}

const struct flag serving_flags[] = {
    {"-np, --parallel", "N", "answers that are computed at once; auto or -1 is 8, or what fits",
     FLAG_CUSTOM(struct serving_options, n_parallel, uint32_t, parse_parallel), .min = 1,
     .max = MAX_PARALLEL, .initial = "auto"},
    {"--embeddings, --embedding", NULL, "give embeddings too",
     FLAG_SWITCH(struct serving_options, gives_embeddings)},
    {"--reranking, --rerank", NULL, "rerank documents too, with a model that has a classifier",
     FLAG_SWITCH(struct serving_options, reranks)},
    {0},
};

uint32_t serving_most_parallel(const struct serving_options *options) {
    return options->n_parallel ? options->n_parallel : USUAL_PARALLEL;
}

uint32_t serving_planned_parallel(const struct serving_options *options,
                                  const struct cluster *cluster) {
    return (uint32_t)min_size(cluster_limits(cluster)->n_sequences / SEQUENCES_EACH,
                              serving_most_parallel(options));
}

bool serving_options_apply(const struct serving_options *options, const struct model *model,
                           enum pooling *pooling, struct cluster_settings *settings,
                           struct error *err) {
    settings->n_sequences = SEQUENCES_EACH * serving_most_parallel(options);
    if (model_info(model)->window && !settings->keeps_all_positions)
        settings->n_sequences = (uint32_t)max_size(settings->n_sequences, LEAST_WITH_WINDOWS);
    settings->sequences_each = options->n_parallel ? 0 : SEQUENCES_EACH;
    if (options->reranks && options->pooling && options->pooling != POOLING_RANK)
        return fail(err, "--reranking needs --pooling rank; leave --pooling out");
    const bool reranks =
        options->reranks && (!options->follows_file || model_has_classifier(model));
    const uint32_t given = reranks ? POOLING_RANK : options->pooling;
    enum pooling own = POOLING_NONE;
    if (options->follows_file && !given && !pooling_of_model(model, &own, err))
        return fail_within(err, "%s", gguf_path(model_gguf(model)));
    if (!given && !own && !options->gives_embeddings && !model_info(model)->is_encoder)
        return true;
    if (!pooling_flag_choose(given, model, pooling, err))
        return false;
    pooling_flag_apply(*pooling, model, settings);
    return true;
}
