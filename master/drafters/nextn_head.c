#include "master/drafters/nextn_head.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/arch/subgraph.h"
#include "engine/base/clock.h"
#include "kernels/numbers.h"
#include "master/cluster/pipeline/pipeline.h"

enum row_phase {
    ROW_FINAL,   /* the model has run it, and the state is the model's */
    ROW_WANTED,  /* the head is to run it */
    ROW_RUNNING, /* the head has it */
    ROW_GUESSED, /* the state is the head's */
};

struct row {
    int32_t token;
    enum row_phase phase;
    bool needs_guess;   /* if not, it is only on the way to a later row */
    struct guess guess; /* of the next token */
};

/* The latest rows of a sequence. Final ones come first, and only the last may lack its state. */
struct track {
    size_t first;         /* position */
    struct buffer rows;   /* of struct row */
    struct buffer states; /* of float: `width` for each row */
    bool is_answering;    /* the model's latest step gave logits for its request */
    bool is_long;
    size_t running;      /* the position of the row that the head was given last */
    double asked_at;     /* for its latest guess */
    struct buffer pages; /* of uint32_t: the table that the model's last stage has */
    size_t n_announced;  /* entries of it which the head has too */
};

/* The head's next step, as it is put together. */
struct draft_step {
    struct buffer rows, outputs, changes, copies, input;
};

struct nextn_head {
    struct drafter drafter;
    struct cluster *cluster;
    struct observer user;
    size_t width;     /* of a state */
    size_t tap_width; /* of the head's own tap, which starts with a state */
    bool is_assistant, has_failed, is_guessing;
    size_t n_tracks;
    struct track tracks[]; /* by sequence */
};

static size_t end_of(const struct track *track) {
    return track->first + BUFFER_COUNT(&track->rows, struct row);
}

/* NULL if the track does not have that position. */
static struct row *row_at(const struct track *track, size_t position) {
    return position >= track->first && position < end_of(track)
               ? BUFFER_ITEMS(&track->rows, struct row) + (position - track->first)
               : NULL;
}

static bool is_in_phase(const struct track *track, size_t position, enum row_phase phase) {
    return row_at(track, position) && row_at(track, position)->phase == phase;
}

static float *state_at(const struct nextn_head *head, const struct track *track, size_t position) {
    assert(row_at(track, position));
    return BUFFER_ITEMS(&track->states, float) + (position - track->first) * head->width;
}

static void drop_from(const struct nextn_head *head, struct track *track, size_t position) {
    const size_t count = min_size(max_size(position, track->first), end_of(track)) - track->first;
    buffer_truncate(&track->rows, count * sizeof(struct row));
    buffer_truncate(&track->states, count * head->width * sizeof(float));
}

static void drop_before(const struct nextn_head *head, struct track *track, size_t position) {
    if (position == track->first || !row_at(track, position))
        return;
    const size_t count = end_of(track) - position;
    memmove(track->rows.data, row_at(track, position), count * sizeof(struct row));
    memmove(track->states.data, state_at(head, track, position),
            count * head->width * sizeof(float));
    drop_from(head, track, track->first + count);
    track->first = position;
}

static void give_up(struct nextn_head *head, const char *cause) {
    if (!head->has_failed)
        observer_notice(&head->user, "going on without the nextn head: %s", cause);
    head->has_failed = true;
}

static bool add_row(struct nextn_head *head, struct track *track, struct row row) {
    if (buffer_extend(&track->states, head->width * sizeof(float)))
        buffer_append(&track->rows, &row, sizeof row);
    if (track->states.failed || track->rows.failed)
        give_up(head, "out of memory");
    return !head->has_failed;
}

/* NULL if it is not to be had. */
static const float *state_before(const struct nextn_head *head, const struct track *track,
                                 size_t position) {
    return position > 0 && (is_in_phase(track, position - 1, ROW_FINAL) ||
                            is_in_phase(track, position - 1, ROW_GUESSED))
               ? state_at(head, track, position - 1)
               : NULL;
}

static void add_input(struct nextn_head *head, struct draft_step *step, struct step_row row,
                      int32_t token, const float *state) {
    const size_t bytes = head->width * sizeof(float);
    buffer_append(&step->rows, &row, sizeof row);
    const size_t n_embedded = model_info(cluster_model(head->cluster))->width;
    float *input = buffer_extend(&step->input, n_embedded * sizeof(float) + bytes);
    if (!input)
        return;
    struct error err;
    if (!model_embed(cluster_model(head->cluster), token, input, &err))
        give_up(head, err.message);
    if (state)
        memcpy(input + n_embedded, state, bytes);
    else
        memset(input + n_embedded, 0, bytes);
}

