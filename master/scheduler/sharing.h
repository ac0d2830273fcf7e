/* Lets a running sequence skip the tokens that another has put in the cache. Each of these is
 * called while a step is put together, before the sequence has rows in it. */
#pragma once

#include "master/scheduler/sequences.h"

/* Takes a share in another's full pages, unless there are rings: those need copies as well. */
void sharing_take_pages(struct sequences *sequences, struct sequence *sequence);

/* Whether an older request that is not held up itself is about to compute what it needs next. */
bool sharing_should_wait(const struct sequences *sequences, const struct sequence *sequence);

/* Skips the rest of what another has. The step must then make the page copies that this appends. */
void sharing_take_rest(struct sequences *sequences, struct sequence *sequence,
                       struct buffer *copies);
