/* The inside of a scheduler, which scheduler.c and kept_texts.c share. */
#pragma once

#include "master/scheduler/saver.h"
#include "master/scheduler/scheduler.h"
#include "master/scheduler/selection.h"

struct scheduler {
    struct cluster *cluster;
    struct sequences sequences;
    struct drafting *drafting; /* NULL without drafters */
    struct saver *saver;       /* NULL without a store */
    struct store *store;
    struct buffer waiting;       /* of struct request *, oldest first */
    struct buffer running;       /* of struct sequence *, oldest first */
    enum segment_port last_port; /* of the latest step */
    double moves_by;             /* once a better plan has its weights; else 0 */
    struct error failure; /* of the pipeline during a rest, which the next request recovers from */
};

static inline bool scheduler_check_file(const struct scheduler *scheduler, struct error *err) {
    return gguf_check_unchanged(model_gguf(cluster_model(scheduler->cluster)), err);
}
