#include "master/commands/serve/model_search.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "engine/gguf/split.h"
#include "engine/text/utf8.h"
#include "master/hub/cache.h"
#include "master/hub/companion.h"

enum { MAX_DEPTH = 3, MAX_NAME_BYTES = 500 };
#define SUFFIX ".gguf"

struct search {
    const char *root;
    model_visitor *visit;
    void *context;
};

/* A folder that the search is in. */
struct level {
    const struct level *above;
    const char *name; /* from the root, and "" for that */
    size_t depth;
    struct stat status;
};

static bool is_file(const char *folder, const char *name) {
    struct stat status;
    return stat(cache_path("%s/%s", folder, name).text, &status) == 0 && S_ISREG(status.st_mode);
}

/* The size of a file's name without its ending, or 0 if it is no model's first or only file. */
static size_t stem_size(const char *name) {
    const size_t size = strlen(name);
    struct split_name split;
    if (size <= strlen(SUFFIX) || strcasecmp(name + size - strlen(SUFFIX), SUFFIX) != 0 ||
        companion_judge_path(name, "") == LIKE_COMPANION)
        return 0;
    if (!split_parse_name(name, &split))
        return size - strlen(SUFFIX);
    return split.index == 0 ? split.prefix_size : 0;
}

static int is_shown(const struct dirent *entry) {
    for (const char *at = entry->d_name; *at; at++)
        if (iscntrl((unsigned char)*at))
            return false;
    return *entry->d_name != '.';
}

/* A client can send a name back only if it is UTF-8. */
static void offer(const struct search *search, const char *name, const char *path) {
    struct buffer valid = {0};
    utf8_append_valid(&valid, name, strlen(name));
    if (!valid.failed && valid.size <= MAX_NAME_BYTES)
        search->visit(search->context, buffer_text(&valid), path);
    buffer_free(&valid);
}

/* In a model's own folder, a draft only serves that model. */
static void visit_files(const struct search *search, const struct level *level, const char *folder,
                        struct dirent *const *entries, size_t count) {
    size_t n_likely = 0;
    for (size_t i = 0; i < count; i++)
        n_likely += stem_size(entries[i]->d_name) && is_file(folder, entries[i]->d_name) &&
                    companion_judge_path(entries[i]->d_name, level->name) == LIKE_MODEL;
    for (size_t i = 0; i < count; i++) {
        const char *file = entries[i]->d_name;
        const enum likeness likeness = companion_judge_path(file, level->name);
        if (!stem_size(file) || !is_file(folder, file) ||
            (level->depth > 0 && n_likely > 0 && likeness == LIKE_DRAFT))
            continue;
        const bool is_sole = level->depth > 0 && n_likely == 1 && likeness == LIKE_MODEL &&
                             !is_file(search->root, cache_path("%s" SUFFIX, level->name).text);
        offer(search,
              is_sole ? level->name
                      : cache_path("%s%s%.*s", level->name, level->depth ? "/" : "",
                                   (int)stem_size(file), file)
                            .text,
              cache_path("%s/%s", folder, file).text);
    }
}

static bool is_circle(const struct level *level) {
    for (const struct level *above = level->above; above; above = above->above)
        if (above->status.st_dev == level->status.st_dev &&
            above->status.st_ino == level->status.st_ino)
            return true;
    return false;
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth is bounded */
static void visit_folder(const struct search *search, struct level level) {
    const struct cache_path folder =
        cache_path("%s%s%s", search->root, level.depth ? "/" : "", level.name);
    if (stat(folder.text, &level.status) != 0 || !S_ISDIR(level.status.st_mode) ||
        is_circle(&level))
        return;
    struct dirent **entries;
    const int count = scandir(folder.text, &entries, is_shown, alphasort);
    if (count < 0)
        return;
    visit_files(search, &level, folder.text, entries, (size_t)count);
    for (int i = 0; i < count; i++) {
        const struct cache_path name =
            cache_path("%s%s%s", level.name, level.depth ? "/" : "", entries[i]->d_name);
        if (level.depth < MAX_DEPTH)
            visit_folder(search, (struct level){
                                     .above = &level, .name = name.text, .depth = level.depth + 1});
        free(entries[i]);
    }
    free(entries);
}

bool model_search_check_folder(const char *folder, struct error *err) {
    DIR *listing = opendir(folder);
    if (!listing)
        return fail(err, "cannot read the folder %s: %s", folder, strerror(errno));
    closedir(listing);
    return true;
}

void model_search_folder(const char *folder, model_visitor *visit, void *context) {
    visit_folder(&(struct search){.root = folder, .visit = visit, .context = context},
                 (struct level){.name = ""});
}

static void visit_pulled(void *context, const char *repository, const char *quant,
                         const char *path) {
    const struct search *search = context;
    struct cache_path name = cache_path("%s%s%s", repository, *quant ? ":" : "", quant);
    for (char *at = name.text + strlen(repository); *at && !strstr(quant, SUFFIX); at++)
        *at = (char)toupper((unsigned char)*at);
    if (companion_judge_path(path, "") != LIKE_COMPANION)
        offer(search, name.text, path);
}

void model_search_pulled(model_visitor *visit, void *context) {
    cache_visit_models(visit_pulled, &(struct search){.visit = visit, .context = context});
}

static void note_any(void *context, const char *name, const char *path) {
    (void)name, (void)path;
    *(bool *)context = true;
}

bool model_search_finds_pulled(void) {
    bool is_found = false;
    model_search_pulled(note_any, &is_found);
    return is_found;
}
