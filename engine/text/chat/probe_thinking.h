/* Finds out how a template takes the thinking of earlier answers, and how it marks that. */
#pragma once

#include "engine/text/chat/samples.h"

enum { MAX_MARKER_BYTES = 64 };

struct template_thinking {
    unsigned fit; /* the one of `enum fit` with which "reasoning_content" arrives, or 0 */
    char open[MAX_MARKER_BYTES], close[MAX_MARKER_BYTES]; /* empty if it shows none */
};

struct template_thinking probe_thinking(const struct sample_maker *maker);
