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
        .dry = {.base = 1.75F,
                .allowed_length = 2,
                .last_n = -1,
                .breakers = {"\n", ":", "\"", "*"},
                .n_breakers = 4},
        .top_n_sigma = -1,
        .typical_p = 1,
        .xtc_threshold = 0.1F,
        .dynatemp_exponent = 1,
        .order = SAMPLER_ORDER,
    };
}

bool sampler_check_ranges(const struct sampler_settings *settings, struct error *err) {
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
        {"DRY's multiplier", settings->dry.multiplier, -FLT_MAX, FLT_MAX, "a finite number"},
        {"DRY's base", settings->dry.base, settings->dry.multiplier != 0, FLT_MAX,
         "a finite number from 1 up"},
        {"DRY's allowed length", settings->dry.allowed_length, 0, INT32_MAX, "a number of tokens"},
        {"DRY's last-n", settings->dry.last_n, -1, INT32_MAX, "a number of tokens, or -1 for all"},
        {"top-n-sigma", settings->top_n_sigma, -FLT_MAX, FLT_MAX, "a finite number"},
        {"typical-p", settings->typical_p, 0, 1, "from 0 to 1 (1 turns it off)"},
        {"XTC's probability", settings->xtc_probability, 0, 1, "from 0 to 1 (0 turns it off)"},
        {"XTC's threshold", settings->xtc_threshold, 0, 1, "from 0 to 1"},
        {"the temperature's range", settings->dynatemp_range, 0, FLT_MAX,
         "a finite number from 0 up"},
        {"the temperature's exponent", settings->dynatemp_exponent, 0, FLT_MAX,
         "a finite number from 0 up"},
    };
    for (size_t i = 0; i < COUNT_OF(ranges); i++)
        if (!(ranges[i].value >= ranges[i].least && ranges[i].value <= ranges[i].most))
            return fail(err, "%s is %g, but must be %s", ranges[i].name, ranges[i].value,
                        ranges[i].expected);
    return true;
}

bool sampler_check_settings(const struct sampler_settings *settings, struct error *err) {
    if (settings->mirostat != 0)
        return fail(err, "Mirostat is not supported; set it to 0, and sample with the temperature, "
                         "top-k, top-p or min-p");
    return sampler_check_ranges(settings, err) && sampler_check_order(settings, err);
}
