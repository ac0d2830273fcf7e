/* A device with its part of the model. */
#pragma once

#include "engine/arch/subgraph.h"
#include "master/cluster/nodes/candidate.h"
#include "master/cluster/nodes/settings.h"

enum node_segment { NODE_SEGMENT = 1, NEXTN_SEGMENT }; /* their handles */

struct fault {
    enum { FAULT_NONE, FAULT_DEVICE, FAULT_NAN } kind;
    struct error cause; /* it starts with the node's name */

    /* Of NaN: the layers that it may start in, with the output as one more, and who got it. */
    struct range units;
    struct casualties sequences;
};

struct node {
    struct candidate *candidate; /* its device's owner */
    struct subgraph subgraph;
    struct cluster_node summary;
    struct workload workload;
    size_t n_uncollected;
    struct step_result result; /* the latest, without its tap */
    const float *tap;          /* or NULL */
    double busy_s;             /* for the results since its latest timing */
    struct fault fault;
};

static inline struct device *node_device(const struct node *node) {
    return node->candidate->device;
}

static inline const struct subgraph *node_subgraph(const struct node *node,
                                                   enum node_segment segment) {
    return segment == NEXTN_SEGMENT ? node->subgraph.nextn : &node->subgraph;
}

/* How many of these nodes form the first stage: consecutive partial shares of the same layers. */
size_t node_stage_size(const struct node *nodes, size_t n_nodes);

/* As a device's own, but a failure is noted as the node's fault. The result is checked against the
 * step, and against the sum at which it should suspend: `reduce`, or NULL for the end. NaN from a
 * nextn head is no fault. */
MUST_CHECK bool node_submit(struct node *node, enum node_segment segment, const struct step *step,
                            const struct buffer *input, struct error *err);
MUST_CHECK bool node_resume(struct node *node, enum node_segment segment, const struct sum *sum,
                            struct error *err);
MUST_CHECK bool node_collect(struct node *node, enum node_segment segment, const struct step *step,
                             const struct reduce *reduce, const struct step_result **result,
                             struct error *err);
/* For a cancelled step, whose result may be anything, and whose time counts for nothing. */
MUST_CHECK bool node_skip_result(struct node *node, const struct step *step,
                                 const struct step_result **result, struct error *err);
MUST_CHECK bool node_check(struct node *node, struct error *err);

/* For a step whose last result it has just given. Nothing is predicted without a trial, or for a
 * step that stops short of the logits. */
struct step_timing node_take_timing(struct node *node, const struct step *step);

/* Drops the results that have come. Returns whether a sound device still owes some. */
bool node_discard_results(struct node *node);

/* Puts the node's name before the message, notes that as its fault, and is false. */
bool node_fail(struct node *node, struct error *err);
