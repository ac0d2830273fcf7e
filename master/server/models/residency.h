/* Loads a catalogue's models as calls need them, and unloads others to make room.
 *
 * A model that is coming, loaded or leaving has a thread, which loads it, runs its service and
 * unloads it. A call holds its model from before its handler until its reply is complete, and a
 * model that is held is busy.
 *
 * One model loads at a time, so that each plan sees what the others have taken. While there are too
 * many, or the cluster finds that they crowd it out, it unloads the idle one that was used longest
 * ago. If all are busy, that one of them drains: new calls wait while the earlier ones finish. The
 * calls that waited for a load are always served before the model drains again, so two models that
 * do not fit together take turns, and neither starves. A load that is still waiting for room is
 * given up once all of its callers have left.
 *
 * A model whose file has changed drains likewise, and is loaded afresh. */
#pragma once

#include "master/server/models/catalogue.h"

/* Starts the loads that are due at the start. The catalogue has been refreshed. */
MUST_CHECK bool residency_start(struct catalogue *catalogue, struct error *err);
/* Passes an interrupt on to every model. False if one has yet to heed the interrupt before. */
bool residency_interrupt(struct catalogue *catalogue);
/* It turns readable when all have gone after an interrupt, or the pinned one has failed to load. */
int residency_end_descriptor(const struct catalogue *catalogue);
/* After that. Fails in the second case. */
MUST_CHECK bool residency_check_end(struct catalogue *catalogue, struct error *err);

/* These are for a call whose model has been chosen, and set its `served`. The first never waits
 * and never refuses. The second waits for a load, which it starts only if it `may_load`. The third
 * makes do with a model that is not loaded. */
MUST_CHECK bool residency_try_hold(struct call *call);
MUST_CHECK bool residency_hold(struct call *call, bool may_load);
MUST_CHECK bool residency_hold_header(struct call *call);
void residency_let_go(struct call *call); /* it may hold none */

bool residency_autoloads(const struct catalogue *catalogue);

/* Unloads the call's model, which it does not hold, and waits until it has gone. */
MUST_CHECK bool residency_unload(struct call *call);
