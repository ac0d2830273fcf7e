/* Who gets state, and rows in the next step. */
#pragma once

#include "master/cluster/cluster.h"
#include "master/cluster/pipeline/pipeline.h"
#include "master/scheduler/batch.h"
#include "master/scheduler/drafting.h"

struct selection {
    struct sequences *sequences;
    const struct buffer *running; /* of struct sequence *, oldest first */
    const struct pacing *pacing;
    struct drafting *drafting; /* optional */
    enum pipeline_room room;
    bool is_first_stage_idle;
    enum segment_port last_port; /* of the latest step */
};

/* Leaves the batch empty if nothing should start now. */
MUST_CHECK bool selection_fill(const struct selection *selection, struct batch *batch,
                               struct error *err);
