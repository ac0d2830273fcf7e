#include "master/cluster/transfers/transfers.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "engine/base/units.h"
#include "kernels/numbers.h"
#include "master/cluster/nodes/node.h"

/* In bytes a second: of a link that has not been measured, and of a copy within the master. The
 * latter is low, since a device does nothing else meanwhile. */
static const double usual_link_rate = 117e6, local_rate = 1e9;

struct batch {
    struct buffer parts; /* of struct record_part */
    bool is_import, is_lost;
    uint32_t awaited; /* the first node whose result has not been collected */
};

struct transfers {
    struct node *nodes;
    size_t n_nodes;
    struct records records;
    double seconds[STATE_KIND_COUNT][2]; /* by `is_import` */
    struct batch batches[MAX_BATCHES];   /* a ring */
    uint64_t n_started, n_finished;
};

/* Goes through one node's pieces of a batch. */
struct walk {
    const struct transfers *transfers;
    const struct batch *batch;
    uint32_t node;
    size_t part_index, piece_index;
    const struct record_part *part;
};

static struct walk walk_of(const struct transfers *transfers, const struct batch *batch,
                           uint32_t node) {
    return (struct walk){.transfers = transfers, .batch = batch, .node = node};
}

static const struct record_piece *next_piece(struct walk *walk) {
    const struct buffer *parts = &walk->batch->parts;
    for (; walk->part_index < BUFFER_COUNT(parts, struct record_part); walk->part_index++) {
        const struct record_part *part = BUFFER_ITEMS(parts, struct record_part) + walk->part_index;
        const struct buffer *pieces = &walk->transfers->records.kinds[part->kind].pieces;
        walk->part = part;
        while (walk->piece_index < BUFFER_COUNT(pieces, struct record_piece)) {
            const struct record_piece *piece =
                BUFFER_ITEMS(pieces, struct record_piece) + walk->piece_index++;
            if (piece->node == walk->node && piece->offset >= part->first &&
                piece->offset < part->end && (piece->is_exported || walk->batch->is_import))
                return piece;
        }
        walk->piece_index = 0;
    }
    return NULL;
}

static size_t bytes_of_node(const struct transfers *transfers, const struct batch *batch,
                            uint32_t node) {
    struct walk walk = walk_of(transfers, batch, node);
    size_t bytes = 0;
    for (const struct record_piece *piece; (piece = next_piece(&walk));)
        bytes += piece->bytes;
    return bytes;
}

/* The nodes work at once, but all of their links pass the master's, which is no faster than the
 * best of them. */
static double predict_seconds(const struct transfers *transfers, enum state_kind kind,
                              bool is_import) {
    struct record_part whole = {.kind = kind, .end = SIZE_MAX};
    const struct batch batch = {.parts = {.data = (char *)&whole, .size = sizeof whole},
                                .is_import = is_import};
    double slowest = 0, remote_bytes = 0, best_rate = 1;
    for (uint32_t i = 0; i < transfers->n_nodes; i++) {
        const struct candidate *candidate = transfers->nodes[i].candidate;
        const double bytes = (double)bytes_of_node(transfers, &batch, i);
        const double measured = candidate->profile.link.bytes_per_s;
        const double rate = !candidate->info.worker ? local_rate
                            : measured > 0          ? fmin(measured, local_rate)
                                                    : usual_link_rate;
        slowest = fmax(slowest, bytes / rate);
        if (candidate->info.worker) {
            remote_bytes += bytes;
            best_rate = fmax(best_rate, rate);
        }
    }
    return fmax(slowest, remote_bytes / best_rate);
}

static bool check_pieces(const struct buffer *pieces, struct error *err) {
    for (size_t i = 0; i < BUFFER_COUNT(pieces, struct record_piece); i++)
        if (BUFFER_ITEMS(pieces, struct record_piece)[i].bytes > MAX_BATCH_BYTES)
            return fail(err, "a block of one layer's state is larger than %s",
                        units_size(MAX_BATCH_BYTES).text);
    return true;
}

static bool lay_out(struct transfers *transfers, uint32_t n_layers, struct error *err) {
    struct buffer states = {0};
    for (size_t i = 0; i < transfers->n_nodes; i++)
        buffer_append(&states, &transfers->nodes[i].subgraph.states, sizeof states);
    bool ok = (!states.failed || fail_no_memory(err)) &&
              records_init(&transfers->records, BUFFER_ITEMS(&states, struct buffer),
                           transfers->n_nodes, n_layers, err);
    buffer_free(&states);
    for (enum state_kind kind = 0; ok && kind < STATE_KIND_COUNT; kind++) {
        ok = check_pieces(&transfers->records.kinds[kind].pieces, err);
        transfers->seconds[kind][false] = predict_seconds(transfers, kind, false);
        transfers->seconds[kind][true] = predict_seconds(transfers, kind, true);
    }
    return ok;
}

struct transfers *transfers_new(const struct model_info *model, struct node *nodes, size_t n_nodes,
                                struct error *err) {
    struct transfers *transfers = malloc(sizeof *transfers);
    if (transfers)
        *transfers = (struct transfers){.nodes = nodes, .n_nodes = n_nodes};
    if (transfers ? lay_out(transfers, model->n_layers, err) : fail_no_memory(err))
        return transfers;
    transfers_free(transfers);
    return NULL;
}

