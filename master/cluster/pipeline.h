/* Carries steps through a cluster's nodes, several at a time. They finish in the order of starting.
 */
#pragma once

#include "engine/arch/model.h"
#include "engine/graph/step.h"

struct node;
struct pipeline;

/* The model and the nodes are borrowed. Devices read a pipeline's buffers, so free them first. */
struct pipeline *pipeline_new(const struct model *model, struct node *nodes, size_t n_nodes,
                              struct error *err);
void pipeline_free(struct pipeline *pipeline);

bool pipeline_has_room(const struct pipeline *pipeline);

/* Starts a copy of `step`, with a token for each row, and gives it a serial number above 0. */
MUST_CHECK bool pipeline_start(struct pipeline *pipeline, const struct step *step,
                               const int32_t *tokens, uint64_t *serial, struct error *err);

/* Valid until the next call on the pipeline. The result's sizes and ids have been checked. */
struct finished_step {
    uint64_t serial; /* 0 if no step has finished */
    const struct step *step;
    const struct step_result *result;
};

/* Moves steps along until one finishes, a signal comes, or a tenth of a second has passed. With no
 * step under way it returns at once. Messages name the node. */
MUST_CHECK bool pipeline_advance(struct pipeline *pipeline, struct finished_step *finished,
                                 struct error *err);
