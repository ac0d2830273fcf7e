#include "master/scheduler/scheduler.h"

#include <assert.h>
#include <poll.h>
#include <stdlib.h>

#include "engine/base/clock.h"
#include "master/scheduler/scheduler_state.h"

enum { SAVER_WAIT_MS = 100, WRITER_WAIT_MS = 10 };

static bool start_drafting(struct scheduler *scheduler, const struct draft_settings *drafts,
                           struct error *err) {
    if (!drafts || drafts->n_drafters == 0)
        return true;
    scheduler->drafting = drafting_new(drafts, scheduler->cluster, &scheduler->sequences);
    return scheduler->drafting || fail_no_memory(err);
}

struct scheduler *scheduler_new(struct cluster *cluster, const struct draft_settings *drafts,
                                struct error *err) {
    struct scheduler *scheduler = calloc(1, sizeof *scheduler);
    if (!scheduler) {
        error_set(err, "out of memory");
        return NULL;
    }
    scheduler->cluster = cluster;
    if (sequences_init(&scheduler->sequences, cluster_limits(cluster),
                       model_info(cluster_model(cluster)), err) &&
        start_drafting(scheduler, drafts, err))
        return scheduler;
    scheduler_free(scheduler);
    return NULL;
}

void scheduler_free(struct scheduler *scheduler) {
    if (!scheduler)
        return;
    saver_free(scheduler->saver);
    drafting_free(scheduler->drafting);
    sequences_clear(&scheduler->sequences);
    buffer_free(&scheduler->waiting);
    buffer_free(&scheduler->running);
    free(scheduler);
}

/* An encoder's state is only of use within a step. */
bool scheduler_use_store(struct scheduler *scheduler, const struct saving_settings *settings,
                         struct error *err) {
    assert(!scheduler->saver && !scheduler_is_busy(scheduler));
    if (scheduler->sequences.model->is_encoder)
        return true;
    scheduler->saver =
        saver_new(settings, scheduler->cluster, &scheduler->sequences, &scheduler->running, err);
    scheduler->store = scheduler->saver ? settings->store : NULL;
    return scheduler->saver;
}

bool scheduler_check_tokens(const struct scheduler *scheduler, const int32_t *tokens, size_t count,
                            struct error *err) {
    for (size_t i = 0; i < count; i++)
        if ((uint32_t)tokens[i] >= scheduler->sequences.model->n_vocab)
            return fail(err, "the prompt has the token %d, which the model does not", tokens[i]);
    return true;
}

/* Clients such as LiteLLM match "exceeds the available context size", to trim and try again. */
bool scheduler_check_length(const struct model *model, size_t n_context, size_t n_prompt,
                            struct error *err) {
    return n_prompt <= n_context ||
           fail(err,
                "the prompt has %zu tokens, but the context holds %zu, so it exceeds the available "
                "context size; shorten it%s",
                n_prompt, n_context,
                n_context < model_info(model)->longest_sequence
                    ? ", or raise -c"
                    : ", since the model was trained on no more");
}

