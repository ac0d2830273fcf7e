/* The flags that switch and limit a model's thinking. */
#pragma once

#include "engine/base/flags.h"
#include "engine/text/chat/reasoning.h"

struct reasoning_options {
    uint32_t mode; /* an enum reasoning_mode */
    int32_t budget;
    const char *effort, *budget_message;
};

extern const struct flag reasoning_flags[]; /* fills a struct reasoning_options */

/* The settings borrow from the options. */
struct reasoning_settings reasoning_options_settings(const struct reasoning_options *options);
