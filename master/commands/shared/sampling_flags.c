#include "master/commands/shared/sampling_flags.h"

#include <float.h>
#include <math.h>
#include <sodium.h>
#include <stdlib.h>

#include "master/terminal/input.h"
#include "master/terminal/terminal.h"

#define WHOLE(field, low, high) FLAG_OPTIONAL_WHOLE(struct sampling_options, field, low, high)
#define NUMBER(field, low, high) FLAG_OPTIONAL_NUMBER(struct sampling_options, field, low, high)

#define CUSTOM(field, type, parser) FLAG_CUSTOM(struct sampling_options, field, type, parser)

static bool parse_breaker(const struct flag *flag, const char *text, void *field,
                          struct error *err) {
    (void)flag;
    struct breaker_flags *breakers = field;
    breakers->is_given = true;
    if (strcmp(text, "none") == 0) {
        breakers->dry.n_breakers = 0;
        return true;
    }
    struct buffer plain = {0};
    input_unescape(&plain, text);
    const bool ok = plain.failed ? fail_no_memory(err)
                                 : dry_add_breaker(&breakers->dry, plain.data, plain.size, err);
    buffer_free(&plain);
    return ok;
}

static bool parse_names(const struct flag *flag, const char *text, void *field, struct error *err) {
    (void)flag;
    struct order_flags *order = field;
    order->is_given = true;
    return sampler_order_names(&order->settings, text, err);
}

static bool parse_letters(const struct flag *flag, const char *text, void *field,
                          struct error *err) {
    (void)flag;
    struct order_flags *order = field;
    order->is_given = true;
    return sampler_order_letters(&order->settings, text, err);
}

static bool parse_bias(const struct flag *flag, const char *text, void *field, struct error *err) {
    (void)flag;
    struct bias_flags *biases = field;
    char *sign, *end;
    const long long id = strtoll(text, &sign, 10);
    const float bias = strtof(sign, &end);
    if (sign == text || id < 0 || id > INT32_MAX || (*sign != '+' && *sign != '-') || *end ||
        !(bias < INFINITY))
        return fail(err, "give a token's id and a bias with its sign, such as 15043+1 or "
                         "15043-inf");
    if (biases->count == MAX_BIAS_FLAGS)
        return fail(err, "it may be given up to %d times", MAX_BIAS_FLAGS);
    biases->items[biases->count++] = (struct token_bias){.id = (int32_t)id, .bias = bias};
    return true;
}

static bool parse_adaptive_target(const struct flag *flag, const char *text, void *field,
                                  struct error *err) {
    (void)flag, (void)field;
    return strtod(text, NULL) < 0 ||
           fail(err, "adaptive-p is not supported; leave it out, or give -1");
}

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
    {"--dry-multiplier", "X", "penalise tokens that extend a repeat; 0 is off (default: 0)",
     NUMBER(dry_multiplier, -1000, 1000)},
    {"--dry-base", "X", "DRY's penalty grows X-fold with each token (default: 1.75)",
     NUMBER(dry_base, 0, 1000)},
    {"--dry-allowed-length", "N", "the longest repeat that DRY allows (default: 2)",
     WHOLE(dry_allowed_length, 0, INT32_MAX)},
    {"--dry-penalty-last-n", "N", "tokens that DRY looks back on; -1 is all (default: -1)",
     WHOLE(dry_last_n, -1, INT32_MAX)},
    {"--dry-sequence-breaker", "TEXT",
     "a text that ends a repeat, or none; may be repeated (default: \\n, :, \" and *)",
     CUSTOM(breakers, struct breaker_flags, parse_breaker), .repeat = FLAG_ADDS},
    {"--xtc-probability", "X", "how often to drop the likeliest tokens; 0 is off (default: 0)",
     NUMBER(xtc_probability, 0, 1)},
    {"--xtc-threshold", "X", "of the tokens this likely, XTC keeps only the last (default: 0.1)",
     NUMBER(xtc_threshold, 0, 1)},
    {"--typical, --typical-p", "X",
     "keep the most typical tokens up to this total probability; 1 is off (default: 1)",
     NUMBER(typical_p, 0, 1)},
    {"--top-nsigma, --top-n-sigma", "X",
     "keep logits within X standard deviations of the best; -1 is off (default: -1)",
     NUMBER(top_n_sigma, -1000, 1000)},
    {"--dynatemp-range", "X", "move the temperature by up to X with the entropy (default: 0)",
     NUMBER(dynatemp_range, 0, 1000)},
    {"--dynatemp-exp", "X", "the power of the entropy in that (default: 1)",
     NUMBER(dynatemp_exponent, 0, 1000)},
    {"--samplers", "NAMES",
     "the samplers to use, in this order (default: "
     "penalties; dry; top_n_sigma; top_k; typ_p; top_p; min_p; xtc; temperature)",
     CUSTOM(order, struct order_flags, parse_names)},
    {"--sampler-seq, --sampling-seq", "LETTERS", "the same as letters (default: " SAMPLER_ORDER ")",
     CUSTOM(order, struct order_flags, parse_letters)},
    {"-l, --logit-bias", "ID+X", "add X to a token's logit, or with ID-inf ban it; may be repeated",
     CUSTOM(biases, struct bias_flags, parse_bias), .repeat = FLAG_ADDS},
    {"--mirostat", "N", NULL, WHOLE(mirostat, 0, 2)},
    {"--adaptive-target", "X", NULL, .parse = parse_adaptive_target},
    {"--mirostat-lr, --mirostat-ent, --adaptive-decay", "X", NULL, FLAG_IGNORED},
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

