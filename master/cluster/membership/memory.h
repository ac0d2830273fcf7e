/* The candidates' memory, which other masters may take and give up. */
#pragma once

#include "master/cluster/membership/candidates.h"

/* Frees what the latest plan has no use for. */
void memory_release_unused(struct candidates *candidates);

/* Takes each device's latest figures for the next plan. */
void memory_recount(struct candidates *candidates, const struct siblings *siblings);
/* Whether other masters than the siblings held memory at that count, and whether any has given some
 * up since. */
bool memory_is_shared(const struct candidates *candidates, const struct siblings *siblings);
bool memory_was_freed(const struct candidates *candidates);
