#include "master/server/models/summary.h"

#include <stdio.h>
#include <sys/stat.h>

#include "master/server/service/service.h"

bool call_next_model(const struct call *call, size_t *cursor, struct model_summary *summary) {
    if ((*cursor)++ > 0)
        return false;
    const struct served *served = call->served;
    const struct gguf *file = model_gguf(served->model);
    const struct model_info *info = model_info(served->model);
    struct stat status;
    *summary = (struct model_summary){
        .modified = stat(gguf_path(file), &status) == 0 ? status.st_mtime : 0,
        .info = *info,
        .file_type = -1,
        .capability = !info->is_encoder                 ? "completion"
                      : served->pooling == POOLING_RANK ? "rerank"
                                                        : "embedding",
        .state = MODEL_LOADED,
        .n_context = monitor_tally(service_monitor(call->service)).n_context};
    snprintf(summary->name, sizeof summary->name, "%s", served->name);
    snprintf(summary->path, sizeof summary->path, "%s", gguf_path(file));
    (void)!gguf_get_integer(file, "general.file_type", &summary->file_type, &(struct error){""});
    return true;
}
