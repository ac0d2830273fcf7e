/* Carries steps through a cluster's stages, several at a time. They finish in the order of
 * starting. A stage is one node, or a tensor group. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/graph/step.h"
#include "engine/model/model.h"

struct node;
struct paces;
struct pipeline;
struct wiring;

/* The model and the nodes are borrowed, and it owns the wiring even if this fails. Devices read a
 * pipeline's buffers, so free them first. */
struct pipeline *pipeline_new(const struct model *model, struct node *nodes, size_t n_nodes,
                              struct wiring *wiring, struct error *err);
void pipeline_free(struct pipeline *pipeline);

const struct wiring *pipeline_wiring(const struct pipeline *pipeline);
/* Now and then tries again for links that are down, if no step is under way. A start does so too.
 */
bool pipeline_mend_links(struct pipeline *pipeline, struct error *err);

/* Of its nodes, in the steps so far. */
const struct paces *pipeline_paces(const struct pipeline *pipeline);

/* There is room for a step in each stage. With several stages there is a spare place too, for a
 * step with a chunk of a prompt: it travels while they are all busy. */
enum pipeline_room { ROOM_NONE, ROOM_SPARE, ROOM_FREE };
enum pipeline_room pipeline_room(const struct pipeline *pipeline);

/* Counts of the model's steps and of the nextn head's, with those that were cancelled. */
struct pipeline_progress {
    uint64_t n_started, n_finished, n_nextn_started, n_nextn_finished;
};
struct pipeline_progress pipeline_progress(const struct pipeline *pipeline);

/* Whether a step that started now would have nothing to wait for. */
bool pipeline_is_first_stage_idle(const struct pipeline *pipeline);

/* Starts a copy of `step`, and gives it a serial number above 0. `texts[i]` has the tokens of
 * sequence i, as far as the step's rows go. */
MUST_CHECK bool pipeline_start(struct pipeline *pipeline, const struct step *step,
                               const int32_t *const *texts, uint64_t *serial, struct error *err);

/* Queues a copy of a step for the nextn head, and takes over its `input`. It runs on the last stage
 * alone, before any step that has yet to get there, and finishes unseen if it has no outputs. There
 * is room for one after each step that finishes, and for one more at a time. */
MUST_CHECK bool pipeline_start_nextn(struct pipeline *pipeline, const struct step *step,
                                     struct buffer *input, struct error *err);

/* Work on the nodes that must keep its place among the steps, such as a copy of their state. */
struct errand {
    /* For each node in turn, once the steps that were started earlier have finished there, and
     * before it is sent a later one. A failure ends the pipeline, so note it with node_fail. */
    bool (*run)(struct errand *errand, struct node *node, struct error *err);
    /* Called once: after the last node, or when the pipeline is freed before that. */
    void (*end)(struct errand *errand);

    struct errand *next; /* these are the pipeline's */
    uint64_t n_steps_before;
    size_t n_stages_left;
};
/* With no step under way, it has run and ended when this returns. */
MUST_CHECK bool pipeline_send_errand(struct pipeline *pipeline, struct errand *errand,
                                     struct error *err);

/* Cancels the steps after `serial` that do nothing but run rows of `sequence` from `position` on,
 * unless a step that stays depends on them. A node that has one gives it up, and it takes no room
 * from then on. The nodes may or may not have seen their changes to that sequence's table of pages,
 * or have written their rows' state. A tensor group that sums through the master finishes
 * what it has begun. */
void pipeline_cancel(struct pipeline *pipeline, uint64_t serial, uint32_t sequence,
                     size_t position);

/* In a pipeline of one stage: cancels the step under way if it is all of that sequence, and sets
 * the position at which it starts. */
bool pipeline_withdraw(struct pipeline *pipeline, uint32_t sequence, size_t *position);

/* Valid until the pipeline next starts a step or advances. The result's sizes and ids have been
 * checked. */
struct finished_step {
    uint64_t serial;  /* 0 if no step has finished */
    bool is_of_nextn; /* such steps have serial numbers of their own, and no tokens */
    const struct step *step;
    const int32_t *tokens;
    const struct step_result *result; /* without the tap */
    const float *tap;                 /* in a plan with a nextn head: the final states; or NULL */
    double seconds; /* that its stages and their links took, without its waits for other steps */
};

/* What ends a wait early. */
struct pipeline_wait {
    bool is_skipped;
    bool ends_at_idle_stage; /* when the first stage runs out of work */
    int descriptor;          /* when this turns readable; or -1 */
};

/* Moves steps along until one finishes, a signal comes, or a tenth of a second has passed. With no
 * step under way and no descriptor it returns at once. Messages name the node, and it keeps its
 * fault. */
MUST_CHECK bool pipeline_advance(struct pipeline *pipeline, struct pipeline_wait wait,
                                 struct finished_step *finished, struct error *err);

/* After an advance in which no step has finished: this turns readable when the oldest step has got
 * further. -1 if none is under way. */
int pipeline_descriptor(const struct pipeline *pipeline);

/* Gives up the steps under way, after which it can only be freed. Returns whether the nodes are
 * done with them; if not, it has waited a tenth of a second at most. */
bool pipeline_wind_down(struct pipeline *pipeline);
