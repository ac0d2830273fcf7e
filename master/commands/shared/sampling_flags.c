#include "master/commands/shared/sampling_flags.h"

#include <float.h>
#include <sodium.h>

#define WHOLE(field, low, high) FLAG_OPTIONAL_WHOLE(struct sampling_options, field, low, high)
#define NUMBER(field, low, high) FLAG_OPTIONAL_NUMBER(struct sampling_options, field, low, high)

const struct flag sampling_flags[] = {
    {"-s, --seed", "N", "the same seed gives the same text; -1 is random (default: -1)",
     WHOLE(seed, -1, UINT32_MAX)},
    {"--temp, --temperature", "X", "0 takes the most likely token (default: 0.8)",
     NUMBER(temperature, -1, FLT_MAX), .llama_scope = LLAMA_ANSWERS},
    {"--top-k", "N", "keep the N most likely tokens; 0 is off (default: 40)",
     WHOLE(top_k, -1, INT32_MAX)},
    {"--top-p", "X", "keep tokens up to this total probability; 1 is off (default: 0.95)",
     NUMBER(top_p, 0, 1)},
    {"--min-p", "X", "drop tokens below this share of the best; 0 is off (default: 0.05)",
     NUMBER(min_p, 0, 1)},
    {"--repeat-penalty", "X", "divide repeated tokens' logits by X (default: 1)",
     NUMBER(repeat_penalty, 0.001, 1000)},
    {"--repeat-last-n", "N", "tokens that the penalties look back on; -1 is all (default: 64)",
     WHOLE(repeat_last_n, -1, INT32_MAX)},
    {"--presence-penalty", "X", "subtract X from a token that has appeared (default: 0)",
     NUMBER(presence_penalty, -1000, 1000)},
    {"--frequency-penalty", "X", "subtract X for each time it has appeared (default: 0)",
     NUMBER(frequency_penalty, -1000, 1000)},
    {"--ignore-eos", NULL, "never pick a token that ends the answer",
     FLAG_SWITCH(struct sampling_options, ignores_end)},
    {0},
};

static void override_whole(int32_t *setting, struct flag_optional flag) {
    *setting = (int32_t)flag_value_or(flag, *setting);
}

static void override_number(float *setting, struct flag_optional flag) {
    *setting = (float)flag_value_or(flag, *setting);
}

bool sampling_options_settings(const struct sampling_options *options, const struct gguf *file,
                               const struct tokenizer *tokenizer, struct sampler_settings *settings,
                               struct error *err) {
    if (!sampler_file_defaults(file, settings, err))
        return false;
    settings->seed = (uint32_t)(int64_t)flag_value_or(options->seed, SAMPLER_RANDOM_SEED);
    if (settings->seed == SAMPLER_RANDOM_SEED)
        settings->seed = randombytes_uniform(SAMPLER_RANDOM_SEED);
    override_number(&settings->temperature, options->temperature);
    override_whole(&settings->top_k, options->top_k);
    override_number(&settings->top_p, options->top_p);
    override_number(&settings->min_p, options->min_p);
    override_whole(&settings->repeat_last_n, options->repeat_last_n);
    override_number(&settings->repeat_penalty, options->repeat_penalty);
    override_number(&settings->presence_penalty, options->presence_penalty);
    override_number(&settings->frequency_penalty, options->frequency_penalty);
    if (options->ignores_end)
        settings->banned_ids = tokenizer_end_ids(tokenizer, &settings->n_banned_ids);
    return sampler_check_settings(settings, err);
}
