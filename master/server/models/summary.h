/* What a list of models shows of each, without loading any. */
#pragma once

#include <limits.h>
#include <time.h>

#include "engine/model/model.h"
#include "master/server/call.h"

enum model_state { MODEL_UNLOADED, MODEL_LOADING, MODEL_LOADED };

/* A copy, which stays as it is whatever happens to the model. */
struct model_summary {
    char name[512], path[PATH_MAX];
    time_t modified;        /* of its file */
    struct model_info info; /* `weight_bytes` is its size, with all of its parts */
    int64_t file_type;      /* general.file_type, or -1 */
    const char *capability; /* "completion", "embedding" or "rerank" */

    enum model_state state;
    uint32_t n_context;      /* of a loaded one */
    bool has_failed;         /* at its latest load */
    time_t created;          /* when the server first found it */
    double used_at;          /* by clock_seconds; 0 if it was never asked to load */
    struct service *service; /* for its monitor */
};

/* Goes through the server's models, after a look for new files:
 *     for (size_t i = 0; call_next_model(call, &i, &summary);) */
bool call_next_model(const struct call *call, size_t *cursor, struct model_summary *summary);

/* These set what follows from a model's file. The first fails for a file that is no model. */
MUST_CHECK bool summary_read_file(struct model_summary *summary, const char *path,
                                  struct error *err);
void summary_read_model(struct model_summary *summary, const struct model *model,
                        enum pooling pooling);

/* A number that changes when the file, or another part of it, does. 0 if there is no such file. */
uint64_t summary_stamp(const char *path);
