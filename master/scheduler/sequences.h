/* The sequences whose state the nodes hold: their cache.
 *
 * A sequence is tokens, and every kind of state that the model has for the first `n_sent` of them.
 * The kinds (state_kinds.h) move together: a sequence rewinds to, or forks from, only a position
 * at which all of them can resume. Nodes run steps in order, so a page or a slot can change hands
 * while steps that use it are under way.
 *
 * A step is put together in two rounds. First sequences fork and reserve, so all that they take
 * from each other is from earlier steps. Then they commit their rows.
 *
 * A running sequence may end in drafts: tokens that are only guessed. They join it between the two
 * rounds, take only room that is free, and are all sent at once. Nobody forks from them, and any
 * rewind drops them. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/model/model.h"
#include "kernels/numbers.h"
#include "master/scheduler/request.h"

/* Equal tokens give another sequence's cache only if these are equal too. */
struct cache_key {
    size_t owner;
    bool is_long; /* LongRoPE turns all of a sequence's keys by other frequencies once it is */
};

static inline bool cache_keys_match(struct cache_key a, struct cache_key b) {
    return a.owner == b.owner && a.is_long == b.is_long;
}

/* The positions at which a later prompt is likely to part from a text. */
enum mark {
    MARK_PREAMBLE, /* the end of what other conversations start with too */
    MARK_TURN,     /* the tail of the last prompt that ended with the user's message */
    MARK_TAIL,     /* that of the last prompt */
    N_MARKS,
};
enum { PROMPT_TAIL = 32 }; /* tokens; a template may drop the opening of an answer */

struct sequence {
    struct request *request; /* NULL while it only keeps a finished request's cache */
    uint64_t turn;           /* when its request started or, later, finished */
    uint64_t awaited_step;   /* the serial of the step with its last result, or 0 */
    uint64_t first_step;     /* the serial of the first step whose results still count, or 0 */
    bool is_ready;           /* it can have rows in the step being put together, and has none yet */
    bool is_held;            /* it waits for saved state, and gets neither room nor rows */
    struct cache_key key;
    struct buffer tokens; /* of int32_t: all that are known, and then the drafts */
    size_t n_drafts;
    size_t n_sent; /* tokens that are in the cache, or on their way there */
    /* The fewest tokens whose blocks have stayed as they were, since a saver set this to SIZE_MAX.
     */
    size_t n_intact;
    size_t n_prompt;       /* of its latest request */
    size_t n_inherited;    /* tokens that this prompt has in common with the sequence's last text */
    size_t marks[N_MARKS]; /* or 0 */
    size_t n_weighed;      /* marks up to here have a bookmark, or go without */
    bool is_bookmark;      /* it is idle, and only keeps the state at its last mark */
    double odds;           /* that its text is needed again, while it is fresh */

    struct buffer pages;   /* paged state: its table, of uint32_t */
    size_t n_announced;    /* entries of that table which the nodes have */
    size_t n_overwritten;  /* ring: positions that are gone from it */
    struct snapshot *head; /* recurrent state: that after `n_sent` tokens, or NULL for none */
};

struct sequences {
    struct sequence *all;
    size_t count;
    struct segment_limits limits;
    const struct model_info *model;
    uint64_t n_turns, n_steps;
    struct page_pool *pages;
    struct slot_pool *slots;
    struct buffer changes, copies, runs; /* for the next step: as in struct step */
};

/* Clear them even if this fails. */
MUST_CHECK bool sequences_init(struct sequences *sequences, const struct segment_limits *limits,
                               const struct model_info *model, struct error *err);
void sequences_clear(struct sequences *sequences);
/* For new, empty state with no step under way. Running requests keep their tokens. */
void sequences_restart(struct sequences *sequences, const struct segment_limits *limits);

static inline uint32_t sequence_id(const struct sequences *sequences,
                                   const struct sequence *sequence) {
    return (uint32_t)(sequence - sequences->all);
}

static inline const int32_t *sequence_tokens(const struct sequence *sequence) {
    return BUFFER_ITEMS(&sequence->tokens, int32_t);
}

static inline size_t sequence_length(const struct sequence *sequence) {
    return BUFFER_COUNT(&sequence->tokens, int32_t);
}

static inline size_t sequence_n_known(const struct sequence *sequence) {
    return sequence_length(sequence) - sequence->n_drafts;
}

