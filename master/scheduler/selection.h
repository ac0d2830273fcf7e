/* Who gets pages, and rows in the next step. */
#pragma once

#include "master/cluster/pipeline.h"
#include "master/scheduler/batch.h"

struct selection {
    struct sequences *sequences;
    const struct buffer *running; /* of struct sequence *, oldest first */
    const struct segment_limits *limits;
    const struct pacing *pacing;
    enum pipeline_room room;
    bool prefers_hidden; /* a step has hidden states or logits, so the two take turns */
};

/* Leaves the batch empty if nothing should start now. */
MUST_CHECK bool selection_fill(const struct selection *selection, struct batch *batch,
                               struct error *err);
