/* The model as requests see it. It never changes once built, and may be used from any thread. */
#pragma once

#include "engine/grammar/lexicon.h"
#include "engine/sampling/sampler.h"
#include "engine/text/answer/form.h"
#include "engine/text/chat/chat.h"
#include "engine/text/chat/reasoning.h"
#include "master/scheduler/pooling.h"

struct served {
    /* The caller sets these, and owns what they point to. */
    const struct model *model;
    const struct tokenizer *tokenizer;
    const struct chat_template *template;
    const char *alias;                /* optional */
    const json_t *template_variables; /* optional: defaults for chat_template_kwargs */
    struct sampler_settings sampling;
    size_t max_tokens;
    uint32_t n_parallel;
    enum pooling pooling; /* POOLING_NONE: it neither embeds nor reranks */
    struct ranker ranker; /* with POOLING_RANK */
    bool splits_thinking;
    bool puts_suffix_first; /* in a prompt for filling in the middle */
    struct reasoning_settings reasoning;
    /* One of these is optional, for the answers that ask for no form of their own. */
    const struct buffer *gbnf;
    const json_t *schema;

    struct lexicon lexicon;
    struct answer_form form; /* what all answers have in common */
    const char *name;
    time_t started;
};

/* Fills in the rest. Clear it even if this fails. */
MUST_CHECK bool served_complete(struct served *served, struct error *err);
void served_clear(struct served *served);
