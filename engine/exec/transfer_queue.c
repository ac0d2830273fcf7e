#include "engine/exec/transfer_queue.h"

#include "kernels/numbers.h"

bool transfer_queue_push(struct transfer_queue *queue, const struct transfer *transfer,
                         size_t n_earlier_steps, struct error *err) {
    if (queue->n_pushed - queue->n_collected == DEVICE_MAX_TRANSFERS)
        return fail(err, "more than %d transfers are under way", DEVICE_MAX_TRANSFERS);
    struct queued_transfer *own = &queue->ring[queue->n_pushed % COUNT_OF(queue->ring)];
    own->n_earlier_steps = n_earlier_steps;
    own->is_import = transfer->is_import;
    buffer_free(&own->blocks);
    buffer_free(&own->bytes);
    buffer_append(&own->blocks, transfer->blocks, transfer->n_blocks * sizeof *transfer->blocks);
    buffer_append(&own->bytes, transfer->bytes, transfer->size);
    if (own->blocks.failed || own->bytes.failed)
        return fail_no_memory(err);
    queue->n_pushed++;
    return true;
}

struct transfer_result transfer_queue_collect(struct transfer_queue *queue) {
    const size_t n_places = COUNT_OF(queue->ring);
    buffer_free(&queue->ring[(queue->n_collected + n_places - 1) % n_places].bytes);
    if (queue->n_collected == queue->n_done)
        return (struct transfer_result){.has_come = false};
    const struct buffer *bytes = &queue->ring[queue->n_collected++ % n_places].bytes;
    return (struct transfer_result){.has_come = true, .bytes = bytes->data, .size = bytes->size};
}

void transfer_queue_clear(struct transfer_queue *queue) {
    for (size_t i = 0; i < COUNT_OF(queue->ring); i++) {
        buffer_free(&queue->ring[i].blocks);
        buffer_free(&queue->ring[i].bytes);
    }
    queue->n_collected = queue->n_done;
}

bool transfer_queue_is_due(const struct transfer_queue *queue, size_t n_finished_steps) {
    return !transfer_queue_is_done(queue) &&
           queue->ring[queue->n_done % COUNT_OF(queue->ring)].n_earlier_steps <= n_finished_steps;
}

bool transfer_queue_run(struct transfer_queue *queue, struct executor *executor,
                        struct error *err) {
    struct queued_transfer *own = &queue->ring[queue->n_done % COUNT_OF(queue->ring)];
    const struct transfer transfer = {.blocks = BUFFER_ITEMS(&own->blocks, struct block_id),
                                      .n_blocks = BUFFER_COUNT(&own->blocks, struct block_id),
                                      .is_import = own->is_import,
                                      .bytes = own->bytes.data,
                                      .size = own->bytes.size};
    struct buffer exported = {0};
    const bool ok = executor_transfer(executor, &transfer, &exported, err);
    buffer_free(&own->bytes);
    own->bytes = exported;
    queue->n_done += ok;
    return ok;
}
