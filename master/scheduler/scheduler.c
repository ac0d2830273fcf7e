#include "master/scheduler/scheduler.h"

#include <stdlib.h>

#include "engine/base/clock.h"
#include "engine/base/numbers.h"
#include "master/cluster/pipeline.h"
#include "master/scheduler/batch.h"

struct scheduler {
    struct cluster *cluster;
    struct sequences sequences;
    struct buffer waiting; /* of struct request *, oldest first */
    struct buffer running; /* of struct sequence *, oldest first */
};

struct scheduler *scheduler_new(struct cluster *cluster, struct error *err) {
    struct scheduler *scheduler = calloc(1, sizeof *scheduler);
    if (!scheduler) {
        error_set(err, "out of memory");
        return NULL;
    }
    scheduler->cluster = cluster;
    if (sequences_init(&scheduler->sequences, cluster_limits(cluster), err))
        return scheduler;
    scheduler_free(scheduler);
    return NULL;
}

void scheduler_free(struct scheduler *scheduler) {
    if (!scheduler)
        return;
    sequences_clear(&scheduler->sequences);
    buffer_free(&scheduler->waiting);
    buffer_free(&scheduler->running);
    free(scheduler);
}

static size_t n_vocab_of(const struct scheduler *scheduler) {
    return model_info(cluster_model(scheduler->cluster))->n_vocab;
}

static bool check_tokens(const struct scheduler *scheduler, const int32_t *tokens, size_t count,
                         struct error *err) {
    for (size_t i = 0; i < count; i++)
        if ((uint32_t)tokens[i] >= n_vocab_of(scheduler))
            return fail(err, "the prompt has the token %d, which the model does not", tokens[i]);
    return true;
}

bool scheduler_add(struct scheduler *scheduler, struct request *request, struct error *err) {
    const uint32_t n_context = cluster_context(scheduler->cluster);
    if (request->n_prompt == 0)
        return fail(err, "the prompt is empty, and the model has no token to start from");
    if (request->n_prompt > n_context)
        return fail(err, "the prompt has %zu tokens, but the context holds %u; raise it with -c",
                    request->n_prompt, n_context);
    if (request->n_targets > request->n_prompt)
        return fail(err, "a prompt of %zu tokens cannot score %zu", request->n_prompt,
                    request->n_targets);
    if (!check_tokens(scheduler, request->prompt, request->n_prompt, err) ||
        !check_tokens(scheduler, request->targets, request->n_targets, err))
        return false;
    request->finish = FINISH_NONE;
    request->n_reused = request->n_generated = 0;
    request->first_token_at = request->finished_at = 0;
    request->added_at = clock_seconds();
    BUFFER_PUSH(&scheduler->waiting, void *, request);
    return !scheduler->waiting.failed || fail_no_memory(err);
}

static void remove_pointer(struct buffer *list, const void *pointer) {
    size_t n_kept = 0;
    for (size_t i = 0; i < BUFFER_COUNT(list, void *); i++)
        if (BUFFER_ITEMS(list, void *)[i] != pointer)
            BUFFER_ITEMS(list, void *)[n_kept++] = BUFFER_ITEMS(list, void *)[i];
    buffer_truncate(list, n_kept * sizeof(void *));
}

static void finish(struct scheduler *scheduler, struct request *request, enum finish reason) {
    remove_pointer(&scheduler->waiting, request);
    for (size_t i = 0; i < scheduler->sequences.count; i++) {
        struct sequence *sequence = &scheduler->sequences.all[i];
        if (sequence->request == request) {
            remove_pointer(&scheduler->running, sequence);
            sequences_stop(&scheduler->sequences, sequence);
        }
    }
    if (reason != FINISH_CANCELLED && reason != FINISH_FAILED)
        cluster_note_progress(scheduler->cluster);
    request->finish = reason;
    request->finished_at = clock_seconds();
}

void scheduler_cancel(struct scheduler *scheduler, struct request *request) {
    if (request->finish == FINISH_NONE)
        finish(scheduler, request, FINISH_CANCELLED);
}

bool scheduler_is_busy(const struct scheduler *scheduler) {
    return scheduler->waiting.size > 0 || scheduler->running.size > 0;
}

void scheduler_clear_cache(struct scheduler *scheduler) {
    for (size_t i = 0; i < scheduler->sequences.count; i++)
        if (!scheduler->sequences.all[i].request)
            sequences_cut(&scheduler->sequences, &scheduler->sequences.all[i], 0);
}

