#include "engine/sampling/sampler.h"

#include <float.h>

#include "kernels/numbers.h"

struct sampler_settings sampler_defaults(void) {
    return (struct sampler_settings){
        .seed = SAMPLER_RANDOM_SEED,
        .temperature = 0.8F,
        .top_k = 40,
        .top_p = 0.95F,
        .min_p = 0.05F,
        .repeat_last_n = 64,
        .repeat_penalty = 1,
    };
}

bool sampler_check_settings(const struct sampler_settings *settings, struct error *err) {
    const struct {
        const char *name;
        double value, least, most;
        const char *expected;
    } ranges[] = {
        {"the temperature", settings->temperature, -FLT_MAX, FLT_MAX, "a finite number"},
        {"top-p", settings->top_p, 0, 1, "from 0 to 1 (1 turns it off)"},
        {"min-p", settings->min_p, 0, 1, "from 0 to 1 (0 turns it off)"},
        {"repeat-last-n", settings->repeat_last_n, -1, INT32_MAX,
         "a number of tokens, or -1 for all"},
        {"the repeat penalty", settings->repeat_penalty, FLT_MIN, FLT_MAX,
         "a finite number above 0 (1 turns it off)"},
        {"the presence penalty", settings->presence_penalty, -FLT_MAX, FLT_MAX, "a finite number"},
        {"the frequency penalty", settings->frequency_penalty, -FLT_MAX, FLT_MAX,
         "a finite number"},
    };
    for (size_t i = 0; i < COUNT_OF(ranges); i++)
        if (!(ranges[i].value >= ranges[i].least && ranges[i].value <= ranges[i].most))
            return fail(err, "%s is %g, but must be %s", ranges[i].name, ranges[i].value,
                        ranges[i].expected);
    return true;
}
