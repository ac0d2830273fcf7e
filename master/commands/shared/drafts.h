/* From the flags to the drafters that a scheduler is given. */
#pragma once

#include "master/cluster/cluster.h"
#include "master/commands/shared/draft_flags.h"
#include "master/commands/shared/model_file.h"
#include "master/scheduler/drafter.h"

/* `{0}` has none. Clear it even after a failure, and after the cluster that it drafts for. */
struct drafts {
    struct draft_settings settings;
    struct model_file file;  /* of the draft model; or only the GGUF of an mtp- file */
    struct cluster *cluster; /* of the draft model, if there is one */
    enum nextn_use nextn_use;
    const struct gguf *offered_nextn; /* optional: the head to take in place of a search */
};

/* Plans the draft model, or gives the target its nextn head. Makes room for that and for drafted
 * rows in the target's settings. */
MUST_CHECK bool drafts_plan(struct drafts *drafts, const struct draft_options *options,
                            struct model *target, struct cluster_settings *settings,
                            struct error *err);
/* Fails if the target's plan has left out a nextn head that was asked for. */
MUST_CHECK bool drafts_check_plan(const struct drafts *drafts, const struct cluster *target,
                                  struct error *err);
MUST_CHECK bool drafts_load(struct drafts *drafts, struct cluster *target, struct observer user,
                            struct error *err);
void drafts_clear(struct drafts *drafts);

/* A line on what the draft model or the nextn head takes, if there is one. */
void drafts_describe(const struct drafts *drafts, const struct cluster *target, struct buffer *out);
