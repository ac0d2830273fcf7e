/* Drafts: rows for tokens that are only guessed, so that one pass over the weights gives several.
 *
 * An answer's next row goes into a step together with rows for the tokens that may follow it. The
 * request takes the results in order, as it would without drafts. While each token that it picks is
 * the next draft, the next result is the one that it needs. At the first miss the other drafts are
 * dropped, and the sequence rewinds. So the text can change only if a row's bits depend on its
 * step, and drafts keep to the rows for which they do not (cluster_exact_rows).
 *
 * This part decides which guesses are run. A row is worth the odds that it counts, which are those
 * that it and all drafts before it are right. It costs the time that it adds to its step, in which
 * the cluster would have made tokens at its recent rate. A step takes the likeliest rows of all its
 * answers, as many as make the difference largest, and often none. Both sides are learnt.
 *
 * With more stages than answers, a stage that would be idle takes a follow-up: a step with only
 * further drafts of one answer, sent before the earlier ones are judged. A miss cancels those. A
 * row can then wait for the next step at little loss, while it would hold up this one in every
 * stage. So its price rises with the stages for each answer, and a guess is left to a follow-up if
 * a slower drafter will have a better one by then. */
#pragma once

#include "master/cluster/cluster.h"
#include "master/cluster/pipeline/pipeline.h"
#include "master/scheduler/drafter.h"
#include "master/scheduler/sequences.h"

struct drafting;

/* It copies the settings, and borrows the rest. NULL without memory. */
struct drafting *drafting_new(const struct draft_settings *settings, const struct cluster *cluster,
                              struct sequences *sequences);
void drafting_free(struct drafting *drafting);

/* The nodes have changed, and with them their cache and the cost of a row. */
void drafting_restart(struct drafting *drafting);

/* A sequence has been given a request, has picked its next token, or is about to lose it. */
void drafting_start(struct drafting *drafting, const struct sequence *sequence);
void drafting_take_token(struct drafting *drafting, const struct sequence *sequence, int32_t token);
void drafting_stop(struct drafting *drafting, const struct sequence *sequence);

/* Each step that leaves the pipeline, before any request takes its results. */
void drafting_take_step(struct drafting *drafting, const struct finished_step *finished);

/* Adds drafts to these ready answers, whose rows are to make a step. False if the step should wait
 * for a drafter instead. */
bool drafting_join_step(struct drafting *drafting, struct sequence *const *members,
                        size_t n_members);

/* Adds drafts to an answer that has rows under way, and returns it; or NULL if none is worth it. */
struct sequence *drafting_follow_up(struct drafting *drafting);

/* Once the steps that can start have: sets the drafters to work for later ones, and moves that work
 * along. Returns how to wait for the pipeline. */
struct pipeline_wait drafting_work_ahead(struct drafting *drafting);
