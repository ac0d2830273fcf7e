#include "master/commands/run/generator.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/clock.h"
#include "engine/base/units.h"
#include "engine/text/answer/rules.h"
#include "engine/text/utf8.h"
#include "kernels/numbers.h"
#include "master/scheduler/generation.h"
#include "master/terminal/interrupt.h"
#include "master/terminal/output.h"
#include "master/terminal/terminal.h"

struct stream {
    const struct generator *generator;
    struct answer *answer;
    struct progress progress;
    struct error *err;
    bool has_failed;
};

static bool is_end_token(const struct tokenizer *tokenizer, int32_t token) {
    size_t n_ids;
    const int32_t *ids = tokenizer_end_ids(tokenizer, &n_ids);
    for (size_t i = 0; i < n_ids; i++)
        if (ids[i] == token)
            return true;
    return false;
}

/* Channels are shown as other models write their thinking, unless their markers are asked for. */
static void begin(const struct generator *generator, const struct buffer *prompt,
                  struct answer *answer) {
    static const struct answer_form as_written = {0};
    if (generator->reads_channels) {
        answer->form = (struct answer_form){.has_channels = true,
                                            .thinking_open = THINK_OPEN "\n",
                                            .thinking_close = "\n" THINK_CLOSE "\n\n"};
        harmony_find_start(&answer->form, generator->tokenizer, BUFFER_ITEMS(prompt, int32_t),
                           BUFFER_COUNT(prompt, int32_t));
    }
    answer->shown.form = generator->shows_control_tokens ? &as_written : &answer->form;
}

static bool show_from(struct answer *answer, size_t start, struct error *err) {
    const struct buffer *shown = &answer->shown.content;
    if (chat_message_has_failed(&answer->shown))
        return fail_no_memory(err);
    return output_write(buffer_text(shown) + start, shown->size - start, &answer->is_output_closed,
                        err);
}

static bool show_token(const struct generator *generator, int32_t token, struct answer *answer,
                       struct error *err) {
    struct buffer *bytes = &answer->bytes, *text = &answer->text;
    tokenizer_decode(generator->tokenizer, token, generator->shows_control_tokens, bytes);
    const char *unshown = buffer_text(bytes) + answer->n_shown_bytes;
    const size_t n_whole = utf8_complete_size(unshown, bytes->size - answer->n_shown_bytes);
    const size_t start = text->size;
    utf8_append_valid(text, unshown, n_whole);
    answer->n_shown_bytes += n_whole;
    if (answer->ids.failed || bytes->failed || text->failed)
        return fail_no_memory(err);
    const size_t n_shown = answer->shown.content.size;
    chat_message_add(&answer->shown, buffer_text(text) + start, text->size - start);
    return show_from(answer, n_shown, err);
}

/* Whether one of the stops ends after the text's first `n_old` bytes. */
static bool has_new_stop(const struct buffer *stops, const struct buffer *text, size_t n_old) {
    for (size_t at = 0, size; at < stops->size; at += size + 1) {
        size = strlen(stops->data + at);
        const size_t start = n_old - min_size(n_old, size - 1);
        if (size && strstr(buffer_text(text) + start, stops->data + at))
            return true;
    }
    return false;
}

static bool on_token(void *context, int32_t token, const float *logits) {
    struct stream *stream = context;
    const struct generator *generator = stream->generator;
    struct answer *answer = stream->answer;
    progress_end(&stream->progress);
    stream->has_failed = logits && !logits_file_append(generator->logits, logits, stream->err);
    if (stream->has_failed || is_end_token(generator->tokenizer, token))
        return false;
    BUFFER_PUSH(&answer->ids, int32_t, token);
    const size_t n_old = answer->text.size;
    stream->has_failed = !show_token(generator, token, answer, stream->err);
    return !stream->has_failed && !answer->is_output_closed &&
           !has_new_stop(generator->stops, &answer->text, n_old);
}

static void add_statistics(struct answer *answer, const struct request *request) {
    answer->finish = request->finish;
    if (request->n_generated == 0)
        return;
    if (answer->n_generated == 0) {
        answer->n_prompt = request->n_prompt;
        answer->n_reused = request->n_reused;
        answer->prompt_seconds = request->first_token_at - request->added_at;
    }
    answer->n_generated += request->n_generated;
    answer->n_steps += request->n_generated - 1;
    answer->n_drafted += request->n_drafted;
    answer->n_accepted += request->n_accepted;
    answer->step_seconds += request->finished_at - request->first_token_at;
}

/* A short prompt gets no bar. */
static void show_progress(struct progress *progress, const struct request *request) {
    static const double patience_s = 0.5;
    if (request->n_generated == 0 && clock_seconds() - request->added_at >= patience_s)
        progress_update(progress, request_n_prompt_done(request), request->n_prompt);
}

static bool limit_thinking(const struct generator *generator, const struct buffer *prompt,
                           struct answer *answer, struct error *err) {
    struct answer_form form = chat_template_form(generator->template);
    answer_form_find_start(&form, generator->tokenizer, BUFFER_ITEMS(prompt, int32_t),
                           BUFFER_COUNT(prompt, int32_t));
    return thinking_budget_init(&answer->budget, &form, generator->tokenizer,
                                generator->reasoning.budget, generator->reasoning.budget_message,
                                err) &&
           (!answer->budget.thinking.root ||
            constraint_limit_thinking(answer->constraint, &answer->budget, err));
}

