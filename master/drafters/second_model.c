#include "master/drafters/second_model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "master/drafters/lookup.h"
#include "master/scheduler/scheduler.h"
#include "master/scheduler/sequences.h"

enum {
    MOST_PADDING = 1024, /* tokens */
    LONGEST_WAIT = 32,   /* in tokens to read; a guess that needs more is not waited for */
};

/* The latest guesses for one sequence. */
struct guess_request {
    struct request request;
    struct buffer text; /* of int32_t; empty while the sequence has no request */
    bool is_long;
    struct guess guesses[1 + SECOND_MODEL_LOOKAHEAD]; /* one for each output */
};

struct second_model {
    struct drafter drafter;
    const struct cluster *cluster;
    struct scheduler *scheduler;
    struct observer user;
    bool has_failed;
    size_t n_requests;
    struct guess_request requests[];
};

static bool strings_are_equal(struct gguf_string a, struct gguf_string b) {
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

#define ADVICE "; a draft model needs the same vocabulary, so take a smaller one of the same family"

bool second_model_check(const struct model *draft, const struct model *target, struct error *err) {
    const size_t n_ours = model_info(draft)->n_vocab, n_theirs = model_info(target)->n_vocab;
    if (max_size(n_ours, n_theirs) - min_size(n_ours, n_theirs) > MOST_PADDING)
        return fail(err, "it has %zu tokens, and the model has %zu" ADVICE, n_ours, n_theirs);
    const struct gguf_value *ours = gguf_find_value(model_gguf(draft), "tokenizer.ggml.tokens"),
                            *theirs = gguf_find_value(model_gguf(target), "tokenizer.ggml.tokens");
    if (!ours || !theirs || !ours->strings || !theirs->strings)
        return fail(err, "it or the model lists no tokens" ADVICE);
    for (size_t i = 0; i < min_size(ours->count, theirs->count); i++)
        if (!strings_are_equal(ours->strings[i], theirs->strings[i]))
            return fail(err, "its token %zu is \"%s\", and the model's is \"%s\"" ADVICE, i,
                        gguf_quote(ours->strings[i]).text, gguf_quote(theirs->strings[i]).text);
    return true;
}

static struct row_needs ask(struct request *request, const int32_t *tokens, size_t position) {
    (void)request, (void)tokens, (void)position;
    return (struct row_needs){.k = 1};
}

static struct proposal take(struct request *request, const int32_t *tokens,
                            const struct logits *logits) {
    (void)tokens;
    struct guess_request *own = (struct guess_request *)request;
    own->guesses[request->n_generated++] =
        (struct guess){.state = GUESS_MADE,
                       .token = logits->ids[0],
                       .odds = fminf(expf(logits->values[0] - logits->log_denominator), 1)};
    const bool is_last = request_next_output(request) == request->n_prompt;
    return (struct proposal){.finish = is_last ? FINISH_LENGTH : FINISH_NONE};
}

static size_t length_of(const struct guess_request *own) {
    return BUFFER_COUNT(&own->text, int32_t);
}

static bool is_under_way(const struct guess_request *own) {
    return length_of(own) > 0 && own->request.finish == FINISH_NONE;
}

/* Guesses then wait their turn behind its chunks. */
static bool is_reading(const struct second_model *model) {
    for (size_t i = 0; i < model->n_requests; i++)
        if (is_under_way(&model->requests[i]) && model->requests[i].is_long)
            return true;
    return false;
}

static void release(struct drafter *drafter, uint32_t sequence) {
    struct second_model *model = (struct second_model *)drafter;
    struct guess_request *own = &model->requests[sequence];
    if (is_under_way(own))
        scheduler_withdraw(model->scheduler, &own->request);
    buffer_free(&own->text);
}

static size_t total_length(const struct second_model *model) {
    size_t n_tokens = 0;
    for (size_t i = 0; i < model->n_requests; i++)
        n_tokens += length_of(&model->requests[i]);
    return n_tokens;
}

/* Recurrent state could not go back to the middle of such a step. */
static void look_ahead(const struct second_model *model, struct guess_request *own) {
    const struct segment_limits *limits = cluster_limits(model->cluster);
    const size_t n_rows =
        limits->n_slots ? 0 : min_size(SECOND_MODEL_LOOKAHEAD, limits->n_outputs - 1);
    const size_t end = min_size(length_of(own) + n_rows, scheduler_context(model->scheduler));
    struct drafter *lookup = lookup_drafter();
    while (length_of(own) < end && !own->text.failed) {
        const struct guess next = lookup->ops->guess(
            lookup, &(struct draft_text){.tokens = BUFFER_ITEMS(&own->text, int32_t),
                                         .n_tokens = length_of(own)});
        if (next.state != GUESS_MADE)
            return;
        BUFFER_PUSH(&own->text, int32_t, next.token);
    }
}

static void start(struct second_model *model, const struct draft_text *text, size_t n_new) {
    static const struct driver driver = {
        .port = PORT_LOGITS, .extends_prompt = true, .ask = ask, .take = take};
    struct guess_request *own = &model->requests[text->sequence];
    release(&model->drafter, text->sequence);
    /* Texts that did not all fit would push each other out of the cache at every guess. */
    const size_t n_others = total_length(model);
    if (n_others + text->n_tokens > cluster_context(model->cluster))
        return;
    buffer_append(&own->text, text->tokens, text->n_tokens * sizeof *text->tokens);
    if (n_others == 0)
        look_ahead(model, own);
    own->is_long = n_new > LONGEST_WAIT;
    own->request = (struct request){.prompt = BUFFER_ITEMS(&own->text, int32_t),
                                    .n_prompt = length_of(own),
                                    .cache_owner = text->cache_owner};
    if (own->text.failed ||
        !scheduler_add(model->scheduler, &own->request, &driver,
                       1 + length_of(own) - text->n_tokens, &(struct error){""}))
        buffer_free(&own->text);
}

static struct guess guess(struct drafter *drafter, const struct draft_text *text) {
    struct second_model *model = (struct second_model *)drafter;
    const struct guess_request *own = &model->requests[text->sequence];
    const struct request *request = &own->request;
    if (model->has_failed)
        return (struct guess){.state = GUESS_NONE};
    if (is_under_way(own) && own->is_long)
        return (struct guess){.state = GUESS_BUSY};
    const size_t n_same = tokens_in_common(BUFFER_ITEMS(&own->text, int32_t), text->tokens,
                                           min_size(length_of(own), text->n_tokens));
    if (n_same < text->n_tokens || n_same <= request->first_output) {
        start(model, text, text->n_tokens - n_same);
    } else if (request->finish == FINISH_LENGTH) {
        const size_t output = n_same - 1 - request->first_output;
        struct guess made = own->guesses[output];
        if (output == 0 && !own->is_long)
            made.seconds = (float)(request->finished_at - request->added_at);
        return made;
    }
    if (!is_under_way(own))
        return (struct guess){.state = GUESS_NONE};
    return (struct guess){.state = is_reading(model) ? GUESS_BUSY : GUESS_PENDING};
}

static int advance(struct drafter *drafter, bool *has_news) {
    struct second_model *model = (struct second_model *)drafter;
    if (model->has_failed || !scheduler_is_busy(model->scheduler))
        return -1;
    int descriptor;
    struct error err;
    model->has_failed = !scheduler_poll(model->scheduler, &descriptor, &err);
    if (model->has_failed)
        observer_notice(&model->user, "going on without the draft model: %s", err.message);
    *has_news |= descriptor < 0;
    return descriptor;
}

static void free_model(struct drafter *drafter) {
    struct second_model *model = (struct second_model *)drafter;
    scheduler_free(model->scheduler);
    for (size_t i = 0; i < model->n_requests; i++)
        buffer_free(&model->requests[i].text);
    free(model);
}

struct drafter *second_model_drafter(struct cluster *cluster, struct observer user,
                                     struct error *err) {
    static const struct drafter_ops ops = {
        .free = free_model, .guess = guess, .advance = advance, .release = release};
    const size_t n_requests = cluster_limits(cluster)->n_sequences;
    struct second_model *model = calloc(1, sizeof *model + n_requests * sizeof *model->requests);
    if (!model) {
        error_set(err, "out of memory");
        return NULL;
    }
    model->drafter.ops = &ops;
    model->cluster = cluster;
    model->user = user;
    model->n_requests = n_requests;
    if ((model->scheduler = scheduler_new(cluster, NULL, err)))
        return &model->drafter;
    free_model(&model->drafter);
    return NULL;
}