static void announce_pages(struct draft_step *step, struct track *track, uint32_t sequence,
                           size_t count) {
    assert(count <= BUFFER_COUNT(&track->pages, uint32_t));
    for (; track->n_announced < count; track->n_announced++)
        BUFFER_PUSH(&step->changes, struct page_change, .sequence = sequence,
                    .index = (uint32_t)track->n_announced,
                    .page = BUFFER_ITEMS(&track->pages, uint32_t)[track->n_announced]);
}

/* Frees the step. */
static void start(struct nextn_head *head, struct draft_step *own, enum segment_port port) {
    const struct step step = {
        .rows = BUFFER_ITEMS(&own->rows, struct step_row),
        .outputs = BUFFER_ITEMS(&own->outputs, struct step_output),
        .changes = BUFFER_ITEMS(&own->changes, struct page_change),
        .copies = BUFFER_ITEMS(&own->copies, struct page_copy),
        .n_rows = (uint32_t)BUFFER_COUNT(&own->rows, struct step_row),
        .n_outputs = (uint32_t)BUFFER_COUNT(&own->outputs, struct step_output),
        .n_changes = (uint32_t)BUFFER_COUNT(&own->changes, struct page_change),
        .n_copies = (uint32_t)BUFFER_COUNT(&own->copies, struct page_copy),
        .port = port};
    if (own->rows.failed || own->outputs.failed || own->changes.failed || own->copies.failed ||
        own->input.failed)
        give_up(head, "out of memory");
    struct error err;
    if (!head->has_failed && step.n_rows > 0 &&
        !pipeline_start_nextn(cluster_pipeline(head->cluster), &step, &own->input, &err))
        give_up(head, err.message);
    buffer_free(&own->rows);
    buffer_free(&own->outputs);
    buffer_free(&own->changes);
    buffer_free(&own->copies);
    buffer_free(&own->input);
}

static size_t end_of_final(const struct track *track) {
    size_t position = track->first;
    while (is_in_phase(track, position, ROW_FINAL))
        position++;
    return position;
}

/* Guessed rows that lie in the spare page are lost when a real one takes its place. So are the
 * states of rows whose page is replaced, which may be those of another user's text. */
static void copy_tables(struct nextn_head *head, const struct step *step) {
    for (const struct page_change *c = step->changes; c < step->changes + step->n_changes; c++) {
        struct track *track = &head->tracks[c->sequence];
        assert(track->pages.failed || c->index <= BUFFER_COUNT(&track->pages, uint32_t));
        buffer_truncate(&track->pages, c->index * sizeof c->page);
        buffer_append(&track->pages, &c->page, sizeof c->page);
        track->n_announced = min_size(track->n_announced, c->index);
        drop_from(head, track, min_size(end_of_final(track), (size_t)c->index * PAGE_TOKENS));
        if (track->pages.failed)
            give_up(head, "out of memory");
    }
}

/* A segment without rings takes no more copies than it has sequences. */
static void repeat_copies(const struct nextn_head *head, struct draft_step *own,
                          const struct step *step) {
    for (const struct page_copy *c = step->copies; c < step->copies + step->n_copies; c++)
        if (c->kind == STATE_PAGED && BUFFER_COUNT(&own->copies, struct page_copy) < head->n_tracks)
            buffer_append(&own->copies, c, sizeof *c);
}

/* The guessed rows after it stay if it has the token that they went on from. */
static void set_final(struct nextn_head *head, struct track *track, size_t position, int32_t token,
                      const float *state) {
    if (position < track->first || position > end_of_final(track)) {
        drop_from(head, track, 0);
        track->first = position;
    }
    const struct row *old = row_at(track, position);
    if (old && (old->token != token || old->phase == ROW_FINAL))
        drop_from(head, track, position);
    const struct row row = {.token = token, .phase = ROW_FINAL};
    if (!row_at(track, position) && !add_row(head, track, row))
        return;
    *row_at(track, position) = row;
    memcpy(state_at(head, track, position), state, head->width * sizeof *state);
}

/* For the step's `rows`, which are all that it has of one sequence. That may go on after any row
 * with an output, or have that row again, so their states are kept, and one more. */
