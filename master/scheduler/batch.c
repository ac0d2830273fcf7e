#include "master/scheduler/batch.h"

void batch_free(struct batch *batch) {
    buffer_free(&batch->rows);
    buffer_free(&batch->outputs);
    buffer_free(&batch->named_ids);
}

static void add_output(struct batch *batch, const struct sequence *sequence, size_t position) {
    struct request *request = sequence->request;
    const struct row_needs needs =
        request->driver->ask(request, sequence_tokens(sequence), position);
    BUFFER_PUSH(&batch->outputs, struct step_output, .row = (uint32_t)batch_n_rows(batch),
                .k = needs.k, .n_named_ids = needs.n_named_ids);
    buffer_append(&batch->named_ids, needs.named_ids, needs.n_named_ids * sizeof *needs.named_ids);
}

static void add_rows(struct batch *batch, struct sequences *sequences, struct sequence *sequence,
                     size_t end) {
    for (size_t position = sequence->n_sent; position < end; position++) {
        if (position >= request_next_output(sequence->request) &&
            position < sequence_outputs_end(sequence))
            add_output(batch, sequence, position);
        BUFFER_PUSH(&batch->rows, struct step_row,
                    .sequence = (uint16_t)sequence_id(sequences, sequence),
                    .is_long = sequence->key.is_long, .position = (uint32_t)position);
    }
    sequences_commit(sequences, sequence, end);
}

void batch_add_whole(struct batch *batch, struct sequences *sequences, struct sequence *sequence,
                     size_t max_rows) {
    const size_t n_rows = batch_n_rows(batch) + sequence_length(sequence) - sequence->n_sent;
    const size_t n_outputs = BUFFER_COUNT(&batch->outputs, struct step_output) +
                             sequence_outputs_end(sequence) -
                             request_next_output(sequence->request);
    if (batch_n_rows(batch) == 0 || (n_rows <= min_size(max_rows, sequences->limits.n_rows) &&
                                     n_outputs <= sequences->limits.n_outputs))
        add_rows(batch, sequences, sequence, sequence_length(sequence));
}

void batch_add(struct batch *batch, struct sequences *sequences, struct sequence *sequence,
               size_t max_rows) {
    max_rows = min_size(max_rows, sequences->limits.n_rows);
    const size_t n_free_outputs =
        sequences->limits.n_outputs - BUFFER_COUNT(&batch->outputs, struct step_output);
    if (batch_n_rows(batch) >= max_rows || n_free_outputs == 0)
        return;
    const size_t first = sequence->n_sent;
    const size_t first_output = max_size(first, request_next_output(sequence->request));
    const size_t end = min_size(min_size(sequence_length(sequence), first_output + n_free_outputs),
                                first + max_rows - batch_n_rows(batch));
    add_rows(batch, sequences, sequence, end);
}

bool batch_step(const struct batch *batch, const struct sequences *sequences, struct step *step,
                struct error *err) {
    *step = (struct step){
        .rows = BUFFER_ITEMS(&batch->rows, struct step_row),
        .outputs = BUFFER_ITEMS(&batch->outputs, struct step_output),
        .named_ids = BUFFER_ITEMS(&batch->named_ids, int32_t),
        .changes = BUFFER_ITEMS(&sequences->changes, struct page_change),
        .copies = BUFFER_ITEMS(&sequences->copies, struct page_copy),
        .runs = BUFFER_ITEMS(&sequences->runs, struct state_run),
        .n_rows = (uint32_t)batch_n_rows(batch),
        .n_outputs = (uint32_t)BUFFER_COUNT(&batch->outputs, struct step_output),
        .n_named_ids = (uint32_t)BUFFER_COUNT(&batch->named_ids, int32_t),
        .n_changes = (uint32_t)BUFFER_COUNT(&sequences->changes, struct page_change),
        .n_copies = (uint32_t)BUFFER_COUNT(&sequences->copies, struct page_copy),
        .n_runs = (uint32_t)BUFFER_COUNT(&sequences->runs, struct state_run),
        .port = batch->port,
    };
    return !(batch->rows.failed || batch->outputs.failed || batch->named_ids.failed ||
             sequences->changes.failed || sequences->copies.failed || sequences->runs.failed) ||
           fail_no_memory(err);
}
