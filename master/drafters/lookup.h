/* A drafter that costs nothing: it finds where the end of a text has stood before, and guesses that
 * the same token follows. That is often right where an answer quotes, edits or repeats. */
#pragma once

#include "master/scheduler/drafter.h"

/* It has no state, so there is only one, and freeing it does nothing. */
struct drafter *lookup_drafter(void);
