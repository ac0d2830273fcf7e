/* One stage of a pipeline: a node with whole layers, or a tensor group. It takes steps, and gives
 * their results in the same order.
 *
 * A step takes the direct links if it can. If a node reports it cut off, the stage collects all
 * that its nodes still owe, and sends those steps again through the master. The pipeline sees only
 * that they took longer. engine/exec/relay.h has the nodes' side of this. */
#pragma once

#include "master/cluster/pipeline/wiring.h"

/* What lies between two stages. */
struct activations {
    struct buffer values;
    uint64_t tag; /* if not 0, they have gone straight to the next stage under this */
};

struct stage;

/* It borrows all three. `before` is NULL for the first. Devices read a stage's buffers, so free
 * them first. */
struct stage *stage_new(struct node *nodes, size_t n_nodes, struct wiring *wiring,
                        struct stage *before, struct error *err);
void stage_free(struct stage *stage);

bool stage_takes_more(const struct stage *stage);
bool stage_is_idle(const struct stage *stage);
/* Of the step whose result is the next. Places count the steps that a stage is given, from 1. */
uint64_t stage_next_place(const struct stage *stage);

/* The step and its activations stay valid until its result is collected. In any stage but the
 * last, the activations are then its output. */
MUST_CHECK bool stage_submit(struct stage *stage, enum node_segment segment,
                             const struct step *step, struct activations *activations,
                             uint64_t *place, struct error *err);

/* False if the stage has to finish that step. If not, its result may be anything. */
bool stage_cancel(struct stage *stage, uint64_t place);

/* Moves the oldest step along without waiting. Once that is finished it sets `*result`, until the
 * next call. */
MUST_CHECK bool stage_collect(struct stage *stage, const struct step_result **result,
                              struct error *err);

/* Whether it waits for something from its node number `index`. */
bool stage_awaits(const struct stage *stage, size_t index);

/* Drops that node's results, and has it give up its steps. Returns whether it still owes some. */
bool stage_wind_down(struct stage *stage, size_t index);
