#include "engine/graph/step_tracker.h"

#include <stdlib.h>
#include <string.h>

bool step_tracker_init(struct step_tracker *tracker, const struct segment *segment,
                       uint32_t n_logits, struct error *err) {
    const struct segment_limits *limits = &segment->limits;
    const size_t n_named =
        segment->outputs[PORT_LOGITS] ? limits->n_outputs * STEP_MAX_NAMED_IDS : 1;
    *tracker = (struct step_tracker){
        .segment = segment,
        .n_logits = n_logits,
        .pages = calloc((size_t)limits->n_sequences * limits->n_pages, sizeof *tracker->pages),
        .lengths = calloc(limits->n_sequences, sizeof *tracker->lengths),
        .new_lengths = calloc(limits->n_sequences, sizeof *tracker->new_lengths),
        .rows = calloc(limits->n_rows, sizeof *tracker->rows),
        .outputs = calloc(limits->n_outputs, sizeof *tracker->outputs),
        .named_ids = calloc(n_named, sizeof *tracker->named_ids),
        .runs = calloc(limits->n_rows, sizeof *tracker->runs),
    };
    return (tracker->pages && tracker->lengths && tracker->new_lengths && tracker->rows &&
            tracker->outputs && tracker->named_ids && tracker->runs) ||
           fail_no_memory(err);
}

void step_tracker_clear(struct step_tracker *tracker) {
    free(tracker->pages);
    free(tracker->lengths);
    free(tracker->new_lengths);
    free(tracker->rows);
    free(tracker->outputs);
    free(tracker->named_ids);
    free(tracker->runs);
    *tracker = (struct step_tracker){0};
}

/* Leaves the tables' lengths after the step in `new_lengths`. */
static bool check_pages(struct step_tracker *tracker, const struct step *step, struct error *err) {
    const struct segment_limits *limits = &tracker->segment->limits;
    memcpy(tracker->new_lengths, tracker->lengths, limits->n_sequences * sizeof *tracker->lengths);
    for (uint32_t i = 0; i < step->n_changes; i++) {
        const struct page_change change = step->changes[i];
        if (change.sequence >= limits->n_sequences || change.page >= limits->n_pages ||
            change.index >= limits->n_pages || change.index > tracker->new_lengths[change.sequence])
            return fail(err, "page %u cannot be entry %u of the table of sequence %u", change.page,
                        change.index, change.sequence);
        tracker->new_lengths[change.sequence] = change.index + 1;
    }
    const uint32_t n_in_rings = limits->n_sequences * limits->n_ring_pages;
    if (step->n_copies > limits->n_sequences + 2 * n_in_rings)
        return fail(err, "it copies %u pages, more than one and two rings for each sequence",
                    step->n_copies);
    for (uint32_t i = 0; i < step->n_copies; i++) {
        const struct page_copy copy = step->copies[i];
        const uint32_t count = copy.kind <= STATE_RING ? limits_blocks(limits, copy.kind) : 0;
        if (copy.from >= count || copy.to >= count || copy.from == copy.to)
            return fail(err, "page %u cannot be copied to page %u", copy.from, copy.to);
    }
    return true;
}

static bool check_rows(const struct step_tracker *tracker, const struct step *step,
                       struct error *err) {
    const struct segment_limits *limits = &tracker->segment->limits;
    if (step->n_rows < 1 || step->n_rows > limits->n_rows)
        return fail(err, "it has %u rows, but the segment takes from 1 to %u", step->n_rows,
                    limits->n_rows);
    for (uint32_t i = 0; i < step->n_rows; i++) {
        const struct step_row row = step->rows[i];
        if (row.sequence >= limits->n_sequences ||
            row.position / PAGE_TOKENS >= tracker->new_lengths[row.sequence])
            return fail(err, "position %u of sequence %u has no page", row.position, row.sequence);
    }
    return true;
}

