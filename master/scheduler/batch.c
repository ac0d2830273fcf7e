#include "master/scheduler/batch.h"

void batch_free(struct batch *batch) {
    buffer_free(&batch->rows);
    buffer_free(&batch->tokens);
    buffer_free(&batch->outputs);
    buffer_free(&batch->named_ids);
    buffer_free(&batch->changes);
    buffer_free(&batch->copies);
    buffer_free(&batch->runs);
}

static void ask_for_pick(struct batch *batch, const struct sequence *sequence, uint32_t row) {
    const struct sampler_needs needs =
        sampler_prepare(sequence->request->sampler, BUFFER_ITEMS(&sequence->tokens, int32_t),
                        sequence_length(sequence));
    struct step_output output = {.row = row};
    if (!sequence->request->wants_logits && needs.k <= STEP_MAX_TOP_K &&
        needs.n_named_ids <= STEP_MAX_NAMED_IDS)
        output =
            (struct step_output){row, (uint32_t)max_size(needs.k, sequence->request->n_likeliest),
                                 (uint32_t)needs.n_named_ids};
    buffer_append(&batch->named_ids, needs.named_ids, output.n_named_ids * sizeof *needs.named_ids);
    buffer_append(&batch->outputs, &output, sizeof output);
}

/* The smallest answer that holds a named logit and the softmax denominator. */
static void ask_for_score(struct batch *batch, int32_t target, uint32_t row) {
    BUFFER_PUSH(&batch->outputs, struct step_output, .row = row, .k = 1, .n_named_ids = 1);
    BUFFER_PUSH(&batch->named_ids, int32_t, target);
}

void batch_add(struct batch *batch, struct sequence *sequence, uint32_t id,
               const struct segment_limits *limits) {
    const size_t n_rows = BUFFER_COUNT(&batch->rows, struct step_row), first = sequence->n_sent;
    const struct request *request = sequence->request;
    const size_t first_output = request_next_output(request);
    const size_t n_outputs = BUFFER_COUNT(&batch->outputs, struct step_output);
    const size_t end = min_size(sequence_length(sequence),
                                max_size(first, first_output) + limits->n_outputs - n_outputs);
    const size_t n_added = min_size(end - first, limits->n_rows - n_rows);
    for (size_t position = first; position < first + n_added; position++) {
        const uint32_t row = (uint32_t)(n_rows + position - first);
        BUFFER_PUSH(&batch->rows, struct step_row, .sequence = (uint16_t)id,
                    .is_long = sequence->key.is_long, .position = (uint32_t)position);
        if (position >= first_output && request->n_targets)
            ask_for_score(batch, request->targets[position - first_output], row);
        else if (position >= first_output && request->n_pooled)
            BUFFER_PUSH(&batch->outputs, struct step_output, .row = row);
        else if (position >= first_output)
            ask_for_pick(batch, sequence, row);
    }
    buffer_append(&batch->tokens, BUFFER_ITEMS(&sequence->tokens, int32_t) + first,
                  n_added * sizeof(int32_t));
    if (limits->n_slots && n_added) { /* a sequence has two slots, which it writes in turn */
        const uint32_t from = 2 * id + sequence->n_runs++ % 2;
        BUFFER_PUSH(&batch->runs, struct state_run, .n_rows = (uint32_t)n_added,
                    .from = first ? from : SLOT_NONE, .to = from ^ 1);
    }
    sequence->n_sent += n_added;
    for (; sequence->n_announced * PAGE_TOKENS < sequence->n_sent; sequence->n_announced++)
        BUFFER_PUSH(&batch->changes, struct page_change, id, (uint32_t)sequence->n_announced,
                    *sequence_page(sequence, sequence->n_announced));
}

bool batch_step(const struct batch *batch, struct step *step, struct error *err) {
    *step = (struct step){
        .rows = BUFFER_ITEMS(&batch->rows, struct step_row),
        .outputs = BUFFER_ITEMS(&batch->outputs, struct step_output),
        .named_ids = BUFFER_ITEMS(&batch->named_ids, int32_t),
        .changes = BUFFER_ITEMS(&batch->changes, struct page_change),
        .copies = BUFFER_ITEMS(&batch->copies, struct page_copy),
        .runs = BUFFER_ITEMS(&batch->runs, struct state_run),
        .n_runs = (uint32_t)BUFFER_COUNT(&batch->runs, struct state_run),
        .n_rows = (uint32_t)BUFFER_COUNT(&batch->rows, struct step_row),
        .n_outputs = (uint32_t)BUFFER_COUNT(&batch->outputs, struct step_output),
        .n_named_ids = (uint32_t)BUFFER_COUNT(&batch->named_ids, int32_t),
        .n_changes = (uint32_t)BUFFER_COUNT(&batch->changes, struct page_change),
        .n_copies = (uint32_t)BUFFER_COUNT(&batch->copies, struct page_copy),
        .port = batch->wants_hidden ? PORT_HIDDEN : PORT_LOGITS,
    };
    return !(batch->rows.failed || batch->tokens.failed || batch->outputs.failed ||
             batch->named_ids.failed || batch->changes.failed || batch->copies.failed ||
             batch->runs.failed) ||
           fail_no_memory(err);
}
