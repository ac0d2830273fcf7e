/* A drafter that guesses what a smaller model would most likely say.
 *
 * That model has a cluster and a scheduler of its own, and each guess is a request for one token.
 * So the cache does all the bookkeeping: a text that has grown goes on from the one before, a text
 * that has changed rewinds, and the guesses for several answers share a step. Its device has its
 * own thread, so it works while the steps of the large model move along.
 *
 * A few more rows cost that model next to nothing too. So for a lone answer a request goes on with
 * what lookup expects, and as far as the text then follows that, its next guesses are ready. */
#pragma once

#include "engine/base/observer.h"
#include "master/cluster/cluster.h"
#include "master/scheduler/drafter.h"

enum { SECOND_MODEL_LOOKAHEAD = 3 }; /* such rows, if its steps have the outputs for them */

/* Whether a token means the same to both. One may have some more, as padding. */
MUST_CHECK bool second_model_check(const struct model *draft, const struct model *target,
                                   struct error *err);

/* The cluster is loaded, outlives the drafter, and has as many sequences as the one that it drafts
 * for. If it fails later, the user is told, and there are no more guesses. */
struct drafter *second_model_drafter(struct cluster *cluster, struct observer user,
                                     struct error *err);
