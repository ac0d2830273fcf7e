/* The flags that steer the sampler. Those that are not given come from the model's file. */
#pragma once

#include "engine/base/flags.h"
#include "engine/sampling/sampler.h"
#include "engine/text/tokenizer/tokenizer.h"

struct sampling_options {
    struct flag_optional seed, temperature, top_k, top_p, min_p;
    struct flag_optional repeat_last_n, repeat_penalty, presence_penalty, frequency_penalty;
    bool ignores_end;
};

extern const struct flag sampling_flags[]; /* fills a struct sampling_options */

/* A random seed is drawn here, so that it can be shown. The settings borrow from the tokenizer. */
MUST_CHECK bool sampling_options_settings(const struct sampling_options *options,
                                          const struct gguf *file,
                                          const struct tokenizer *tokenizer,
                                          struct sampler_settings *settings, struct error *err);
