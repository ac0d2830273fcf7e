/* Times the answers to real prompts, with or without drafts. */
#pragma once

#include "engine/sampling/sampler.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "master/scheduler/scheduler.h"

struct answering {
    struct scheduler *scheduler;
    const struct tokenizer *tokenizer;
    size_t n_vocab, max_tokens, n_parallel;
    struct sampler_settings sampling;
    size_t n_started; /* answers so far; each has a cache to itself */
};

/* `{0}` is that of no answers. */
struct answer_totals {
    size_t n_answers, n_generated, n_drafted, n_accepted;
    double seconds;             /* from the first token of answers at once to their last */
    double first_token_seconds; /* from each one's start */
    uint64_t digest;            /* of their tokens */
};

/* Answers `n_parallel` prompts (buffers of int32_t) at once and adds them to the totals. They are
 * those from `first` on, round the list, and each has its number as its seed. */
MUST_CHECK bool answers_time(struct answering *answering, const struct buffer *prompts,
                             size_t n_prompts, size_t first, bool has_drafts,
                             struct answer_totals *totals, struct error *err);

/* In tokens a second. An answer's first token comes with its prompt, and does not count. */
double answers_speed(const struct answer_totals *totals);
