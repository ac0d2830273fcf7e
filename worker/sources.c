#include "worker/sources.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>

#include "engine/base/folders.h"
#include "engine/base/units.h"
#include "worker/log.h"

static struct strip_cache *open_cache(const struct source_choice *choice) {
    struct buffer folder = {0};
    struct strip_cache *cache = NULL;
    struct error err;
    if (choice->cache_folder && *choice->cache_folder)
        buffer_append_text(&folder, choice->cache_folder);
    if (folder.size || folders_find_cache(&folder, &err))
        cache = strip_cache_new(folder.data, choice->cache_bytes, &err);
    if (cache)
        log_line("weight cache in %s: %s of %s", folder.data,
                 units_size(strip_cache_bytes(cache)).text, units_size(choice->cache_bytes).text);
    else
        log_line("warning: there is no weight cache: %s; see --cache-dir", err.message);
    buffer_free(&folder);
    return cache;
}

bool sources_open(struct sources *sources, const struct source_choice *choice, struct error *err) {
    *sources = (struct sources){.cache = NULL,
                                .model_folder = choice->model_folder,
                                .keeps_weights = !choice->drops_weights};
    DIR *models = choice->model_folder ? opendir(choice->model_folder) : NULL;
    if (choice->model_folder && !models)
        return fail(err, "--model-dir %s: %s", choice->model_folder, strerror(errno));
    if (models)
        closedir(models);
    if (!choice->skips_cache && choice->cache_bytes > 0)
        sources->cache = open_cache(choice);
    return true;
}

void sources_close(struct sources *sources) {
    strip_cache_free(sources->cache);
    *sources = (struct sources){0};
}
