/* Turns a prompt into text on stdout, a whole character at a time. */
#pragma once

#include "engine/grammar/constraint.h"
#include "engine/text/answer/message.h"
#include "engine/text/chat/reasoning.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "master/commands/run/logits_file.h"
#include "master/commands/shared/runtime.h"

/* All borrowed. */
struct generator {
    struct runtime *runtime;
    const struct tokenizer *tokenizer;
    struct sampler *sampler;
    struct logits_file *logits;           /* optional */
    const struct grammar *grammar;        /* optional: each answer is held to it */
    const struct lexicon *lexicon;        /* with a grammar, or a budget for thinking */
    const struct chat_template *template; /* with such a budget */
    struct reasoning_settings reasoning;
    const struct buffer *stops; /* texts that end an answer, each followed by a NUL */
    size_t max_tokens;
    bool reads_channels; /* answers are in gpt-oss's format */
    bool shows_control_tokens;
    bool prints_statistics;
};

/* `{0}` is one that has not begun. */
struct answer {
    struct buffer ids;             /* int32_t, without the end token */
    struct buffer bytes;           /* of those tokens */
    size_t n_shown_bytes;          /* the rest is the start of a character */
    struct buffer text;            /* valid UTF-8, as the model wrote it */
    struct constraint *constraint; /* with a grammar or a budget */
    struct thinking_budget budget;
    struct answer_form form;
    struct chat_message shown; /* its content is what has been printed */
    enum finish finish;        /* FINISH_CANCELLED if the user interrupted it */
    bool is_output_closed;
    size_t n_prompt, n_reused, n_generated, n_steps, n_drafted, n_accepted;
    double prompt_seconds, step_seconds;
};

/* Begins `answer`, or continues it if `prompt` (int32_t) ends with its ids. */
MUST_CHECK bool generator_run(const struct generator *generator, const struct buffer *prompt,
                              struct answer *answer, struct error *err);

/* Prints what was held back in case it became a marker. */
MUST_CHECK bool generator_end(struct answer *answer, struct error *err);

/* Ends the answer's last line on a terminal, and says on stderr how it went. */
void generator_report(const struct generator *generator, const struct answer *answer);

/* Appends what the template is to get back: of channels, neither markers nor thinking. */
MUST_CHECK bool answer_for_history(const struct answer *answer, struct buffer *text,
                                   struct error *err);

void answer_free(struct answer *answer);
