/* Runs an executor's steps along their paths: it takes the input from a peer, does a group's sums
 * with the other members, and hands the output on.
 *
 * The master still sends every node every step, and gets a result for each. Only the numbers take
 * the links. It sends a stage a step once the stage before has reported it done, so an input is
 * always there or on its way.
 *
 * Whatever goes wrong on a link is left to the master, which runs the step again without links. So
 * a step whose input or sum cannot come is "cut off", and tells its group not to wait. So is a step
 * whose part of a sum is not finite, since the master is the one that traces NaN. The steps that
 * were sent behind one that is cut off do not begin. For the second try the master recalls the
 * input from the stage before, whose first node keeps its outputs until they are settled. An output
 * that cannot be handed on simply goes to the master. */
#pragma once

#include <poll.h>

#include "engine/exec/all_reduce.h"
#include "engine/exec/executor.h"

/* `{0}` is one without links. */
struct relay {
    struct peers *peers; /* its own; or NULL */
    enum { RELAY_IDLE, RELAY_AWAITS_INPUT, RELAY_AWAITS_SUM } state;
    bool was_cut_off;
    uint32_t source;
    struct buffer input;
    struct all_reduce reduce;
    struct buffer outputs; /* of struct buffer: messages that are kept, the oldest first */
    size_t output_bytes;
};

void relay_clear(struct relay *relay); /* leaves it without links */

struct relayed_step {
    uint32_t segment;
    const struct step *step;
    const float *input; /* unless its path has one */
    size_t n_input;
    const atomic_bool *is_abandoned; /* the flag that the executor watches */
};

/* As executor_run, but it may stop for a peer. The relay is then waiting, and takes only another
 * call with the same step. */
MUST_CHECK bool relay_run(struct relay *relay, struct executor *executor,
                          const struct relayed_step *relayed, struct step_result *result,
                          struct error *err);
static inline bool relay_is_waiting(const struct relay *relay) {
    return relay->state != RELAY_IDLE;
}
/* Appends some `struct pollfd`, of which one turns ready when that call is worth making. */
void relay_watch(struct relay *relay, struct buffer *descriptors);

/* Those that it has sent to peers since the last call. */
uint64_t relay_take_sent_bytes(struct relay *relay);

/* The output that was handed on under that tag, valid until the next step. */
MUST_CHECK bool relay_recall(const struct relay *relay, uint64_t tag, struct step_result *result,
                             struct error *err);