static bool check_runs(const struct step_tracker *tracker, const struct step *step,
                       struct error *err) {
    const uint32_t n_slots = tracker->segment->limits.n_slots;
    uint32_t n_left = n_slots ? step->n_rows : 0;
    for (uint32_t i = 0; i < step->n_runs; i++) {
        const struct state_run run = step->runs[i];
        if (run.n_rows == 0 || run.n_rows > n_left)
            return fail(err, "run %u cannot have %u rows", i, run.n_rows);
        if ((run.from >= n_slots && run.from != SLOT_NONE) || run.to >= n_slots ||
            run.from == run.to)
            return fail(err, "run %u cannot go from slot %u to slot %u", i, run.from, run.to);
        n_left -= run.n_rows;
    }
    return n_left == 0 || fail(err, "%u of its rows are in no run", n_left);
}

static bool check_outputs(const struct step_tracker *tracker, const struct step *step,
                          struct error *err) {
    if (step->n_outputs > tracker->segment->limits.n_outputs)
        return fail(err, "it has %u outputs, but the segment takes %u", step->n_outputs,
                    tracker->segment->limits.n_outputs);
    for (uint32_t i = 0; i < step->n_outputs; i++)
        if (step->outputs[i].row >= step->n_rows ||
            (i && step->outputs[i].row <= step->outputs[i - 1].row))
            return fail(err, "output %u cannot be of row %u", i, step->outputs[i].row);
    return true;
}

static bool check_logits(const struct step_tracker *tracker, const struct step *step,
                         struct error *err) {
    uint32_t n_named_ids = 0;
    for (uint32_t i = 0; i < step->n_outputs; i++) {
        const struct step_output output = step->outputs[i];
        if (output.k > STEP_MAX_TOP_K || output.k > tracker->n_logits ||
            output.n_named_ids > (output.k ? STEP_MAX_NAMED_IDS : 0))
            return fail(err, "output %u cannot have the top %u and %u named ids", i, output.k,
                        output.n_named_ids);
        n_named_ids += output.n_named_ids;
    }
    if (n_named_ids != step->n_named_ids)
        return fail(err, "it has %u named ids, but its outputs name %u", step->n_named_ids,
                    n_named_ids);
    for (uint32_t i = 0; i < n_named_ids; i++)
        if ((uint32_t)step->named_ids[i] - tracker->segment->first_token >= tracker->n_logits)
            return fail(err, "token %d has no logit here", step->named_ids[i]);
    return true;
}

bool step_tracker_accept(struct step_tracker *tracker, const struct step *step, struct error *err) {
    const struct segment *segment = tracker->segment;
    if (step->port >= PORT_COUNT || !segment->outputs[segment_port(segment, step->port)])
        return fail(err, "the segment has no output %u", step->port);
    const enum segment_port port = segment_port(segment, step->port);
    if (!check_pages(tracker, step, err) || !check_rows(tracker, step, err) ||
        !check_runs(tracker, step, err) || !check_outputs(tracker, step, err) ||
        (port == PORT_LOGITS && !check_logits(tracker, step, err)))
        return false;

    memcpy(tracker->lengths, tracker->new_lengths,
           segment->limits.n_sequences * sizeof *tracker->lengths);
    for (uint32_t i = 0; i < step->n_changes; i++) {
        const struct page_change *c = &step->changes[i];
        tracker->pages[(size_t)c->sequence * segment->limits.n_pages + c->index] = c->page;
    }
    tracker->step = (struct step){
        .rows = memcpy(tracker->rows, step->rows, step->n_rows * sizeof *step->rows),
        .outputs = tracker->outputs,
        .named_ids = tracker->named_ids,
        .copies = step->copies,
        .n_rows = step->n_rows,
        .n_outputs = step->n_outputs,
        .n_named_ids = port == PORT_LOGITS ? step->n_named_ids : 0,
        .n_copies = step->n_copies,
        .runs = tracker->runs,
        .n_runs = step->n_runs,
        .port = port,
    };
    for (uint32_t i = 0; i < step->n_runs; i++)
        tracker->runs[i] = step->runs[i];
    for (uint32_t i = 0; i < step->n_outputs; i++)
        tracker->outputs[i] = step->outputs[i];
    for (uint32_t i = 0; i < tracker->step.n_named_ids; i++)
        tracker->named_ids[i] = step->named_ids[i];
    return true;
}
