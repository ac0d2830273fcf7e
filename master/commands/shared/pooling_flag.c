#include "master/commands/shared/pooling_flag.h"

#include <string.h>

#include "kernels/numbers.h"
#include "master/terminal/terminal.h"

enum { MEAN_OUTPUTS = 72 }; /* each is a row of a step, and has room for logits too */

static bool parse_pooling(const struct flag *flag, const char *text, void *field,
                          struct error *err) {
    if (!flag_parse_choice(flag, strcmp(text, "first") == 0 ? "cls" : text, field, err))
        return false;
    *(uint32_t *)field += POOLING_MEAN;
    return true;
}

const struct flag pooling_flags[] = {
    {"--pooling", "mean|cls|last|rank",
     "a text's vector is the mean of its tokens', the first one's or the last one's; rank scores a "
     "query and a document (default: as the model says)",
     .parse = parse_pooling},
    {0},
};

/* A step must hold the longest text, whatever -ub says. Its outputs need no room for logits. */
static void allow_whole_texts(const struct model_info *info, enum pooling pooling,
                              struct cluster_settings *settings) {
    const size_t longest = min_size(
        info->longest_sequence, settings->n_context > 0 ? (size_t)settings->n_context : SIZE_MAX);
    settings->max_step_rows = (uint32_t)max_size(settings->max_step_rows, longest);
    settings->max_step_outputs = pooling == POOLING_MEAN ? settings->max_step_rows : 0;
    settings->extrapolates = false;
}

void pooling_flag_apply(enum pooling pooling, const struct model *model,
                        struct cluster_settings *settings) {
    settings->max_step_outputs = pooling == POOLING_MEAN ? MEAN_OUTPUTS : 0;
    if (model_info(model)->is_encoder)
        allow_whole_texts(model_info(model), pooling, settings);
}

bool pooling_flag_choose(uint32_t given, const struct model *model, enum pooling *pooling,
                         struct error *err) {
    const bool is_encoder = model_info(model)->is_encoder;
    *pooling = (enum pooling)given;
    if (!given && !pooling_of_model(model, pooling, err))
        return fail_within(err, "%s", gguf_path(model_gguf(model)));
    if (*pooling == POOLING_NONE) {
        terminal_warning("this model names no pooling, so the %s is used; --pooling gives another",
                         is_encoder ? "mean of the tokens' states" : "last token's state");
        *pooling = is_encoder ? POOLING_MEAN : POOLING_LAST;
    }
    return true;
}

bool pooling_flag_open_ranker(struct ranker *ranker, const struct model *model,
                              const struct tokenizer *tokenizer, struct error *err) {
    ranker->classifier = classifier_new(model, err);
    if (!ranker->classifier)
        return false;
    if (classifier_lacks_pooler(ranker->classifier))
        terminal_warning("this file lacks the model's pooler, so its scores are not those that the "
                         "model was trained to give; `shoal convert` keeps the pooler");
    return pair_format_init(&ranker->pairs, model_gguf(model), tokenizer, err) ||
           fail_within(err, "%s", gguf_path(model_gguf(model)));
}
