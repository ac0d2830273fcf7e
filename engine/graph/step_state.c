#include "engine/graph/step_state.h"

#include <stdlib.h>
#include <string.h>

bool step_state_init(struct step_state *state, const struct segment *segment, uint32_t output_width,
                     struct error *err) {
    const struct segment_limits *limits = &segment->limits;
    const size_t n_named = segment->ends_in_logits ? limits->n_outputs * STEP_MAX_NAMED_IDS : 1;
    *state = (struct step_state){
        .segment = segment,
        .output_width = output_width,
        .pages = calloc((size_t)limits->n_sequences * limits->n_pages, sizeof *state->pages),
        .lengths = calloc(limits->n_sequences, sizeof *state->lengths),
        .new_lengths = calloc(limits->n_sequences, sizeof *state->new_lengths),
        .rows = calloc(limits->n_rows, sizeof *state->rows),
        .outputs = calloc(limits->n_outputs, sizeof *state->outputs),
        .named_ids = calloc(n_named, sizeof *state->named_ids),
    };
    return (state->pages && state->lengths && state->new_lengths && state->rows && state->outputs &&
            state->named_ids) ||
           fail_no_memory(err);
}

void step_state_clear(struct step_state *state) {
    free(state->pages);
    free(state->lengths);
    free(state->new_lengths);
    free(state->rows);
    free(state->outputs);
    free(state->named_ids);
    *state = (struct step_state){0};
}

/* Leaves the tables' lengths after the step in `new_lengths`. */
static bool check_pages(struct step_state *state, const struct step *step, struct error *err) {
    const struct segment_limits *limits = &state->segment->limits;
    memcpy(state->new_lengths, state->lengths, limits->n_sequences * sizeof *state->lengths);
    for (uint32_t i = 0; i < step->n_changes; i++) {
        const struct page_change change = step->changes[i];
        if (change.sequence >= limits->n_sequences || change.page >= limits->n_pages ||
            change.index >= limits->n_pages || change.index > state->new_lengths[change.sequence])
            return fail(err, "page %u cannot be entry %u of the table of sequence %u", change.page,
                        change.index, change.sequence);
        state->new_lengths[change.sequence] = change.index + 1;
    }
    const uint32_t n_in_rings = limits->n_sequences * limits->n_ring_pages;
    if (step->n_copies > limits->n_sequences + n_in_rings)
        return fail(err, "it copies %u pages, more than one for each sequence and its ring",
                    step->n_copies);
    for (uint32_t i = 0; i < step->n_copies; i++) {
        const struct page_copy copy = step->copies[i];
        const uint32_t first = copy.from < limits->n_pages ? 0 : limits->n_pages;
        const uint32_t count = first ? n_in_rings : limits->n_pages;
        if (copy.from - first >= count || copy.to - first >= count || copy.from == copy.to)
            return fail(err, "page %u cannot be copied to page %u", copy.from, copy.to);
    }
    return true;
}

static bool check_rows(const struct step_state *state, const struct step *step, struct error *err) {
    const struct segment_limits *limits = &state->segment->limits;
    if (step->n_rows < 1 || step->n_rows > limits->n_rows)
        return fail(err, "it has %u rows, but the segment takes from 1 to %u", step->n_rows,
                    limits->n_rows);
    for (uint32_t i = 0; i < step->n_rows; i++) {
        const struct step_row row = step->rows[i];
        if (row.sequence >= limits->n_sequences ||
            row.position / PAGE_TOKENS >= state->new_lengths[row.sequence])
            return fail(err, "position %u of sequence %u has no page", row.position, row.sequence);
    }
    return true;
}

static bool check_outputs(const struct step_state *state, const struct step *step,
                          struct error *err) {
    if (step->n_outputs > state->segment->limits.n_outputs)
        return fail(err, "it has %u outputs, but the segment takes %u", step->n_outputs,
                    state->segment->limits.n_outputs);
    for (uint32_t i = 0; i < step->n_outputs; i++)
        if (step->outputs[i].row >= step->n_rows ||
            (i && step->outputs[i].row <= step->outputs[i - 1].row))
            return fail(err, "output %u cannot be of row %u", i, step->outputs[i].row);
    return true;
}

static bool check_logits(const struct step_state *state, const struct step *step,
                         struct error *err) {
    uint32_t n_named_ids = 0;
    for (uint32_t i = 0; i < step->n_outputs; i++) {
        const struct step_output output = step->outputs[i];
        if (output.k > STEP_MAX_TOP_K || output.k > state->output_width ||
            output.n_named_ids > (output.k ? STEP_MAX_NAMED_IDS : 0))
            return fail(err, "output %u cannot have the top %u and %u named ids", i, output.k,
                        output.n_named_ids);
        n_named_ids += output.n_named_ids;
    }
    if (n_named_ids != step->n_named_ids)
        return fail(err, "it has %u named ids, but its outputs name %u", step->n_named_ids,
                    n_named_ids);
    for (uint32_t i = 0; i < n_named_ids; i++)
        if ((uint32_t)step->named_ids[i] - state->segment->first_token >= state->output_width)
            return fail(err, "token %d has no logit here", step->named_ids[i]);
    return true;
}

bool step_state_accept(struct step_state *state, const struct step *step, struct error *err) {
    const struct segment *segment = state->segment;
    if (!check_pages(state, step, err) || !check_rows(state, step, err) ||
        !check_outputs(state, step, err) ||
        (segment->ends_in_logits && !check_logits(state, step, err)))
        return false;

    memcpy(state->lengths, state->new_lengths,
           segment->limits.n_sequences * sizeof *state->lengths);
    for (uint32_t i = 0; i < step->n_changes; i++) {
        const struct page_change *c = &step->changes[i];
        state->pages[(size_t)c->sequence * segment->limits.n_pages + c->index] = c->page;
    }
    state->step = (struct step){
        .rows = memcpy(state->rows, step->rows, step->n_rows * sizeof *step->rows),
        .outputs = state->outputs,
        .named_ids = state->named_ids,
        .copies = step->copies,
        .n_rows = step->n_rows,
        .n_outputs = step->n_outputs,
        .n_named_ids = segment->ends_in_logits ? step->n_named_ids : 0,
        .n_copies = step->n_copies,
    };
    for (uint32_t i = 0; i < step->n_outputs; i++)
        state->outputs[i] = step->outputs[i];
    for (uint32_t i = 0; i < state->step.n_named_ids; i++)
        state->named_ids[i] = step->named_ids[i];
    return true;
}
