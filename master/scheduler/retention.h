/* Which texts the idle sequences keep.
 *
 * An agent's next prompt mostly extends its last text, but not always. The template may spell the
 * last answer differently, or drop all thinking since the user's last message, many requests ago.
 * And a new conversation repeats only the system prompt. So each sequence has marks at those
 * points, which it takes over from the earlier requests of its conversation.
 *
 * Pages can go back to any mark, and recurrent state keeps snapshots there. A ring cannot. So just
 * before it overwrites a mark's window, an idle sequence forks from that point, as a bookmark.
 *
 * When a sequence is needed, the one goes whose loss should cost least: the tokens that no other
 * could resume after, by the odds of a need. So short side requests do not push a long conversation
 * out. A text that its conversation has parted from, or a bookmark that it has left behind, goes
 * first, once the request that parted from it has taken what it can use.
 */
#pragma once

#include "master/scheduler/sequences.h"

/* Marks the idle sequence that suits a request best, or returns NULL if none is idle. */
struct sequence *retention_choose(struct sequences *sequences, const struct request *request);

/* That a later request needs a sequence's text. Only their ratios mean anything. */
double retention_odds(const struct sequences *sequences, const struct sequence *sequence);

/* Makes the bookmarks that a running sequence needs now, before it reserves. */
void retention_save_marks(struct sequences *sequences, struct sequence *sequence);