static void repeat_rows(struct nextn_head *head, struct draft_step *own,
                        const struct finished_step *finished, struct range rows) {
    const struct step *step = finished->step;
    const struct step_row first = step->rows[rows.first];
    struct track *track = &head->tracks[first.sequence];
    const float *states = finished->tap + rows.first * head->width;
    const int32_t *tokens = finished->tokens + rows.first;
    for (size_t i = 0; i < rows.count; i++)
        add_input(head, own, step->rows[rows.first + i], tokens[i],
                  i ? states + (i - 1) * head->width : state_before(head, track, first.position));
    const size_t end = first.position + rows.count;
    announce_pages(own, track, first.sequence, divide_up(end, PAGE_TOKENS));

    size_t n_outputs = 0;
    for (size_t i = 0; step->port == PORT_LOGITS && i < step->n_outputs; i++)
        n_outputs += step->rows[step->outputs[i].row].sequence == first.sequence;
    const size_t n_kept = min_size(n_outputs + 1, end);
    for (size_t i = rows.count - min_size(n_kept, rows.count); i < rows.count; i++)
        set_final(head, track, first.position + i, tokens[i], states + i * head->width);
    drop_before(head, track, end - n_kept);
    track->is_answering = n_outputs > 0;
    track->is_long = first.is_long;
}

static void repeat_step(struct nextn_head *head, const struct finished_step *finished) {
    const struct step *step = finished->step;
    struct draft_step own = {0};
    copy_tables(head, step);
    repeat_copies(head, &own, step);
    for (uint32_t first = 0, end = 0; first < step->n_rows && !head->has_failed; first = end) {
        while (end < step->n_rows && step->rows[end].sequence == step->rows[first].sequence)
            end++;
        repeat_rows(head, &own, finished, (struct range){first, end - first});
    }
    start(head, &own, PORT_HIDDEN);
}

/* For an assistant. The states before a row without an output are of no more use. Of the others,
 * as many are kept as in repeat_rows. */
static void note_step(struct nextn_head *head, const struct finished_step *finished) {
    const struct step *step = finished->step;
    const size_t n_outputs = step->port == PORT_LOGITS ? step->n_outputs : 0;
    copy_tables(head, step);
    for (size_t i = 0, output = 0; i < step->n_rows && !head->has_failed; i++) {
        const struct step_row row = step->rows[i];
        struct track *track = &head->tracks[row.sequence];
        track->is_long = row.is_long;
        track->is_answering = output < n_outputs && step->outputs[output].row == i;
        if (!track->is_answering) {
            drop_from(head, track, 0);
            continue;
        }
        set_final(head, track, row.position, finished->tokens[i],
                  finished->tap + output++ * head->width);
        if (row.position > 0 && (i == 0 || step->rows[i - 1].sequence != row.sequence))
            drop_before(head, track, row.position - 1);
    }
}

/* A row that is no longer running was dropped, or the model has overtaken it. */
static void take_guesses(struct nextn_head *head, const struct finished_step *finished) {
    const struct step *step = finished->step;
    const bool has_logits = step->port == PORT_LOGITS;
    const float *states = has_logits ? finished->tap : finished->result->values;
    head->is_guessing = false;
    for (size_t i = 0; i < step->n_outputs; i++) {
        struct track *track = &head->tracks[step->rows[i].sequence];
        const size_t position = track->running;
        if (!is_in_phase(track, position, ROW_RUNNING))
            continue;
        struct row *row = row_at(track, position);
        row->phase = ROW_GUESSED;
        memcpy(state_at(head, track, position), states + i * head->tap_width,
               head->width * sizeof *states);
        if (!has_logits)
            continue;
        const float *top = finished->result->values + 2 * i; /* the denominator, and the best */
        if (!isfinite(top[1] - top[0]))
            give_up(head, "it gave NaN, so its weights may be damaged");
        row->guess = (struct guess){.state = GUESS_MADE,
                                    .token = finished->result->ids[i],
                                    .odds = fminf(expf(top[1] - top[0]), 1),
                                    .seconds = (float)(clock_seconds() - track->asked_at)};
    }
}

static void take_step(struct drafter *drafter, const struct finished_step *finished) {
    struct nextn_head *head = (struct nextn_head *)drafter;
    if (finished->is_of_nextn)
        take_guesses(head, finished);
    else if (cluster_has_nextn(head->cluster) && !head->has_failed)
        (head->is_assistant ? note_step : repeat_step)(head, finished);
}

/* Each call takes the track one row further along the text, until that of its last token is done.
 */
static struct guess guess(struct drafter *drafter, const struct draft_text *text) {
    struct nextn_head *head = (struct nextn_head *)drafter;
    struct track *track = &head->tracks[text->sequence];
    const size_t last = text->n_tokens - 1;
    size_t next = track->first; /* the first row that is not as it should be */
    while (next <= last && row_at(track, next) && row_at(track, next)->token == text->tokens[next])
        next++;
    if (head->has_failed || !track->is_answering || next == track->first || last == track->first)
        return (struct guess){.state = GUESS_NONE};
    const struct row *latest = row_at(track, next - 1);
    if (latest->phase == ROW_WANTED || latest->phase == ROW_RUNNING)
        return (struct guess){.state = GUESS_PENDING};
    if (next > last && latest->guess.state == GUESS_MADE)
        return latest->guess;
    const bool goes_on = latest->phase == ROW_GUESSED && !latest->needs_guess;
    next = min_size(next, last);
    drop_from(head, track, next);
    if (last >= round_up(end_of_final(track), PAGE_TOKENS) + PAGE_TOKENS ||
        (head->is_assistant && last / PAGE_TOKENS >= cluster_limits(head->cluster)->n_pages))
        return (struct guess){.state = GUESS_NONE};
    if (!goes_on)
        track->asked_at = clock_seconds();
    const struct row row = {
        .token = text->tokens[next], .phase = ROW_WANTED, .needs_guess = next == last};
    return (struct guess){.state = add_row(head, track, row) ? GUESS_PENDING : GUESS_NONE};
}

