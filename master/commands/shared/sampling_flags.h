/* The flags that steer the sampler. Those that are not given come from the model's file. */
#pragma once

#include "engine/base/flags.h"
#include "engine/sampling/sampler.h"
#include "engine/text/tokenizer/tokenizer.h"

enum { MAX_BIAS_FLAGS = 1024 };

struct sampling_options {
    struct flag_optional seed, temperature, top_k, top_p, min_p;
    struct flag_optional repeat_last_n, repeat_penalty, presence_penalty, frequency_penalty;
    struct flag_optional dry_multiplier, dry_base, dry_allowed_length, dry_last_n;
    struct flag_optional top_n_sigma, typical_p, xtc_probability, xtc_threshold;
    struct flag_optional dynatemp_range, dynatemp_exponent, mirostat;
    struct breaker_flags {
        bool is_given;
        struct dry_settings dry; /* only its breakers count */
    } breakers;
    struct order_flags {
        bool is_given;
        struct sampler_settings settings; /* only its order counts */
    } order;
    struct bias_flags {
        size_t count;
        struct token_bias items[MAX_BIAS_FLAGS];
    } biases;
    bool ignores_end;
};

extern const struct flag sampling_flags[]; /* fills a struct sampling_options */

/* A random seed is drawn here, so that it can be shown. The settings borrow from the options and
 * the tokenizer. */
MUST_CHECK bool sampling_options_settings(const struct sampling_options *options,
                                          const struct gguf *file,
                                          const struct tokenizer *tokenizer,
                                          struct sampler_settings *settings, struct error *err);
