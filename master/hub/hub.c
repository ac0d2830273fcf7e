#include "master/hub/hub.h"

#include <string.h>
#include <unistd.h>

#include "master/hub/cache.h"
#include "master/hub/download.h"
#include "master/hub/name.h"

struct pull {
    const struct observer *observer;
    struct hub_name name;
    struct client *client;
    struct listing listing;
    struct choice choice;
    struct cache_path cache, folder, model; /* the repository's, the version's, and the result */
};

static const struct remote_file *chosen_files(const struct pull *pull, size_t *count) {
    *count = BUFFER_COUNT(&pull->choice.files, struct remote_file);
    return BUFFER_ITEMS(&pull->choice.files, struct remote_file);
}

static bool is_complete(const struct pull *pull) {
    struct error ignored;
    size_t count;
    const struct remote_file *files = chosen_files(pull, &count);
    for (size_t i = 0; !pull->choice.n_settings && i < count; i++)
        if (!download_is_done(pull->folder.text, &files[i]))
            return false;
    return cache_check_model(pull->model.text, &ignored);
}

static bool convert(const struct pull *pull, struct error *err) {
    const struct convert_job job = {pull->folder.text, pull->model.text,
                                    strchr(pull->name.repository, '/') + 1, pull->choice.type};
    cache_remove(job.folder, "*.tmp"); /* of a conversion that was killed */
    unlink(job.output);                /* if it is there, it is damaged */
    if (!convert_model(&job, pull->observer, err))
        return false;
    cache_remove(job.folder, "*.safetensors");
    return true;
}

static bool fill_folder(const struct pull *pull, struct error *err) {
    const struct download_site site = {pull->client, &pull->listing, pull->folder.text,
                                       pull->observer};
    const size_t n_settings = pull->choice.n_settings;
    size_t count;
    const struct remote_file *files = chosen_files(pull, &count);
    for (size_t i = 0; i < count; i++)
        if (!download_file(&site, &files[i], err) ||
            (i + 1 == n_settings && !convert_check_config(site.folder, err)))
            return false;
    return n_settings ? convert(pull, err) : cache_check_model(pull->model.text, err);
}

static bool obtain(struct pull *pull, struct error *err) {
    size_t count;
    const struct choice *choice = &pull->choice;
    pull->folder = cache_version_folder(&pull->cache, choice);
    if (choice->n_settings)
        pull->model = cache_path("%s%s-%s.gguf", pull->folder.text, strrchr(pull->cache.text, '/'),
                                 convert_type_name(choice->type));
    else
        pull->model = cache_path("%s/%s", pull->folder.text, chosen_files(pull, &count)->name);
    if (is_complete(pull))
        return true;
    const int lock = cache_lock(pull->folder.text, pull->observer, err);
    if (lock < 0)
        return false;
    const bool ok = is_complete(pull) || fill_folder(pull, err);
    close(lock);
    return ok;
}

static bool resolve(struct pull *pull, enum hub_policy policy, struct error *err) {
    const char *quant = pull->name.quant;
    const bool is_cached = cache_recall(&pull->cache, quant, &pull->model);
    if (is_cached && policy == HUB_PREFER_CACHE)
        return true;
    pull->client = client_new(pull->observer, err);
    if (!pull->client || !listing_fetch(&pull->listing, pull->client, pull->name.repository, err)) {
        if (!is_cached || !observer_check(pull->observer, err))
            return false;
        observer_notice(pull->observer, "using the copy in the cache: %s", err->message);
        return true;
    }
    const struct cache_path previous = pull->model;
    if (!choice_make(&pull->choice, &pull->listing, quant, err) || !obtain(pull, err))
        return false;
    if (is_cached && strcmp(previous.text, pull->model.text) != 0)
        observer_notice(pull->observer, "the model has changed; its older version stays at %s",
                        previous.text);
    return cache_remember(&pull->cache, quant, &pull->model, err) &&
           cache_remember(&pull->cache, pull->choice.quant, &pull->model, err);
}

char *hub_pull(const char *name, enum hub_policy policy, const struct observer *observer,
               struct error *err) {
    struct pull pull = {.observer = observer};
    if (!hub_name_parse(&pull.name, name, err))
        return NULL;
    const bool ok =
        cache_locate(&pull.cache, pull.name.repository, err) && resolve(&pull, policy, err);
    char *path = ok ? strdup(pull.model.text) : NULL;
    if (ok && !path)
        error_set(err, "out of memory");
    if (!path)
        error_prefix(err, "pulling %s", name);
    buffer_free(&pull.choice.files);
    listing_clear(&pull.listing);
    client_free(pull.client);
    return path;
}