void transfers_free(struct transfers *transfers) {
    if (!transfers)
        return;
    for (size_t i = 0; i < MAX_BATCHES; i++)
        buffer_free(&transfers->batches[i].parts);
    records_clear(&transfers->records);
    free(transfers);
}

const struct records *transfers_records(const struct transfers *transfers) {
    return &transfers->records;
}

double transfers_seconds(const struct transfers *transfers, enum state_kind kind, bool is_import) {
    return transfers->seconds[kind][is_import];
}

static void gather(char *to, const struct record_piece *piece, const struct record_part *part) {
    if (piece->offset + piece->bytes <= part->size)
        memcpy(to, part->record + piece->offset, piece->bytes);
    else
        memset(to, 0, piece->bytes);
}

static bool send_to_node(struct transfers *transfers, const struct batch *batch, uint32_t node,
                         struct error *err) {
    const size_t size = batch->is_import ? bytes_of_node(transfers, batch, node) : 0;
    char *bytes = malloc(size + 1), *at = bytes;
    struct buffer blocks = {0};
    struct walk walk = walk_of(transfers, batch, node);
    for (const struct record_piece *piece; bytes && (piece = next_piece(&walk));) {
        BUFFER_PUSH(&blocks, struct block_id, .state = piece->handle, .index = walk.part->block);
        if (batch->is_import) {
            gather(at, piece, walk.part);
            at += piece->bytes;
        }
    }
    const struct transfer transfer = {.blocks = BUFFER_ITEMS(&blocks, struct block_id),
                                      .n_blocks = BUFFER_COUNT(&blocks, struct block_id),
                                      .is_import = batch->is_import,
                                      .bytes = bytes,
                                      .size = size};
    struct device *device = node_device(&transfers->nodes[node]);
    const bool ok = ((bytes && !blocks.failed) || fail_no_memory(err)) &&
                    (transfer.n_blocks == 0 || device->ops->transfer(device, &transfer, err) ||
                     node_fail(&transfers->nodes[node], err));
    buffer_free(&blocks);
    free(bytes);
    return ok;
}

bool transfers_start(struct transfers *transfers, const struct record_part *parts, size_t n_parts,
                     bool is_import, struct error *err) {
    assert(transfers->n_started - transfers->n_finished < MAX_BATCHES);
    struct batch *batch = &transfers->batches[transfers->n_started++ % MAX_BATCHES];
    buffer_free(&batch->parts);
    *batch = (struct batch){.is_import = is_import};
    buffer_append(&batch->parts, parts, n_parts * sizeof *parts);
    bool ok = !batch->parts.failed || fail_no_memory(err);
    for (uint32_t node = 0; ok && node < transfers->n_nodes; node++)
        ok = send_to_node(transfers, batch, node, err);
    return ok;
}

static bool scatter(const struct transfers *transfers, struct batch *batch,
                    const struct transfer_result *result, struct error *err) {
    const size_t size = batch->is_import ? 0 : bytes_of_node(transfers, batch, batch->awaited);
    batch->is_lost |= size > 0 && result->size == 0;
    if (result->size == 0)
        return true;
    if (result->size != size)
        return fail(err, "it exported %zu bytes of state, and not %zu", result->size, size);
    struct walk walk = walk_of(transfers, batch, batch->awaited);
    const char *at = result->bytes;
    for (const struct record_piece *piece; (piece = next_piece(&walk)); at += piece->bytes)
        memcpy(walk.part->record + piece->offset, at, piece->bytes);
    return true;
}

bool transfers_collect(struct transfers *transfers, enum batch_outcome *outcome,
                       struct error *err) {
    assert(transfers->n_finished < transfers->n_started);
    struct batch *batch = &transfers->batches[transfers->n_finished % MAX_BATCHES];
    *outcome = BATCH_UNDER_WAY;
    for (; batch->awaited < transfers->n_nodes; batch->awaited++) {
        if (bytes_of_node(transfers, batch, batch->awaited) == 0)
            continue;
        struct node *node = &transfers->nodes[batch->awaited];
        struct device *device = node_device(node);
        struct transfer_result result;
        if (!device->ops->collect_transfer(device, &result, err) ||
            (result.has_come && !scatter(transfers, batch, &result, err)))
            return node_fail(node, err);
        if (!result.has_come)
            return true;
    }
    transfers->n_finished++;
    *outcome = batch->is_lost ? BATCH_LOST : BATCH_DONE;
    return true;
}

int transfers_descriptor(const struct transfers *transfers) {
    const struct batch *batch = &transfers->batches[transfers->n_finished % MAX_BATCHES];
    uint32_t node = batch->awaited;
    while (node < transfers->n_nodes && bytes_of_node(transfers, batch, node) == 0)
        node++;
    struct device *device = node < transfers->n_nodes ? node_device(&transfers->nodes[node]) : NULL;
    return device ? device->ops->descriptor(device) : -1;
}

bool transfers_saw_nan(const struct transfers *transfers, uint32_t sequence) {
    for (const struct node *node = transfers->nodes; node < transfers->nodes + transfers->n_nodes;
         node++)
        if (node->fault.kind == FAULT_NAN && node->fault.sequences.includes[sequence])
            return true;
    return false;
}