/* An assistant's row needs a page like any other, but never touches it. So any will do. */
static void add_wanted_row(struct nextn_head *head, struct draft_step *step, uint32_t sequence) {
    struct track *track = &head->tracks[sequence];
    const size_t position = end_of(track) - 1,
                 n_pages = divide_up(end_of_final(track), PAGE_TOKENS);
    const size_t runs_at = head->is_assistant ? end_of_final(track) : position;
    announce_pages(step, track, sequence, n_pages);
    if (runs_at / PAGE_TOKENS >= n_pages) {
        BUFFER_PUSH(&step->changes, struct page_change, .sequence = sequence,
                    .index = (uint32_t)n_pages,
                    .page = head->is_assistant
                                ? 0
                                : subgraph_spare_page(cluster_limits(head->cluster), sequence));
        track->n_announced = n_pages;
    }
    BUFFER_PUSH(&step->outputs, struct step_output,
                .row = (uint32_t)BUFFER_COUNT(&step->rows, struct step_row), .k = 1);
    add_input(head, step,
              (struct step_row){.sequence = (uint16_t)sequence,
                                .is_long = track->is_long,
                                .position = (uint32_t)runs_at},
              row_at(track, position)->token, state_before(head, track, position));
    row_at(track, position)->phase = ROW_RUNNING;
    track->running = position;
}

/* The rows that are wanted share a step. The pipeline's own wait ends when that is finished. */
static int advance(struct drafter *drafter, bool *has_news) {
    struct nextn_head *head = (struct nextn_head *)drafter;
    if (head->has_failed || head->is_guessing)
        return -1;
    struct draft_step step = {0};
    enum segment_port port = PORT_HIDDEN;
    for (uint32_t i = 0, n_rows = 0;
         i < head->n_tracks && n_rows < cluster_limits(head->cluster)->n_rows; i++) {
        const struct track *track = &head->tracks[i];
        if (!is_in_phase(track, end_of(track) - 1, ROW_WANTED))
            continue;
        if (row_at(track, end_of(track) - 1)->needs_guess)
            port = PORT_LOGITS;
        add_wanted_row(head, &step, i);
        head->is_guessing = true;
        n_rows++;
    }
    start(head, &step, port);
    *has_news |= head->has_failed;
    return -1;
}

/* The final states stay, since the next request may go on from them. */
static void release(struct drafter *drafter, uint32_t sequence) {
    struct nextn_head *head = (struct nextn_head *)drafter;
    struct track *track = &head->tracks[sequence];
    drop_from(head, track, end_of_final(track));
    track->is_answering = false;
}

static void restart(struct drafter *drafter) {
    struct nextn_head *head = (struct nextn_head *)drafter;
    head->is_guessing = false;
    for (struct track *track = head->tracks; track < head->tracks + head->n_tracks; track++) {
        buffer_free(&track->rows);
        buffer_free(&track->states);
        buffer_free(&track->pages);
        *track = (struct track){0};
    }
}

static void free_head(struct drafter *drafter) {
    restart(drafter);
    free(drafter);
}

struct drafter *nextn_head_drafter(struct cluster *cluster, struct observer user,
                                   struct error *err) {
    static const struct drafter_ops ops = {.free = free_head,
                                           .guess = guess,
                                           .advance = advance,
                                           .release = release,
                                           .take_step = take_step,
                                           .restart = restart};
    const size_t n_tracks = cluster_limits(cluster)->n_sequences;
    struct nextn_head *head = calloc(1, sizeof *head + n_tracks * sizeof *head->tracks);
    if (!head) {
        error_set(err, "out of memory");
        return NULL;
    }
    head->drafter.ops = &ops;
    head->cluster = cluster;
    head->user = user;
    const struct model_info *info = model_info(cluster_model(cluster));
    head->width = info->nextn_state_width;
    head->tap_width = head->width + info->assistant_width;
    head->is_assistant = info->assistant_width > 0;
    head->n_tracks = n_tracks;
    return &head->drafter;
}
