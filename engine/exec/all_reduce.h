/* One member's side of a tensor group's sums over direct links.
 *
 * A small part goes whole to every other member, and each adds them all. With a large one, each
 * member adds one slice of all parts and sends that to the others: a reduce-scatter and an
 * all-gather, which take two rounds but send only twice a part in all. Either way a number's parts
 * add in the members' order, and are rounded as the master rounds them when it does the adding, so
 * the total has the same bits. */
#pragma once

#include "engine/exec/peer_message.h"
#include "engine/graph/step.h"

/* `{0}` is one that has not been used. */
struct all_reduce {
    struct peers *peers;
    struct step_path path;
    struct step_result part;
    uint32_t round;
    enum { REDUCE_WHOLE, REDUCE_SCATTER, REDUCE_GATHER } phase;
    struct buffer total, widened, outgoing;
    struct buffer inboxes; /* of struct buffer: each member's message of this round */
    struct buffer awaited; /* of uint32_t: the peers whose message has not come */
};

void all_reduce_clear(struct all_reduce *reduce);

/* Before a step's first sum. */
MUST_CHECK bool all_reduce_join(struct all_reduce *reduce, struct peers *peers,
                                const struct step_path *path);

/* The part's values, of which a silent member has none, stay valid until the total is there. False
 * if a link is down. */
MUST_CHECK bool all_reduce_start(struct all_reduce *reduce, const struct step_result *part,
                                 size_t n_values);
/* Never waits. Once it has arrived, `*sum` is valid until the next start. */
enum arrival all_reduce_advance(struct all_reduce *reduce, struct sum *sum);

/* Tells the other members not to wait for this one in this step. */
void all_reduce_give_up(struct all_reduce *reduce);
