/* Runs many requests at once on a loaded cluster: prompt chunks and next tokens share steps.
 *
 * It only packs steps. What a request's rows return, and what follows from that, is up to its
 * driver (request.h). Requests that start with the same tokens share that part of the cache, and a
 * finished request's is kept until its room is needed (sequences.h). One thread drives a scheduler,
 * and drivers run on it. Answers may run ahead on guessed tokens (drafting.h). With a store, state
 * outlives the nodes' cache (saver.h). */
#pragma once

#include "master/cluster/cluster.h"
#include "master/saved/names.h"
#include "master/scheduler/drafter.h"
#include "master/scheduler/request.h"
#include "master/scheduler/saving.h"

struct scheduler;

/* `drafts` is optional, and its drafters outlive the scheduler. */
struct scheduler *scheduler_new(struct cluster *cluster, const struct draft_settings *drafts,
                                struct error *err);
void scheduler_free(struct scheduler *scheduler); /* before its cluster; drops what is under way */

/* Optional, and before any request: from now on it saves state, and restores it. */
MUST_CHECK bool scheduler_use_store(struct scheduler *scheduler,
                                    const struct saving_settings *settings, struct error *err);

/* Whether a prompt fits in `n_context`, which is from cluster_longest_request. */
MUST_CHECK bool scheduler_check_length(const struct model *model, size_t n_context, size_t n_prompt,
                                       struct error *err);

/* Whether the model has all of these. */
MUST_CHECK bool scheduler_check_tokens(const struct scheduler *scheduler, const int32_t *tokens,
                                       size_t count, struct error *err);

/* For drivers: queues a request, of whose prompt the last `n_outputs` rows give results, not
 * counting trailing ones. Refuses an empty prompt, and one that is longer than the context. */
MUST_CHECK bool scheduler_add(struct scheduler *scheduler, struct request *request,
                              const struct driver *driver, size_t n_outputs, struct error *err);

/* Finishes a request at once. Not from a callback. */
void scheduler_cancel(struct scheduler *scheduler, struct request *request);
/* Likewise, and a single node gives up a step that is only for this request. */
void scheduler_withdraw(struct scheduler *scheduler, struct request *request);

/* Whether any request is unfinished. */
bool scheduler_is_busy(const struct scheduler *scheduler);

/* Starts the steps that can start, and waits for one to finish, a signal, or a tenth of a second.
 * If a node is lost it recovers, which can take long, and requests then restore their history or
 * compute it again. It fails when it gives requests up. The others, and new ones, can still go on,
 * unless the model's file has changed. */
MUST_CHECK bool scheduler_advance(struct scheduler *scheduler, struct error *err);

/* As scheduler_advance, but it waits for no step. It sets a descriptor that turns readable when it
 * should be called again, or -1 if that is at once or it is not busy. */
MUST_CHECK bool scheduler_poll(struct scheduler *scheduler, int *descriptor, struct error *err);

/* While it is not busy: saves what is left to save, and waits a tenth of a second at most, or until
 * `descriptor` turns readable. False once there is nothing more, at which it returns at once.
 * Before it is freed, `is_last` has each text saved to its last token. */
bool scheduler_rest(struct scheduler *scheduler, bool is_last, int descriptor);

/* While it is not busy: as cluster_tend. With `keeps_room`, it takes no plan in which a finished
 * request could not go on. */
void scheduler_tend(struct scheduler *scheduler, bool keeps_room);

/* While it is busy, a few times a second: takes a better plan once its weights are in place, as
 * cluster_prepare_move says. With a store it first finishes the steps under way and saves every
 * sequence, so that nothing is computed twice. It fails as scheduler_advance does. */
MUST_CHECK bool scheduler_move(struct scheduler *scheduler, struct error *err);

/* The longest that a request can be. It may change when nodes come and go. */
size_t scheduler_context(const struct scheduler *scheduler);

/* Whether a request that fitted the context earlier still does. */
MUST_CHECK bool scheduler_check_remains(const struct scheduler *scheduler, size_t n_tokens,
                                        struct error *err);

/* In pages of PAGE_TOKENS. */
struct pool_use scheduler_pool_use(const struct scheduler *scheduler);

/* Forgets what finished requests left in the cache. */
void scheduler_clear_cache(struct scheduler *scheduler);

struct saved_counts {
    uint64_t n_restored; /* tokens */
    struct store_use store;
};
struct saved_counts scheduler_saved_counts(const struct scheduler *scheduler);

/* The rest are for a scheduler with a store, and the text of a finished request. */
struct kept_text {
    size_t cache_owner;
    const int32_t *tokens;
    size_t n_tokens;
};

struct store *scheduler_store(const struct scheduler *scheduler); /* or NULL */

/* Has the store get all of its state that the nodes still hold, in the next advances or rests. Call
 * it again until it returns true. */
bool scheduler_save_text(struct scheduler *scheduler, const struct kept_text *text);

/* Takes it out of the store, and out of the cache but for running requests. */
void scheduler_erase_text(struct scheduler *scheduler, const struct kept_text *text);

/* Starts a text of that owner and length as its records are named now, with a `form` of its own.
 * False while there is no plan that saves any. */
bool scheduler_name_text(struct scheduler *scheduler, size_t cache_owner, size_t n_tokens,
                         struct saved_form *form, struct saved_text *text);
