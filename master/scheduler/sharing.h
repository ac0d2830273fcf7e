/* Lets a running sequence skip the tokens that another has put in the cache. */
#pragma once

#include "master/scheduler/sequences.h"

enum { WORTH_SHARING = 16 }; /* tokens; fewer are not worth a wait, or a snapshot */

/* How many of its tokens the donor has sent, whether or not it could resume there. */
size_t sharing_n_common(const struct sequence *sequence, const struct sequence *donor);

/* Where a fork from the donor would take it. That may be no further than it is. */
size_t sharing_reach(const struct sequences *sequences, const struct sequence *sequence,
                     const struct sequence *donor);

/* The rest are called while a step is put together. */

/* Forks from the sequence that takes it furthest, if any does. */
void sharing_skip_ahead(struct sequences *sequences, struct sequence *sequence);

/* Whether an older request that is not held up itself is about to compute what it needs next. */
bool sharing_should_wait(const struct sequences *sequences, const struct sequence *sequence);

/* The first position from `least` on at which its prompt parts from another text, or SIZE_MAX. A
 * request that waits for it wants to fork there, and later ones may. */
size_t sharing_next_parting(const struct sequences *sequences, const struct sequence *sequence,
                            size_t least);
