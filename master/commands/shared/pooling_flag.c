#include "master/commands/shared/pooling_flag.h"

#include <string.h>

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
    {"--pooling", "mean|cls|last",
     "a text's vector is the mean of its tokens', the first one's or the last one's (default: as "
     "the model says)",
     .parse = parse_pooling},
    {0},
};

bool pooling_flag_choose(uint32_t given, const struct model *model, enum pooling *pooling,
                         struct cluster_settings *settings, struct error *err) {
    *pooling = (enum pooling)given;
    if (!given && !pooling_of_model(model, pooling, err))
        return fail_within(err, "%s", gguf_path(model_gguf(model)));
    if (*pooling == POOLING_NONE) {
        terminal_warning("this model names no pooling, so the last token's state is used; "
                         "--pooling gives another");
        *pooling = POOLING_LAST;
    }
    settings->max_step_outputs = *pooling == POOLING_MEAN ? MEAN_OUTPUTS : 0;
    return true;
}