static bool constrain(const struct generator *generator, const struct buffer *prompt,
                      struct answer *answer, struct error *err) {
    if (answer->constraint || (!generator->grammar && !generator->reasoning.has_budget))
        return true;
    answer->constraint = constraint_new(generator->grammar, generator->lexicon, err);
    sampler_constrain(generator->sampler, answer->constraint);
    return answer->constraint &&
           (generator->grammar || limit_thinking(generator, prompt, answer, err));
}

bool generator_run(const struct generator *generator, const struct buffer *prompt,
                   struct answer *answer, struct error *err) {
    if (!answer->shown.form)
        begin(generator, prompt, answer);
    if (!constrain(generator, prompt, answer, err))
        return false;
    if (answer->n_generated >= generator->max_tokens) {
        answer->finish = FINISH_LENGTH;
        return true;
    }
    struct stream stream = {.generator = generator,
                            .answer = answer,
                            .progress = {.label = "reading", .counts_tokens = true},
                            .err = err};
    struct generation_request generation = {
        .request = {.prompt = BUFFER_ITEMS(prompt, int32_t),
                    .n_prompt = BUFFER_COUNT(prompt, int32_t)},
        .max_tokens = generator->max_tokens - answer->n_generated,
        .sampler = generator->sampler,
        .wants_logits = generator->logits != NULL,
        .on_token = on_token,
        .context = &stream,
    };
    struct scheduler *scheduler = generator->runtime->scheduler;
    bool ok = generation_add(scheduler, &generation, err);
    while (ok && generation.request.finish == FINISH_NONE) {
        if (interrupt_is_pending())
            scheduler_cancel(scheduler, &generation.request);
        else
            ok = scheduler_advance(scheduler, err);
        if (generator->prints_statistics && answer->n_generated == 0)
            show_progress(&stream.progress, &generation.request);
    }
    progress_end(&stream.progress);
    add_statistics(answer, &generation.request);
    if (ok && answer->finish == FINISH_STUCK && !sampler_check_stuck(generator->sampler, err)) {
        answer->finish = FINISH_FAILED;
        return false;
    }
    return ok && !stream.has_failed;
}

bool generator_end(struct answer *answer, struct error *err) {
    const size_t n_shown = answer->shown.content.size;
    chat_message_end(&answer->shown);
    return show_from(answer, n_shown, err);
}

bool answer_for_history(const struct answer *answer, struct buffer *text, struct error *err) {
    struct answer_form form = answer->form;
    form.splits_thinking = form.has_channels;
    struct chat_message message = {.form = &form};
    chat_message_add(&message, answer->text.data, answer->text.size);
    chat_message_end(&message);
    buffer_append(text, message.content.data, message.content.size);
    const bool ok = !chat_message_has_failed(&message) && !text->failed;
    chat_message_clear(&message);
    return ok || fail_no_memory(err);
}

static void print_statistics(const struct answer *answer) {
    struct buffer line = {0};
    buffer_printf(&line, "prompt: %zu token%s", answer->n_prompt, plural(answer->n_prompt));
    if (answer->n_reused)
        buffer_printf(&line, " (%zu cached)", answer->n_reused);
    buffer_printf(&line, ", %.1f t/s; answer: %zu token%s",
                  (double)(answer->n_prompt - answer->n_reused) / answer->prompt_seconds,
                  answer->n_generated, plural(answer->n_generated));
    if (answer->n_steps)
        buffer_printf(&line, ", %.1f t/s", (double)answer->n_steps / answer->step_seconds);
    if (answer->n_drafted)
        buffer_printf(&line, "; drafts: %zu of %zu right, %.2f tokens a pass", answer->n_accepted,
                      answer->n_drafted,
                      (double)answer->n_generated /
                          (double)(answer->n_generated - answer->n_accepted));
    terminal_line(STYLE_DIM, "%s", buffer_text(&line));
    buffer_free(&line);
}

void generator_report(const struct generator *generator, const struct answer *answer) {
    const struct buffer *text = &answer->shown.content;
    /* A file or a pipe gets the answer and nothing more, but may share a screen with stderr. */
    if (answer->finish == FINISH_CANCELLED || (text->size && text->data[text->size - 1] != '\n'))
        fputc('\n', isatty(STDOUT_FILENO) ? stdout : stderr);
    const size_t n_context = scheduler_context(generator->runtime->scheduler);
    if (answer->finish == FINISH_CONTEXT)
        terminal_warning(
            "the answer stops here because the context of %zu tokens is full; %s", n_context,
            n_context < model_info(cluster_model(generator->runtime->cluster))->longest_sequence
                ? "a larger -c allows more"
                : "the model was trained on no more");
    if (answer->finish == FINISH_LENGTH && generator->grammar && answer->constraint &&
        !constraint_is_met(answer->constraint))
        terminal_warning(
            "the answer stops short of its grammar or schema; a larger -n allows more");
    if (generator->prints_statistics && answer->n_generated && answer->finish != FINISH_FAILED)
        print_statistics(answer);
}

void answer_free(struct answer *answer) {
    buffer_free(&answer->ids);
    buffer_free(&answer->text);
    buffer_free(&answer->bytes);
    constraint_free(answer->constraint);
    thinking_budget_clear(&answer->budget);
    chat_message_clear(&answer->shown);
}
