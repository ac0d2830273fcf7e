/* Whether exported state has NaN in it.
 *
 * A chunk of a prompt has no result, so nothing shows NaN in the last stage's state until the
 * prompt ends. If that were saved, the sound node that restores it would get the blame. */
#pragma once

#include "master/cluster/transfers/records.h"

/* A nextn head's part does not count, since it only guesses. */
bool record_is_sound(const struct record_layout *layout, const char *bytes);
