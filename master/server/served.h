/* The model as requests see it. It never changes once built, and may be used from any thread. */
#pragma once

#include "engine/arch/pooling.h"
#include "engine/grammar/lexicon.h"
#include "engine/sampling/sampler.h"
#include "engine/text/chat.h"

#define THINK_OPEN "<think>"
#define THINK_CLOSE "</think>"
#define CALL_OPEN "<tool_call>"
#define CALL_CLOSE "</tool_call>"
#define LLAMA_CALL_TAG "<|python_tag|>"

enum tool_format {
    TOOLS_HERMES,    /* between CALL_OPEN and CALL_CLOSE, as Qwen's too */
    TOOLS_LLAMA,     /* the whole answer is one JSON object */
    TOOLS_EXPLAINED, /* as Hermes, but the template knows neither, so the messages spell it out */
};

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
    enum pooling pooling; /* POOLING_NONE: no embeddings */
    bool splits_thinking;

    struct lexicon lexicon;
    enum tool_format tool_format;
    const char *name;
    time_t started;
};

/* Fills in the rest. Clear it even if this fails. */
MUST_CHECK bool served_complete(struct served *served, struct error *err);
void served_clear(struct served *served);