bool scheduler_add(struct scheduler *scheduler, struct request *request,
                   const struct driver *driver, size_t n_outputs, struct error *err) {
    if (request->n_prompt == 0)
        return fail(err, "the prompt is empty, and the model has no token to start from");
    if (!scheduler_check_length(cluster_model(scheduler->cluster), scheduler_context(scheduler),
                                request->n_prompt, err))
        return false;
    if (!scheduler_check_tokens(scheduler, request->prompt, request->n_prompt, err))
        return false;
    const struct sequences *sequences = &scheduler->sequences;
    if (driver->port == PORT_LOGITS &&
        !model_check_predicts(cluster_model(scheduler->cluster), err))
        return false;
    assert(n_outputs >= 1 && n_outputs + request->n_trailing <= request->n_prompt);
    assert(sequences->model->is_encoder ? request->n_prompt <= sequences->limits.n_rows &&
                                              n_outputs <= sequences->limits.n_outputs
                                        : request->n_trailing == 0);
    request->ignores_cache |= sequences->model->is_encoder;
    request->driver = driver;
    request->first_output = request->n_prompt - request->n_trailing - n_outputs;
    request->finish = FINISH_NONE;
    request->n_reused = request->n_generated = request->n_drafted = request->n_accepted = 0;
    request->n_computed = 0;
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

/* No result that is still to come is of any use to it. */
static void drop_drafts(struct scheduler *scheduler, struct sequence *sequence) {
    struct pipeline *pipeline = cluster_pipeline(scheduler->cluster);
    if (sequence->n_drafts && pipeline)
        pipeline_cancel(pipeline, sequence->first_step,
                        sequence_id(&scheduler->sequences, sequence), sequence_n_known(sequence));
    if (sequence->n_drafts)
        sequences_rewind(&scheduler->sequences, sequence, sequence_n_known(sequence));
    sequence->awaited_step = sequence->first_step = 0;
}

static void finish(struct scheduler *scheduler, struct request *request, enum finish reason) {
    remove_pointer(&scheduler->waiting, request);
    for (size_t i = 0; i < scheduler->sequences.count; i++) {
        struct sequence *sequence = &scheduler->sequences.all[i];
        if (sequence->request == request) {
            remove_pointer(&scheduler->running, sequence);
            drop_drafts(scheduler, sequence);
            if (scheduler->drafting)
                drafting_stop(scheduler->drafting, sequence);
            sequences_stop(&scheduler->sequences, sequence);
            if (request->final_text)
                buffer_append(request->final_text, sequence_tokens(sequence),
                              sequence->n_sent * sizeof(int32_t));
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

/* Nobody has forked from that step's rows, since one stage has no room for another meanwhile. */
void scheduler_withdraw(struct scheduler *scheduler, struct request *request) {
    struct pipeline *pipeline = cluster_pipeline(scheduler->cluster);
    for (uint32_t id = 0; pipeline && id < scheduler->sequences.count; id++) {
        struct sequence *sequence = &scheduler->sequences.all[id];
        size_t position;
        if (sequence->request == request && pipeline_withdraw(pipeline, id, &position))
            sequences_rewind(&scheduler->sequences, sequence, min_size(position, sequence->n_sent));
    }
    scheduler_cancel(scheduler, request);
}

bool scheduler_is_busy(const struct scheduler *scheduler) {
    return scheduler->waiting.size > 0 || scheduler->running.size > 0;
}

struct pool_use scheduler_pool_use(const struct scheduler *scheduler) {
    return sequences_pool_use(&scheduler->sequences);
}

void scheduler_clear_cache(struct scheduler *scheduler) {
    for (size_t i = 0; i < scheduler->sequences.count; i++)
        if (!scheduler->sequences.all[i].request)
            sequences_rewind(&scheduler->sequences, &scheduler->sequences.all[i], 0);
}

static void admit(struct scheduler *scheduler) {
    while (scheduler->waiting.size > 0) {
        struct request *request = BUFFER_ITEMS(&scheduler->waiting, void *)[0];
        struct sequence *sequence = sequences_start(&scheduler->sequences, request);
        if (!sequence)
            return;
        remove_pointer(&scheduler->waiting, request);
        BUFFER_PUSH(&scheduler->running, void *, sequence);
        if (scheduler->drafting)
            drafting_start(scheduler->drafting, sequence);
    }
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
    struct pipeline *pipeline = cluster_pipeline(scheduler->cluster);
    *serial = 0;
    const struct selection selection = {.sequences = &scheduler->sequences,
                                        .running = &scheduler->running,
                                        .pacing = cluster_pacing(scheduler->cluster),
                                        .drafting = scheduler->drafting,
                                        .room = pipeline_room(pipeline),
                                        .is_first_stage_idle =
                                            pipeline_is_first_stage_idle(pipeline),
                                        .last_port = scheduler->last_port};
    bool ok = selection_fill(&selection, &batch, err) &&
              batch_step(&batch, &scheduler->sequences, &step, err);
    const int32_t *texts[MAX_SEQUENCES];
    for (size_t i = 0; ok && i < step.n_rows; i++)
        texts[step.rows[i].sequence] =
            sequence_tokens(&scheduler->sequences.all[step.rows[i].sequence]);
    ok = ok && (step.n_rows == 0 || pipeline_start(pipeline, &step, texts, serial, err));
    for (size_t i = 0; ok && i < step.n_outputs; i++) {
        struct sequence *sequence = sequence_of(scheduler, &step, i);
        if (!sequence->first_step)
            sequence->first_step = *serial;
        if (position_of(&step, i) + 1 == sequence_outputs_end(sequence))
            sequence->awaited_step = *serial;
    }
    if (*serial) {
        scheduler->last_port = batch.port;
        sequences_end_step(&scheduler->sequences);
    }
    batch_free(&batch);
    return ok;
}

static bool confirms_draft(const struct sequence *sequence, const struct proposal *proposal) {
    return sequence->n_drafts > 0 && proposal->finish == FINISH_NONE && proposal->n_tokens == 1 &&
           proposal->tokens[0] == sequence_tokens(sequence)[sequence_n_known(sequence)];
}

/* A position comes twice if its state was taken away while its step was under way. */
static void take_output(struct scheduler *scheduler, struct sequence *sequence, size_t position,
                        const struct logits *output) {
    struct request *request = sequence->request;
    if (position != request_next_output(request))
        return;
    if (position + 1 == sequence_outputs_end(sequence))
        sequence->awaited_step = 0;
    const double now = clock_seconds();
    const struct proposal proposal =
        request->driver->take(request, sequence_tokens(sequence), output);
    if (request_next_output(request) > position) {
        if (position == request->first_output)
            request->first_token_at = now;
        cluster_note_progress(scheduler->cluster);
    }
    for (size_t i = 0; scheduler->drafting && i < proposal.n_tokens; i++)
        drafting_take_token(scheduler->drafting, sequence, proposal.tokens[i]);
    if (confirms_draft(sequence, &proposal)) {
        sequence->n_drafts--;
        request->n_accepted++;
        return;
    }
    if (request->driver->extends_prompt && position + 1 == sequence_n_known(sequence))
        drop_drafts(scheduler, sequence);
    if (proposal.repeats_row)
        sequences_rewind(&scheduler->sequences, sequence, position);
    sequences_append(&scheduler->sequences, sequence, proposal.tokens, proposal.n_tokens);
    if (proposal.finish != FINISH_NONE)
        finish(scheduler, request, proposal.finish);
    else if (sequence_length(sequence) > scheduler_context(scheduler))
        finish(scheduler, request, FINISH_CONTEXT);
}

/* A step can outlive the request that it was for, and its sequence can have a new one by then. */
static void take_outputs(struct scheduler *scheduler, const struct finished_step *finished) {
    const struct step *step = finished->step;
    const struct model_info *info = model_info(cluster_model(scheduler->cluster));
    const size_t width = step->port == PORT_HIDDEN ? info->width : info->n_vocab;
    for (size_t i = 0, n_values = 0, n_ids = 0, n_named = 0; i < step->n_outputs; i++) {
        const struct step_output *asked = &step->outputs[i];
        const float *values = finished->result->values + n_values;
        struct logits output = {.values = values, .count = width};
        if (asked->k)
            output = (struct logits){.values = values + 1,
                                     .ids = finished->result->ids + n_ids,
                                     .count = asked->k,
                                     .log_denominator = values[0],
                                     .named_values = values + 1 + asked->k,
                                     .named_ids = step->named_ids + n_named,
                                     .n_named = asked->n_named_ids};
        struct sequence *sequence = sequence_of(scheduler, step, i);
        if (sequence->first_step && sequence->first_step <= finished->serial)
            take_output(scheduler, sequence, position_of(step, i), &output);
        n_values += step_output_values(asked, width);
        n_ids += asked->k;
        n_named += asked->n_named_ids;
    }
}

static void note_progress(struct scheduler *scheduler, const struct step *step) {
    for (const struct step_row *row = step->rows; row < step->rows + step->n_rows; row++) {
        const struct sequence *sequence = &scheduler->sequences.all[row->sequence];
        if (sequence->request && row->position < sequence->n_sent)
            sequence->request->n_computed = row->position + 1;
    }
}

/* A step's embeddings come from the model's file, so no result counts until this has passed. */
static bool take_step(struct scheduler *scheduler, const struct finished_step *finished,
                      struct error *err) {
    if (!scheduler_check_file(scheduler, err))
        return false;
    if (scheduler->drafting)
        drafting_take_step(scheduler->drafting, finished);
    if (scheduler->saver)
        saver_take_step(scheduler->saver, finished);
    if (!finished->is_of_nextn) {
        note_progress(scheduler, finished->step);
        take_outputs(scheduler, finished);
    }
    return true;
}

static bool check_rest(const struct scheduler *scheduler, struct error *err) {
    return !*scheduler->failure.message || fail(err, "%s", scheduler->failure.message);
}

/* With a `descriptor` to set, it does not wait. */
static bool advance(struct scheduler *scheduler, struct pipeline *pipeline, int *descriptor,
                    struct error *err) {
    if (!check_rest(scheduler, err) ||
        (scheduler->saver && !saver_advance(scheduler->saver, SAVE_BEHIND_STEPS, err)))
        return false;
    for (uint64_t serial = 1; serial && pipeline_room(pipeline) != ROOM_NONE;)
        if (!start_step(scheduler, &serial, err))
            return false;
    struct pipeline_wait wait = {.descriptor = -1};
    if (scheduler->drafting)
        wait = drafting_work_ahead(scheduler->drafting);
    if (scheduler->saver && saver_is_restoring(scheduler->saver) && wait.descriptor < 0)
        wait.descriptor = saver_descriptor(scheduler->saver);
    wait.is_skipped |= descriptor != NULL;
    struct finished_step finished;
    if (!pipeline_advance(pipeline, wait, &finished, err))
        return false;
    if (!finished.serial && descriptor)
        *descriptor = pipeline_descriptor(pipeline);
    return !finished.serial || take_step(scheduler, &finished, err);
}

static uint32_t longest_request(const struct scheduler *scheduler) {
    size_t longest = 0;
    for (size_t i = 0; i < BUFFER_COUNT(&scheduler->running, void *); i++)
        longest = max_size(longest, sequence_n_known(BUFFER_ITEMS(&scheduler->running, void *)[i]));
    for (size_t i = 0; i < BUFFER_COUNT(&scheduler->waiting, void *); i++)
        longest =
            max_size(longest, BUFFER_ITEMS(&scheduler->waiting, struct request *)[i]->n_prompt);
    return (uint32_t)longest;
}

static void forget_cache(struct scheduler *scheduler) {
    *scheduler->failure.message = '\0';
    if (scheduler->saver)
        saver_restart(scheduler->saver);
    sequences_restart(&scheduler->sequences, cluster_limits(scheduler->cluster));
    if (scheduler->drafting)
        drafting_restart(scheduler->drafting);
}

/* After the context has shrunk. */
static bool give_up_overlong(struct scheduler *scheduler, struct error *err) {
    const size_t longest = longest_request(scheduler), n_context = scheduler_context(scheduler);
    for (size_t i = BUFFER_COUNT(&scheduler->running, void *); i-- > 0;) {
        const struct sequence *sequence = BUFFER_ITEMS(&scheduler->running, void *)[i];
        if (sequence_length(sequence) > n_context)
            finish(scheduler, sequence->request, FINISH_FAILED);
    }
    for (size_t i = BUFFER_COUNT(&scheduler->waiting, void *); i-- > 0;) {
        struct request *request = BUFFER_ITEMS(&scheduler->waiting, void *)[i];
        if (request->n_prompt > n_context)
            finish(scheduler, request, FINISH_FAILED);
    }
    return scheduler_check_remains(scheduler, longest, err);
}

static bool recover(struct scheduler *scheduler, struct error *err) {
    struct casualties casualties;
    if (scheduler->saver && cluster_pipeline(scheduler->cluster))
        saver_erase_nan(scheduler->saver);
    const bool has_recovered =
        cluster_recover(scheduler->cluster, longest_request(scheduler), &casualties, err);
    forget_cache(scheduler);
    if (has_recovered)
        return give_up_overlong(scheduler, err);
    bool has_given_up = false;
    for (size_t i = 0; i < scheduler->sequences.count; i++)
        if (casualties.includes[i] && scheduler->sequences.all[i].request) {
            finish(scheduler, scheduler->sequences.all[i].request, FINISH_FAILED);
            has_given_up = true;
        }
    return !has_given_up;
}

/* No other plan gets round a file that has changed. False if it has. */
static bool give_up_if_changed(struct scheduler *scheduler, struct error *err) {
    if (scheduler_check_file(scheduler, err))
        return true;
    while (scheduler->running.size)
        finish(scheduler, BUFFER_ITEMS(&scheduler->running, struct sequence *)[0]->request,
               FINISH_FAILED);
    while (scheduler->waiting.size)
        finish(scheduler, BUFFER_ITEMS(&scheduler->waiting, struct request *)[0], FINISH_FAILED);
    return false;
}

static bool advance_or_recover(struct scheduler *scheduler, int *descriptor, struct error *err) {
    cluster_watch(scheduler->cluster);
    struct pipeline *pipeline = cluster_pipeline(scheduler->cluster);
    if (!give_up_if_changed(scheduler, err))
        return false;
    admit(scheduler);
    return (pipeline ? advance(scheduler, pipeline, descriptor, err)
                     : !scheduler_is_busy(scheduler)) ||
           (give_up_if_changed(scheduler, err) && recover(scheduler, err));
}

bool scheduler_advance(struct scheduler *scheduler, struct error *err) {
    return advance_or_recover(scheduler, NULL, err);
}

bool scheduler_poll(struct scheduler *scheduler, int *descriptor, struct error *err) {
    *descriptor = -1;
    return advance_or_recover(scheduler, descriptor, err);
}

static bool has_steps(const struct pipeline *pipeline) {
    const struct pipeline_progress progress = pipeline_progress(pipeline);
    return progress.n_finished < progress.n_started ||
           progress.n_nextn_finished < progress.n_nextn_started;
}

static bool await_step(struct scheduler *scheduler, struct pipeline *pipeline, int descriptor,
                       struct error *err) {
    struct finished_step finished;
    return pipeline_advance(pipeline, (struct pipeline_wait){.descriptor = descriptor}, &finished,
                            err) &&
           (!finished.serial || take_step(scheduler, &finished, err));
}

/* With no batch under way, the saver waits for the store's folder. */
static bool save_some(struct scheduler *scheduler, struct pipeline *pipeline, enum saver_pace pace,
                      int descriptor, struct error *err) {
    struct saver *saver = scheduler->saver;
    if (!saver_advance(saver, pace, err))
        return false;
    if (saver_awaits_steps(saver))
        return await_step(scheduler, pipeline, descriptor, err);
    struct pollfd descriptors[] = {{.fd = saver_descriptor(saver), .events = POLLIN},
                                   {.fd = descriptor, .events = POLLIN}};
    if (saver_has_work(saver))
        poll(descriptors, COUNT_OF(descriptors),
             descriptors->fd >= 0 ? SAVER_WAIT_MS : WRITER_WAIT_MS);
    return true;
}

bool scheduler_rest(struct scheduler *scheduler, bool is_last, int descriptor) {
    struct pipeline *pipeline = cluster_pipeline(scheduler->cluster);
    struct error err;
    if (!scheduler->saver || !pipeline || !check_rest(scheduler, &err) ||
        !scheduler_check_file(scheduler, &err))
        return false;
    if (save_some(scheduler, pipeline, is_last ? SAVE_ALL : SAVE_BEHIND_STEPS, descriptor, &err))
        return saver_has_work(scheduler->saver);
    saver_erase_nan(scheduler->saver);
    scheduler->failure = err;
    return false;
}

static bool flush(struct scheduler *scheduler, struct pipeline *pipeline, struct error *err) {
    bool ok = check_rest(scheduler, err) && scheduler_check_file(scheduler, err);
    while (ok && has_steps(pipeline))
        ok = saver_advance(scheduler->saver, SAVE_ALL, err) &&
             await_step(scheduler, pipeline, -1, err);
    for (bool has_work = true; ok && has_work; has_work = saver_has_work(scheduler->saver))
        ok = save_some(scheduler, pipeline, SAVE_ALL, -1, err);
    return ok;
}

void scheduler_tend(struct scheduler *scheduler, bool keeps_room) {
    size_t longest = 0;
    for (size_t i = 0; keeps_room && i < scheduler->sequences.count; i++)
        longest = max_size(longest, sequence_length(&scheduler->sequences.all[i]));
    if (!scheduler_is_busy(scheduler) && scheduler_check_file(scheduler, &(struct error){""}) &&
        cluster_tend(scheduler->cluster, (uint32_t)longest))
        forget_cache(scheduler);
}

/* State that is not saved by then lengthens the pause, so it travels with the weights. */
static bool prepare_move(struct scheduler *scheduler) {
    enum { LONGEST_CATCHING_UP_S = 30 };
    uint64_t done_bytes, total_bytes;
    const bool has_weights = cluster_prepare_move(scheduler->cluster, longest_request(scheduler));
    const bool is_near =
        has_weights || cluster_move_progress(scheduler->cluster, &done_bytes, &total_bytes);
    const bool has_state = !scheduler->saver || saver_lift_limit(scheduler->saver, is_near);
    if (!has_weights)
        scheduler->moves_by = 0;
    else if (scheduler->moves_by == 0)
        scheduler->moves_by = clock_seconds() + LONGEST_CATCHING_UP_S;
    return has_weights && (has_state || clock_seconds() >= scheduler->moves_by);
}

bool scheduler_move(struct scheduler *scheduler, struct error *err) {
    if (!scheduler_check_file(scheduler, &(struct error){""}) || !prepare_move(scheduler))
        return true;
    struct pipeline *pipeline = cluster_pipeline(scheduler->cluster);
    if (scheduler->saver && pipeline && !flush(scheduler, pipeline, err))
        return give_up_if_changed(scheduler, err) && recover(scheduler, err);
    if (!cluster_move(scheduler->cluster, longest_request(scheduler)))
        return true;
    forget_cache(scheduler);
    return give_up_overlong(scheduler, err);
}

size_t scheduler_context(const struct scheduler *scheduler) {
    return cluster_longest_request(scheduler->cluster);
}

bool scheduler_check_remains(const struct scheduler *scheduler, size_t n_tokens,
                             struct error *err) {
    return n_tokens <= scheduler_context(scheduler) ||
           fail(err,
                "a node is lost, and the rest hold a context of only %zu tokens, which is too "
                "short for a request of %zu",
                scheduler_context(scheduler), n_tokens);
}