static void admit(struct scheduler *scheduler) {
    while (scheduler->waiting.size > 0) {
        struct request *request = BUFFER_ITEMS(&scheduler->waiting, void *)[0];
        struct sequence *sequence = sequences_start(&scheduler->sequences, request);
        if (!sequence)
            return;
        remove_pointer(&scheduler->waiting, request);
        BUFFER_PUSH(&scheduler->running, void *, sequence);
    }
}

static bool is_in_prompt(const struct sequence *sequence) {
    return sequence_length(sequence) - sequence->n_sent > 1;
}

/* How many rows a step takes, so that every stage has one to work on. */
struct quotas {
    size_t n_generating, n_prompt;
};

static struct quotas find_quotas(const struct scheduler *scheduler) {
    const struct pacing *pacing = cluster_pacing(scheduler->cluster);
    size_t n_generating = 0, n_prompt = 0;
    for (size_t i = 0; i < BUFFER_COUNT(&scheduler->running, void *); i++) {
        const struct sequence *sequence = BUFFER_ITEMS(&scheduler->running, void *)[i];
        if (is_in_prompt(sequence))
            n_prompt += sequence_length(sequence) - sequence->request->n_reused;
        else
            n_generating++;
    }
    return (struct quotas){divide_up(n_generating, pacing->n_stages),
                           pacing_rows(pacing, n_prompt)};
}

/* Pages go to the oldest requests first. Rows go to those that are generating, so that nobody's
 * prompt holds up their text, and then to prompts. */
static bool fill_batch(struct scheduler *scheduler, struct batch *batch, enum pipeline_room room,
                       struct error *err) {
    void **running = BUFFER_ITEMS(&scheduler->running, void *);
    const size_t n_running = BUFFER_COUNT(&scheduler->running, void *);
    for (size_t i = 0; i < n_running; i++) {
        struct sequence *sequence = running[i];
        if (!sequence->tokens.failed)
            sequences_reserve(&scheduler->sequences, sequence);
        if (sequence->tokens.failed || sequence->pages.failed)
            return fail_no_memory(err);
    }
    const struct quotas quotas = find_quotas(scheduler);
    struct segment_limits limits = *cluster_limits(scheduler->cluster);
    bool has_place = room == ROOM_FREE;
    for (size_t i = 0; i < n_running; i++)
        has_place |= sequence_is_ready(running[i]) && is_in_prompt(running[i]);
    for (int is_prompt = 0; has_place && is_prompt < 2; is_prompt++) {
        limits.n_rows = (uint32_t)min_size(cluster_limits(scheduler->cluster)->n_rows,
                                           BUFFER_COUNT(&batch->rows, struct step_row) +
                                               (is_prompt ? quotas.n_prompt : quotas.n_generating));
        for (size_t i = 0; i < n_running; i++) {
            struct sequence *sequence = running[i];
            if (sequence_is_ready(sequence) && is_in_prompt(sequence) == is_prompt)
                batch_add(batch, sequence, (uint32_t)(sequence - scheduler->sequences.all),
                          &limits);
        }
    }
    return !scheduler->running.failed || fail_no_memory(err);
}

static struct sequence *sequence_of(struct scheduler *scheduler, const struct step *step,
                                    size_t output) {
    return &scheduler->sequences.all[step->rows[step->outputs[output].row].sequence];
}

static size_t position_of(const struct step *step, size_t output) {
    return step->rows[step->outputs[output].row].position;
}

/* Leaves `serial` at 0 if there is nothing to start. */
static bool start_step(struct scheduler *scheduler, uint64_t *serial, struct error *err) {
    struct batch batch = {0};
    struct step step;
    *serial = 0;
    const bool ok =
        fill_batch(scheduler, &batch, pipeline_room(cluster_pipeline(scheduler->cluster)), err) &&
        batch_step(&batch, &step, err) &&
        (step.n_rows == 0 || pipeline_start(cluster_pipeline(scheduler->cluster), &step,
                                            BUFFER_ITEMS(&batch.tokens, int32_t), serial, err));
    for (size_t i = 0; ok && i < step.n_outputs; i++) {
        struct sequence *sequence = sequence_of(scheduler, &step, i);
        if (!sequence->first_output)
            sequence->first_output = *serial;
        if (position_of(&step, i) + 1 == sequence_length(sequence))
            sequence->awaited_step = *serial;
    }
    batch_free(&batch);
    return ok;
}

