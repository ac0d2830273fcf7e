/* The saver copies sequences' state from the nodes to the store (master/saved/), and back.
 *
 * One mechanism serves a lost node, a new plan, a conversation that was pushed out of the cache and
 * a restart. In each case a running sequence finds itself with tokens whose state the nodes lack.
 * It looks those tokens up in the store, and imports what it finds if that is faster than to
 * compute it. Nothing needs to know why the state has gone.
 *
 * Exports run behind real steps. A position is settled once the step that wrote it has left the
 * pipeline with a sound result, its token is known and not a draft, and the sequence has not been
 * rewound past it since. Only settled state is exported, from blocks that the sequence still holds.
 * Every step that could overwrite those starts later, so no step ever waits for an export. Full
 * pages go first, and then checkpoints: what else it takes to go on from one position, which is a
 * ring's window, a snapshot of recurrent state, and the part of a page. While requests run, exports
 * get a small share of the links' time. They catch up when the nodes are idle.
 *
 * One sequence is restored at a time, so the next can share its pages. It takes the blocks that it
 * needs, and an errand waits out the steps that may still use those. Then its records go in
 * batches, between the steps of other answers. Until the last has gone, the sequence counts as
 * empty, so any rewind simply ends the attempt. */
#pragma once

#include "master/cluster/cluster.h"
#include "master/cluster/pipeline/pipeline.h"
#include "master/saved/names.h"
#include "master/scheduler/saving.h"
#include "master/scheduler/sequences.h"

struct saver;

/* It borrows all but the settings themselves. `running` is of struct sequence *, oldest first. */
struct saver *saver_new(const struct saving_settings *settings, struct cluster *cluster,
                        struct sequences *sequences, const struct buffer *running,
                        struct error *err);
void saver_free(struct saver *saver);

/* The nodes' cache is gone, with the steps and transfers that were under way. */
void saver_restart(struct saver *saver);
/* After a failure of the pipeline, and before that: erases the texts that a node gave NaN for. A
 * chunk of a prompt has no result that could show one, so it may have been saved. */
void saver_erase_nan(struct saver *saver);

/* Learns what a row costs. */
void saver_take_step(struct saver *saver, const struct finished_step *finished);

enum saver_pace {
    SAVE_BEHIND_STEPS,
    SAVE_ALL, /* up to each sequence's last settled token, and it restores nothing */
};
/* Before steps start, while the cluster has a pipeline. It sets the sequences' `is_held`, and never
 * waits. Its failure is the pipeline's. */
MUST_CHECK bool saver_advance(struct saver *saver, enum saver_pace pace, struct error *err);

/* As of the latest advance: whether a request waits for it, whether it waits for steps to finish,
 * and whether it has anything left to do. */
bool saver_is_restoring(const struct saver *saver);
bool saver_awaits_steps(const struct saver *saver);
bool saver_has_work(const struct saver *saver);
/* This turns readable when another advance is worth it; or -1. */
int saver_descriptor(const struct saver *saver);

uint64_t saver_n_restored(const struct saver *saver); /* tokens, since it was made */

/* Starts a text as this plan names its records. False if there is no such plan. */
bool saver_start_text(struct saver *saver, struct cache_key key, struct saved_form *form,
                      struct saved_text *text);
/* While it `is_wanted`, exports go between the steps as fast as they can. Returns whether none is
 * waiting. */
bool saver_lift_limit(struct saver *saver, bool is_wanted);
/* Has an idle sequence saved in full, whatever that costs. Returns whether that is done. */
bool saver_hurry(struct saver *saver, struct sequence *sequence);
void saver_erase(struct saver *saver, struct cache_key key, const int32_t *tokens, size_t n_tokens);
