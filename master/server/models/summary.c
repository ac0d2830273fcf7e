#include "master/server/models/summary.h"

#include <stdio.h>
#include <sys/stat.h>

#include "engine/arch/load.h"
#include "engine/arch/nextn.h"
#include "engine/gguf/split.h"
#include "kernels/numbers.h"
#include "master/hub/companion.h"

void summary_read_model(struct model_summary *summary, const struct model *model,
                        enum pooling pooling) {
    const struct gguf *file = model_gguf(model);
    struct stat status;
    snprintf(summary->path, sizeof summary->path, "%s", gguf_path(file));
    summary->modified = stat(summary->path, &status) == 0 ? status.st_mtime : 0;
    summary->info = *model_info(model);
    summary->file_type = -1;
    (void)!gguf_get_integer(file, "general.file_type", &summary->file_type, &(struct error){""});
    summary->capability = pooling == POOLING_RANK               ? "rerank"
                          : pooling || summary->info.is_encoder ? "embedding"
                                                                : "completion";
}

static bool check_is_model(const struct gguf *file, struct error *err) {
    return (companion_rule_out(file, err) &&
            (!nextn_is_alone_in(file) || fail(err, "it is only another model's nextn head"))) ||
           fail_within(err, "%s", gguf_path(file));
}

bool summary_read_file(struct model_summary *summary, const char *path, struct error *err) {
    struct gguf *file = gguf_open(path, err);
    struct model *model = file && check_is_model(file, err) ? model_new(file, err) : NULL;
    enum pooling pooling;
    const bool ok =
        model && (pooling_of_model(model, &pooling, err) || fail_within(err, "%s", path));
    if (ok)
        summary_read_model(summary, model, pooling);
    model_free(model);
    gguf_free(file);
    return ok;
}

static bool add_to_stamp(uint64_t *stamp, const char *path) {
    struct stat status;
    if (stat(path, &status) != 0)
        return false;
    const uint64_t facts[] = {status.st_ino, (uint64_t)status.st_size, status.st_mode,
                              (uint64_t)status.st_mtim.tv_sec, (uint64_t)status.st_mtim.tv_nsec};
    for (size_t i = 0; i < COUNT_OF(facts); i++)
        *stamp = (*stamp ^ facts[i]) * 0x100000001B3;
    return true;
}

uint64_t summary_stamp(const char *path) {
    uint64_t stamp = 1;
    if (!add_to_stamp(&stamp, path))
        return 0;
    struct split_name split;
    bool has_more = split_parse_name(path, &split);
    for (size_t i = 1; has_more && i < split.n_parts; i++) {
        struct buffer part = {0};
        split_append_name(&part, path, &split, i);
        has_more = add_to_stamp(&stamp, buffer_text(&part));
        buffer_free(&part);
    }
    return stamp ? stamp : 1;
}