static void take_token(struct scheduler *scheduler, struct sequence *sequence, size_t k,
                       const float *values, const int32_t *ids) {
    struct request *request = sequence->request;
    const int32_t token =
        k ? sampler_pick_from_top(request->sampler, ids, values + 1, values + 1 + k)
          : sampler_pick(request->sampler, values);
    cluster_note_progress(scheduler->cluster);
    sequence->awaited_step = 0;
    BUFFER_PUSH(&sequence->tokens, int32_t, token);
    if (request->n_generated++ == 0)
        request->first_token_at = clock_seconds();
    if (request->on_token &&
        !request->on_token(request, token, request->wants_logits ? values : NULL))
        finish(scheduler, request, FINISH_STOPPED);
    else if (request->n_generated >= request->max_tokens)
        finish(scheduler, request, FINISH_LENGTH);
    else if (sequence_length(sequence) > cluster_context(scheduler->cluster))
        finish(scheduler, request, FINISH_CONTEXT);
}

static void take_score(struct scheduler *scheduler, struct request *request, size_t position,
                       const float *values) {
    const float log_denominator = values[0], target_logit = values[2];
    request->scores[position - request_first_output(request)] = target_logit - log_denominator;
    if (position + 1 == request->n_prompt)
        finish(scheduler, request, FINISH_LENGTH);
}

/* A step can outlive the request that it was for, and its sequence can have a new one by then. */
static void take_outputs(struct scheduler *scheduler, const struct finished_step *finished) {
    struct step_result before = {0};
    for (size_t i = 0; i < finished->step->n_outputs; i++) {
        const struct step_output *output = &finished->step->outputs[i];
        struct sequence *sequence = sequence_of(scheduler, finished->step, i);
        const bool is_wanted = sequence->first_output && sequence->first_output <= finished->serial;
        const float *values = finished->result->values + before.n_values;
        if (is_wanted && sequence->request->n_targets)
            take_score(scheduler, sequence->request, position_of(finished->step, i), values);
        else if (is_wanted)
            take_token(scheduler, sequence, output->k, values,
                       output->k ? finished->result->ids + before.n_ids : NULL);
        before.n_values += step_output_values(output, n_vocab_of(scheduler));
        before.n_ids += output->k;
    }
}

static bool advance(struct scheduler *scheduler, struct pipeline *pipeline, struct error *err) {
    for (uint64_t serial = 1; serial && pipeline_room(pipeline) != ROOM_NONE;)
        if (!start_step(scheduler, &serial, err))
            return false;
    struct finished_step finished;
    if (!pipeline_advance(pipeline, &finished, err))
        return false;
    if (finished.serial)
        take_outputs(scheduler, &finished);
    return true;
}

static uint32_t longest_request(const struct scheduler *scheduler) {
    size_t longest = 0;
    for (size_t i = 0; i < BUFFER_COUNT(&scheduler->running, void *); i++)
        longest = max_size(longest, sequence_length(BUFFER_ITEMS(&scheduler->running, void *)[i]));
    for (size_t i = 0; i < BUFFER_COUNT(&scheduler->waiting, void *); i++)
        longest =
            max_size(longest, BUFFER_ITEMS(&scheduler->waiting, struct request *)[i]->n_prompt);
    return (uint32_t)longest;
}

static void forget_cache(struct scheduler *scheduler) {
    sequences_restart(&scheduler->sequences, cluster_limits(scheduler->cluster)->n_pages);
}

static bool recover(struct scheduler *scheduler, struct error *err) {
    struct casualties casualties;
    const bool has_recovered =
        cluster_recover(scheduler->cluster, longest_request(scheduler), &casualties, err);
    forget_cache(scheduler);
    bool has_given_up = false;
    for (size_t i = 0; !has_recovered && i < scheduler->sequences.count; i++)
        if (casualties.includes[i] && scheduler->sequences.all[i].request) {
            finish(scheduler, scheduler->sequences.all[i].request, FINISH_FAILED);
            has_given_up = true;
        }
    return !has_given_up;
}

bool scheduler_advance(struct scheduler *scheduler, struct error *err) {
    struct pipeline *pipeline = cluster_pipeline(scheduler->cluster);
    admit(scheduler);
    return (pipeline ? advance(scheduler, pipeline, err) : !scheduler_is_busy(scheduler)) ||
           recover(scheduler, err);
}

void scheduler_tend(struct scheduler *scheduler) {
    size_t longest = 0;
    for (size_t i = 0; i < scheduler->sequences.count; i++)
        longest = max_size(longest, sequence_length(&scheduler->sequences.all[i]));
    if (!scheduler_is_busy(scheduler) && cluster_tend(scheduler->cluster, (uint32_t)longest))
        forget_cache(scheduler);
}

size_t scheduler_context(const struct scheduler *scheduler) {
    return cluster_context(scheduler->cluster);
}
