#include "master/commands/shared/nextn_search.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "engine/arch/nextn.h"
#include "master/hub/cache.h"
#include "master/hub/companion.h"

struct sibling {
    struct cache_path path;
    size_t rank;
};

static int compare_siblings(const void *left, const void *right) {
    const struct sibling *a = left, *b = right;
    return a->rank != b->rank ? (a->rank < b->rank) - (a->rank > b->rank)
                              : strcmp(a->path.text, b->path.text);
}

/* The likeliest comes first. */
static void list_siblings(const char *path, struct buffer *siblings) {
    const char *slash = strrchr(path, '/');
    const int folder_size = slash ? (int)(slash + 1 - path) : 0;
    DIR *folder = opendir(cache_path("%.*s.", folder_size, path).text);
    if (!folder)
        return;
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
        const size_t rank = companion_rank_nextn(entry->d_name, path);
        if (rank > 0)
            BUFFER_PUSH(siblings, struct sibling, .rank = rank,
                        .path = cache_path("%.*s%s", folder_size, path, entry->d_name));
    }
    closedir(folder);
    if (siblings->size)
        qsort(siblings->data, BUFFER_COUNT(siblings, struct sibling), sizeof(struct sibling),
              compare_siblings);
}

static struct gguf *try_file(struct model *model, const char *path, bool takes_any,
                             struct error *err) {
    struct gguf *file = gguf_open(path, err);
    if (!file)
        return NULL;
    if ((takes_any || nextn_is_from_model(file, model) ||
         fail(err, "it was made from another model; -md takes it all the same, if it fits")) &&
        nextn_attach(model, file, err))
        return file;
    error_prefix(err, "%s", path);
    gguf_free(file);
    return NULL;
}

enum nextn_finding nextn_search(struct model *model, bool takes_any, struct gguf **file,
                                struct error *err) {
    const char *path = gguf_path(model_gguf(model));
    if (!nextn_is_possible(model)) {
        error_set(err, "a %s model cannot draft with one", model_info(model)->architecture);
        return NEXTN_ABSENT;
    }
    if (nextn_is_in_model(model))
        return nextn_attach(model, model_gguf(model), err) || fail_within(err, "%s", path)
                   ? NEXTN_FOUND
                   : NEXTN_UNFIT;
    struct buffer siblings = {0};
    if (gguf_has_weights(model_gguf(model))) /* or else it lies in no folder */
        list_siblings(path, &siblings);
    const size_t count = BUFFER_COUNT(&siblings, struct sibling);
    error_set(err, "%s has none, and no mtp- file lies beside it; -md names one elsewhere", path);
    struct error later;
    for (size_t i = 0; i < count && !*file; i++)
        *file = try_file(model, BUFFER_ITEMS(&siblings, struct sibling)[i].path.text, takes_any,
                         i == 0 ? err : &later);
    buffer_free(&siblings);
    return *file ? NEXTN_FOUND : count ? NEXTN_UNFIT : NEXTN_ABSENT;
}
