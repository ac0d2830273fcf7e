/* What the model has done for a request. */
#pragma once

#include <stddef.h>

enum outcome { OUTCOME_COMPLETED, OUTCOME_FAILED, OUTCOME_ABANDONED, OUTCOME_REFUSED, N_OUTCOMES };

static inline const char *outcome_name(enum outcome outcome) {
    return (const char *[]){"completed", "failed", "abandoned", "refused"}[outcome];
}

struct work_done {
    size_t n_prompt, n_cached; /* the second are among the first */
    size_t n_generated;
    size_t n_timed; /* of those: an answer's first token comes in its prompt's time */
    double prompt_seconds, generation_seconds;
    enum outcome outcome;
};
