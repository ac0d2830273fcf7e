/* Several residual streams, which are mixed around each sublayer as in DeepSeek V4. */
#pragma once

#include "engine/convert/keys.h"
#include "engine/convert/scope.h"

struct streams {
    size_t count, n_rounds;
    double epsilon;
};

MUST_CHECK bool streams_read(struct streams *streams, const struct config *config,
                             struct error *err);

/* The mixers around a layer's attention and its FFN. */
void streams_plan_layer(const struct streams *streams, const struct scope *at);

/* The mixer that joins them after the last layer. */
void streams_plan_output(const struct streams *streams, const struct scope *root);

void streams_add_keys(const struct streams *streams, struct keys *keys);
