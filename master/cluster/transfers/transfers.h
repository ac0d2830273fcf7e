/* Moves records (records.h) between the master and a plan's nodes, in batches that finish in order.
 *
 * A batch goes to every node at once, behind the steps that the node has been sent and before any
 * later one. It does not wait for steps that are still in an earlier stage. So export only what
 * finished steps have written, and import only into blocks that no step under way uses. */
#pragma once

#include "engine/exec/device.h"
#include "master/cluster/nodes/candidate.h"
#include "master/cluster/transfers/records.h"

enum { MAX_BATCHES = DEVICE_MAX_TRANSFERS, MAX_BATCH_BYTES = MAX_TRANSFER_BYTES / 4 };

struct node;
struct transfers;

/* It borrows the nodes. It may be freed after them, and with batches under way. */
struct transfers *transfers_new(const struct model_info *model, struct node *nodes, size_t n_nodes,
                                struct error *err);
void transfers_free(struct transfers *transfers);

const struct records *transfers_records(const struct transfers *transfers);

/* For how long a record should keep the links busy, or a device of the master's own. */
double transfers_seconds(const struct transfers *transfers, enum state_kind kind, bool is_import);

/* The pieces of a record that start from `first` on, and before `end`. */
struct record_part {
    enum state_kind kind;
    uint32_t block;
    size_t first, end;
    char *record; /* for an export, it stays valid until the batch is collected */
    size_t size;  /* zeros are imported in place of what lies past this */
};

/* The parts span at most MAX_BATCH_BYTES. A failure is noted as a node's fault. */
MUST_CHECK bool transfers_start(struct transfers *transfers, const struct record_part *parts,
                                size_t n_parts, bool is_import, struct error *err);

enum batch_outcome { BATCH_UNDER_WAY, BATCH_DONE, BATCH_LOST /* an export, in a reset */ };
/* Of the oldest batch, which must exist. It never waits. */
MUST_CHECK bool transfers_collect(struct transfers *transfers, enum batch_outcome *outcome,
                                  struct error *err);
/* While that is under way: this turns readable when another try is worth it. */
int transfers_descriptor(const struct transfers *transfers);

/* Once a pipeline has failed: whether a node has given NaN for that sequence. */
bool transfers_saw_nan(const struct transfers *transfers, uint32_t sequence);
