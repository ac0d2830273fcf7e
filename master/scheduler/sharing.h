/* Lets a running sequence skip the tokens that another has put in the cache. Each of these is
 * called while a step is put together, before the sequence has rows in it. */
#pragma once

#include "master/scheduler/sequences.h"

/* Takes a share in another's full pages. */
void sharing_take_pages(struct sequences *sequences, struct sequence *sequence);

/* Whether an older request that is not held up itself is about to compute what it needs next. */
bool sharing_should_wait(const struct sequences *sequences, const struct sequence *sequence);

/* Skips what another has of its next page, if any. The step must then make this copy. */
bool sharing_take_rest(const struct sequences *sequences, struct sequence *sequence,
                       struct page_copy *copy);