/* Of a running sequence: the position after its last row with a result. */
static inline size_t sequence_outputs_end(const struct sequence *sequence) {
    return sequence_length(sequence) - sequence->request->n_trailing;
}

/* Of a running sequence. If not, it has only the next row of an answer to run. */
static inline bool sequence_is_in_prompt(const struct sequence *sequence) {
    return sequence_n_known(sequence) > sequence->n_sent + 1 ||
           !sequence->request->driver->extends_prompt;
}

/* How many of the first `most` tokens are the same in both. */
size_t tokens_in_common(const int32_t *a, const int32_t *b, size_t most);

/* That of a text with so many tokens. */
struct cache_key sequences_key(const struct sequences *sequences, size_t owner, size_t n_tokens);

/* How much of a sequence's text a request could use, if it could resume anywhere. */
size_t sequences_n_matching(const struct sequences *sequences, const struct sequence *sequence,
                            const struct request *request);

/* Gives a request the idle sequence that suits it best, or returns NULL if none is idle. Running
 * out of memory shows in that sequence's buffers. */
struct sequence *sequences_start(struct sequences *sequences, struct request *request);
void sequences_stop(struct sequences *sequences, struct sequence *sequence);

/* Adds proposed tokens. With the one that makes it long, a sequence loses its cache. */
void sequences_append(struct sequences *sequences, struct sequence *sequence, const int32_t *tokens,
                      size_t n_tokens);

/* How many more drafts a sequence can take, which has reserved and is past its prompt. */
size_t sequences_draft_room(const struct sequences *sequences, const struct sequence *sequence);
/* Adds one, and makes it ready. Before any sequence has committed rows to the step. */
void sequences_draft(struct sequences *sequences, struct sequence *sequence, int32_t token);

/* The most of its first `n_tokens` that a sequence has the state to go on from. */
size_t sequences_resume_point(const struct sequences *sequences, const struct sequence *sequence,
                              size_t n_tokens);

/* Whether the next step could take such a point from a running sequence. */
bool sequences_may_lose(const struct sequences *sequences, const struct sequence *sequence,
                        size_t point);

/* Goes back to that point, and lets go of all that it has past it. */
void sequences_rewind(struct sequences *sequences, struct sequence *sequence, size_t n_tokens);

/* Skips ahead to a resume point of a donor that starts with the same `n_tokens`, if it can. */
void sequences_fork(struct sequences *sequences, struct sequence *sequence,
                    const struct sequence *donor, size_t n_tokens);

/* The latest point of its first `n_tokens` that is worth a copy while the sequence runs on: a
 * page's end, or a snapshot that is kept. */
size_t sequences_lasting_point(const struct sequences *sequences, const struct sequence *sequence,
                               size_t n_tokens);

/* Sets the page whose first positions are those before `end`, or the slot with the state there.
 * False if the sequence no longer has that. */
bool sequences_find_block(const struct sequences *sequences, const struct sequence *sequence,
                          enum state_kind kind, size_t end, uint32_t *block);

/* Between these two, a running sequence's blocks are filled from outside, and it counts as empty.
 * It starts with the donor's first `n_pages`, which may be its own, and with a slot for position 0.
 * It reserves the rest as ever. It must be held meanwhile, and any rewind takes all of that away.
 * At the end it has the state after `n_tokens`, and nothing to go back to but pages. */
void sequences_start_restoring(struct sequences *sequences, struct sequence *sequence,
                               const struct sequence *donor, size_t n_pages);
void sequences_end_restoring(struct sequences *sequences, struct sequence *sequence,
                             size_t n_tokens);

/* Finds room for all of a running sequence's tokens. It may rewind idle sequences, and those of
 * requests that started later. It never fails the oldest request, unless memory runs out. */
bool sequences_reserve(struct sequences *sequences, struct sequence *sequence);

/* The next step has its rows up to `n_tokens`. At most once in a step, after it has reserved. */
void sequences_commit(struct sequences *sequences, struct sequence *sequence, size_t n_tokens);

/* Whether the next step can take that many more. Copies pile up while no step starts. */
bool sequences_can_copy(const struct sequences *sequences, size_t n_pages);

struct pool_use sequences_pool_use(const struct sequences *sequences);

/* A step has started, with all the changes, copies and runs. */
void sequences_end_step(struct sequences *sequences);
