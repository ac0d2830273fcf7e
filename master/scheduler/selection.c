#include "master/scheduler/selection.h"

#include "master/scheduler/sharing.h"

static size_t n_running(const struct selection *s) {
    return BUFFER_COUNT(s->running, void *);
}

static struct sequence *running(const struct selection *s, size_t index) {
    return BUFFER_ITEMS(s->running, void *)[index];
}

/* Pages go to the oldest requests first. */
static bool give_pages(const struct selection *s, struct error *err) {
    for (size_t i = 0; i < s->sequences->count; i++)
        s->sequences->all[i].n_stored = s->sequences->all[i].n_sent;
    for (size_t i = 0; i < n_running(s); i++) {
        struct sequence *sequence = running(s, i);
        if (sequence->tokens.failed)
            return fail_no_memory(err);
        const bool is_in_prompt = sequence_is_in_prompt(sequence);
        if (is_in_prompt)
            sharing_take_pages(s->sequences, sequence);
        sequence->is_waiting = is_in_prompt && sharing_should_wait(s->sequences, sequence);
        if (!sequence->is_waiting)
            sequences_reserve(s->sequences, sequence);
        if (sequence->pages.failed)
            return fail_no_memory(err);
    }
    return !s->running->failed || fail_no_memory(err);
}

static bool chooses_hidden(const struct selection *s) {
    bool is_any_ready[2] = {false, false};
    for (size_t i = 0; i < n_running(s); i++)
        is_any_ready[running(s, i)->is_pooling] |= sequence_is_ready(running(s, i));
    return is_any_ready[true] && (s->prefers_hidden || !is_any_ready[false]);
}

/* How many rows a step takes, so that every stage has one to work on. */
struct quotas {
    size_t n_generating, n_prompt;
};

static struct quotas find_quotas(const struct selection *s) {
    size_t n_generating = 0, n_prompt = 0;
    bool has_reader = false; /* somebody is watching an answer grow */
    size_t n_groups = s->pacing->n_stages;
    for (size_t i = 0; i < n_running(s); i++) {
        const struct sequence *sequence = running(s, i);
        n_groups =
            sequence->is_pooling ? 1 : n_groups; /* its steps take the other groups' places */
        if (sequence_is_in_prompt(sequence)) {
            n_prompt += sequence_length(sequence) - sequence->request->n_reused;
        } else {
            n_generating++;
            has_reader |= sequence->request->n_generated > 0;
        }
    }
    return (struct quotas){divide_up(n_generating, n_groups),
                           min_size(pacing_rows(s->pacing, n_prompt),
                                    has_reader ? pacing_shared_rows(s->pacing) : SIZE_MAX)};
}

/* Whether it can have rows, and has none yet. */
static bool is_eligible(const struct batch *batch, const struct sequence *sequence,
                        bool is_prompt) {
    return sequence_is_ready(sequence) && sequence->is_pooling == batch->wants_hidden &&
           sequence->n_sent == sequence->n_stored && sequence_is_in_prompt(sequence) == is_prompt;
}

static size_t n_rows_of(const struct batch *batch) {
    return BUFFER_COUNT(&batch->rows, struct step_row);
}

static void add(const struct selection *s, struct batch *batch, struct sequence *sequence,
                size_t max_rows) {
    struct segment_limits limits = *s->limits;
    limits.n_rows = (uint32_t)min_size(limits.n_rows, max_rows);
    if (n_rows_of(batch) >= limits.n_rows ||
        BUFFER_COUNT(&batch->outputs, struct step_output) == limits.n_outputs)
        return;
    sharing_take_rest(s->sequences, sequence, &batch->copies);
    batch_add(batch, sequence, (uint32_t)(sequence - s->sequences->all), &limits);
    sequences_note_sent(s->sequences, sequence);
}

/* Half of the outputs, as a number of rows, if every row would take one. */
static size_t half_of_outputs(const struct selection *s, const struct sequence *sequence) {
    return sequence->request->n_pooled > 1 ? s->limits->n_outputs / 2 : SIZE_MAX;
}

static size_t n_unsent(const struct sequence *sequence) {
    return sequence_length(sequence) - sequence->n_sent;
}

/* Rows go to those that are generating, so that nobody's prompt holds up their text. The oldest
 * prompts get the rest, but a shorter one may take half of that. */
bool selection_fill(const struct selection *s, struct batch *batch, struct error *err) {
    if (!give_pages(s, err))
        return false;
    batch->wants_hidden = chooses_hidden(s);
    struct sequence *oldest = NULL, *shortest = NULL;
    for (size_t i = 0; i < n_running(s); i++)
        if (is_eligible(batch, running(s, i), true)) {
            oldest = oldest ? oldest : running(s, i);
            shortest = shortest && n_unsent(shortest) <= n_unsent(running(s, i)) ? shortest
                                                                                 : running(s, i);
        }
    if (s->room != ROOM_FREE && !oldest)
        return true;
    const struct quotas quotas = find_quotas(s);
    for (size_t i = 0; i < n_running(s); i++)
        if (is_eligible(batch, running(s, i), false))
            add(s, batch, running(s, i), quotas.n_generating);
    const size_t max_rows = n_rows_of(batch) + quotas.n_prompt;
    if (shortest != oldest)
        add(s, batch, shortest,
            n_rows_of(batch) + min_size(quotas.n_prompt / 2, half_of_outputs(s, shortest)));
    for (size_t i = 0; i < n_running(s); i++)
        if (is_eligible(batch, running(s, i), true))
            add(s, batch, running(s, i), max_rows);
    return true;
}
