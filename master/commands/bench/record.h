/* A measurement as a JSON object, from which every output format is made. The fields are listed in
 * docs/reference/commands.md. A figure that was not measured is null. */
#pragma once

#include <jansson.h>

#include "master/commands/bench/measure.h"
#include "master/commands/shared/model_file.h"

struct record_context {
    const struct model_file *file;
    const struct model_options *setup;
    const char *backend;
    const struct measurement *baseline; /* optional: what the ratio is taken against */
};

/* NULL if memory runs out. */
json_t *record_new(const struct record_context *context, const struct measurement *measurement);
