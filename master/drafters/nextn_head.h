/* A drafter that asks the model's own nextn head, a second segment on the last stage.
 *
 * The head's row at position p is made from token p and the model's final state at p - 1, and it
 * guesses token p + 1. So its keys and values depend on no later token, as the model's do, and can
 * lie in the same pages. Each of the model's steps comes back with its final states, and the head
 * then repeats it: the same rows, table changes and page copies, but no outputs. Its cache is thus
 * shared, rewound and computed again with the model's, and nobody has to manage it.
 *
 * A guess runs the head for a row that the model has not run yet. Its input is the model's state
 * for the first such row, and for each further one the state that the head has given for the row
 * before. These rows overwrite nothing that counts, and are overwritten when the model gets there.
 * Past the end of a sequence's last page they go to a spare one.
 *
 * Only the latest states of each sequence are kept. Where the one before a row is not to be had, at
 * position 0 or after a fork, zeros stand in. That can make a guess worse, but never the text.
 *
 * An assistant (engine/arch/assistant.h) has no cache, and repeats nothing. The model's steps bring
 * only the states of their rows with outputs. Its guesses are chained in the same way, but each
 * runs at the first position that the model has not run for this text. It reads the model's caches
 * before that, where no draft that is under way or was wrong can have written. */
#pragma once

#include "engine/base/observer.h"
#include "master/cluster/cluster.h"
#include "master/scheduler/drafter.h"

/* For the scheduler of that cluster. It has no guesses while the plan is without the head. If the
 * head fails, the user is told, and there are no more. */
struct drafter *nextn_head_drafter(struct cluster *cluster, struct observer user,
                                   struct error *err);
