#include "master/scheduler/selection.h"

#include "master/scheduler/retention.h"
#include "master/scheduler/sharing.h"

static size_t n_running(const struct selection *s) {
    return BUFFER_COUNT(s->running, void *);
}

static struct sequence *running(const struct selection *s, size_t index) {
    return BUFFER_ITEMS(s->running, void *)[index];
}

/* Room goes to the oldest requests first. */
static bool find_ready(const struct selection *s, struct error *err) {
    for (size_t i = 0; i < n_running(s); i++)
        if (running(s, i)->tokens.failed)
            return fail_no_memory(err);
    for (size_t i = 0; i < n_running(s); i++) {
        struct sequence *sequence = running(s, i);
        sequence->is_ready &= !sequence->is_held;
        if (sequence->is_held)
            continue;
        const bool is_in_prompt = sequence_is_in_prompt(sequence);
        if (is_in_prompt)
            sharing_skip_ahead(s->sequences, sequence);
        retention_save_marks(s->sequences, sequence);
        const bool is_waiting = is_in_prompt && sharing_should_wait(s->sequences, sequence);
        sequence->is_ready =
            !is_waiting && sequences_reserve(s->sequences, sequence) && !sequence->awaited_step;
        if (sequence->pages.failed)
            return fail_no_memory(err);
    }
    return !s->running->failed || fail_no_memory(err);
}

static enum segment_port port_of(const struct sequence *sequence) {
    return sequence->request->driver->port;
}

/* All outputs of a step are from one port, so the ports that are wanted take turns. */
static enum segment_port choose_port(const struct selection *s) {
    bool is_wanted[PORT_COUNT] = {false};
    for (size_t i = 0; i < n_running(s); i++)
        is_wanted[port_of(running(s, i))] |= running(s, i)->is_ready;
    enum segment_port port = s->last_port;
    do
        port = (port + 1) % PORT_COUNT;
    while (!is_wanted[port] && port != s->last_port);
    return port;
}

static size_t n_unsent(const struct sequence *sequence) {
    return sequence_length(sequence) - sequence->n_sent;
}

/* How many rows a step takes, so that every stage has one to work on. */
struct quotas {
    size_t n_generating, n_prompt;
};

static struct quotas find_quotas(const struct selection *s) {
    size_t n_generating = 0, n_prompt = 0, n_left = 0;
    bool has_reader = false; /* somebody is watching an answer grow */
    size_t n_groups = s->pacing->n_stages;
    for (size_t i = 0; i < n_running(s); i++) {
        const struct sequence *sequence = running(s, i);
        if (port_of(sequence) != port_of(running(s, 0)))
            n_groups = 1; /* the other port's steps take the other groups' places */
        if (sequence_is_in_prompt(sequence)) {
            n_prompt += sequence_length(sequence) - sequence->request->n_reused;
            n_left += n_unsent(sequence);
        } else {
            n_generating++;
            has_reader |= sequence->request->n_generated > 0;
        }
    }
    return (struct quotas){divide_up(n_generating, n_groups),
                           min_size(pacing_rows(s->pacing, n_prompt, n_left),
                                    has_reader ? pacing_shared_rows(s->pacing) : SIZE_MAX)};
}

static bool is_eligible(const struct batch *batch, const struct sequence *sequence,
                        bool is_prompt) {
    return sequence->is_ready && port_of(sequence) == batch->port &&
           sequence_is_in_prompt(sequence) == is_prompt;
}

/* Half of the outputs, as a number of rows, if every row would take one. */
static size_t half_of_outputs(const struct selection *s, const struct sequence *sequence) {
    const struct request *request = sequence->request;
    return request->n_prompt - request->first_output > 1 ? s->sequences->limits.n_outputs / 2
                                                         : SIZE_MAX;
}

static bool has_prompts(const struct selection *s) {
    for (size_t i = 0; i < n_running(s); i++)
        if (sequence_is_in_prompt(running(s, i)))
            return true;
    return false;
}

/* For when there are only answers to run. A stage that none of them needs takes more drafts. */
static void fill_with_drafts(const struct selection *s, struct batch *batch, size_t n_answers) {
    struct sequence *members[MAX_SEQUENCES];
    size_t n_members = 0;
    for (size_t i = 0; i < n_running(s) && n_members < n_answers; i++)
        if (is_eligible(batch, running(s, i), false))
            members[n_members++] = running(s, i);
    if (n_members > 0 && !drafting_join_step(s->drafting, members, n_members))
        return;
    if (n_members == 0 && s->is_first_stage_idle &&
        (members[0] = drafting_follow_up(s->drafting))) {
        batch->port = port_of(members[0]);
        n_members = 1;
    }
    for (size_t i = 0; i < n_members; i++)
        if (members[i]->is_ready)
            batch_add(batch, s->sequences, members[i], SIZE_MAX);
}

/* An encoder's texts cannot be cut. The oldest goes first, so that a long one is never passed over.
 */
static void fill_with_texts(const struct selection *s, struct batch *batch, size_t max_rows) {
    for (size_t i = 0; i < n_running(s); i++)
        if (is_eligible(batch, running(s, i), true))
            batch_add_whole(batch, s->sequences, running(s, i), max_rows);
}

/* Rows go to those that are generating, so that nobody's prompt holds up their text. The oldest
 * prompts get the rest, but a shorter one may take half of that. */
bool selection_fill(const struct selection *s, struct batch *batch, struct error *err) {
    if (!find_ready(s, err))
        return false;
    batch->port = choose_port(s);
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
    if (s->sequences->model->is_encoder) {
        fill_with_texts(s, batch, quotas.n_prompt);
        return true;
    }
    if (s->drafting && !has_prompts(s)) {
        fill_with_drafts(s, batch, quotas.n_generating);
        return true;
    }
    for (size_t i = 0; i < n_running(s); i++)
        if (is_eligible(batch, running(s, i), false))
            batch_add(batch, s->sequences, running(s, i), quotas.n_generating);
    const size_t max_rows = batch_n_rows(batch) + quotas.n_prompt;
    if (shortest != oldest)
        batch_add(batch, s->sequences, shortest,
                  batch_n_rows(batch) +
                      min_size(quotas.n_prompt / 2, half_of_outputs(s, shortest)));
    for (size_t i = 0; i < n_running(s); i++)
        if (is_eligible(batch, running(s, i), true))
            batch_add(batch, s->sequences, running(s, i), max_rows);
    return true;
}