static void override_dry(struct dry_settings *dry, const struct sampling_options *options) {
    override_number(&dry->multiplier, options->dry_multiplier);
    override_number(&dry->base, options->dry_base);
    override_whole(&dry->allowed_length, options->dry_allowed_length);
    override_whole(&dry->last_n, options->dry_last_n);
    if (options->breakers.is_given) {
        memcpy(dry->breakers, options->breakers.dry.breakers, sizeof dry->breakers);
        dry->n_breakers = options->breakers.dry.n_breakers;
    }
}

static bool check_biases(const struct bias_flags *biases, size_t n_vocab, struct error *err) {
    for (size_t i = 0; i < biases->count; i++)
        if ((size_t)biases->items[i].id >= n_vocab)
            return fail(err, "--logit-bias: there is no token %d: ids go from 0 to %zu",
                        biases->items[i].id, n_vocab - 1);
    return true;
}

/* A file only suggests its samplers, so one that we lack does not keep its model from running. */
static void drop_unsupported(const struct sampling_options *options,
                             struct sampler_settings *settings) {
    if (settings->mirostat && !options->mirostat.is_given) {
        terminal_warning("general.sampling.mirostat suggests Mirostat, which is not supported; "
                         "sampling without it");
        settings->mirostat = 0;
    }
    if (!options->order.is_given && !sampler_check_order(settings, &(struct error){""})) {
        terminal_warning("general.sampling.sequence has samplers or an order that are not "
                         "supported; sampling in the usual order");
        memcpy(settings->order, SAMPLER_ORDER, sizeof SAMPLER_ORDER);
    }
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
    override_dry(&settings->dry, options);
    override_number(&settings->top_n_sigma, options->top_n_sigma);
    override_number(&settings->typical_p, options->typical_p);
    override_number(&settings->xtc_probability, options->xtc_probability);
    override_number(&settings->xtc_threshold, options->xtc_threshold);
    override_number(&settings->dynatemp_range, options->dynatemp_range);
    override_number(&settings->dynatemp_exponent, options->dynatemp_exponent);
    override_whole(&settings->mirostat, options->mirostat);
    if (options->order.is_given)
        memcpy(settings->order, options->order.settings.order, sizeof settings->order);
    settings->tokenizer = tokenizer;
    settings->biases = options->biases.items;
    settings->n_biases = options->biases.count;
    if (options->ignores_end)
        settings->banned_ids = tokenizer_end_ids(tokenizer, &settings->n_banned_ids);
    drop_unsupported(options, settings);
    return check_biases(&options->biases, tokenizer_size(tokenizer), err) &&
           sampler_check_settings(settings, err);
}
