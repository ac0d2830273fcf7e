#include "master/hub/hub.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/atomic_file.h"
#include "engine/quantise/quantise.h"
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

static bool is_made_here(const struct pull *pull) {
    return pull->choice.n_settings || pull->choice.mix;
}

static struct cache_path made_path(const struct pull *pull, const char *type) {
    return cache_path("%s%s-%s.gguf", pull->folder.text, strrchr(pull->cache.text, '/'), type);
}

static struct cache_path first_file_path(const struct pull *pull) {
    size_t count;
    return cache_path("%s/%s", pull->folder.text, chosen_files(pull, &count)->name);
}

static bool is_complete(const struct pull *pull) {
    struct error ignored;
    size_t count;
    const struct remote_file *files = chosen_files(pull, &count);
    for (size_t i = 0; !is_made_here(pull) && i < count; i++)
        if (!download_is_done(pull->folder.text, &files[i]))
            return false;
    return cache_check_model(pull->model.text, &ignored);
}

static bool convert(const struct pull *pull, const char *output, struct error *err) {
    const struct convert_job job = {pull->folder.text, output,
                                    strchr(pull->name.repository, '/') + 1, pull->choice.type};
    unlink(output); /* if it is there, it is damaged */
    if (!convert_model(&job, pull->observer, err))
        return false;
    cache_remove(job.folder, "*.safetensors");
    return true;
}

/* Downloads the chosen files. If they need converting, `output` is the result. */
static bool fetch(const struct pull *pull, const char *output, struct error *err) {
    const struct download_site site = {pull->client, &pull->listing, pull->folder.text,
                                       pull->observer};
    const size_t n_settings = pull->choice.n_settings;
    size_t count;
    const struct remote_file *files = chosen_files(pull, &count);
    for (size_t i = 0; i < count; i++)
        if (!download_file(&site, &files[i], err) ||
            (i + 1 == n_settings && !convert_check_config(site.folder, err)))
            return false;
    return n_settings ? convert(pull, output, err) : cache_check_model(output, err);
}

static bool quantise(const struct pull *pull, const char *source, struct error *err) {
    const struct quantise_job job = {source, pull->model.text, .mix = pull->choice.mix,
                                     .isa = getenv("SHOAL_ISA")};
    return quantise_model(&job, pull->observer, err);
}

/* A conversion that was asked for before saves the download. One that was not has a name of its
 * own, since it is deleted once it has served, and nobody else may come to rely on it. After a
 * failure it stays, in plain sight, for the next try. */
static bool convert_and_quantise(const struct pull *pull, struct error *err) {
    struct error ignored;
    const struct cache_path kept = made_path(pull, convert_type_name(pull->choice.type));
    const struct cache_path passing = cache_path("%s/unquantised.gguf", pull->folder.text);
    const char *source = cache_check_model(kept.text, &ignored) ? kept.text : passing.text;
    if (!(cache_check_model(source, &ignored) || fetch(pull, source, err)) ||
        !quantise(pull, source, err))
        return false;
    unlink(passing.text);
    return true;
}

static bool fill_folder(const struct pull *pull, struct error *err) {
    if (is_made_here(pull))
        cache_remove(pull->folder.text, ATOMIC_FILE_LEFTOVERS); /* of a pull that was killed */
    if (!pull->choice.mix)
        return fetch(pull, pull->model.text, err);
    if (pull->choice.n_settings)
        return convert_and_quantise(pull, err);
    const struct cache_path source = first_file_path(pull);
    observer_notice(pull->observer, "the repository has no %s file, so one will be made from %s",
                    pull->choice.mix->name, strrchr(source.text, '/') + 1);
    return fetch(pull, source.text, err) && quantise(pull, source.text, err);
}

static bool obtain(struct pull *pull, struct error *err) {
    const struct choice *choice = &pull->choice;
    pull->folder = cache_version_folder(&pull->cache, choice);
    if (is_made_here(pull))
        pull->model =
            made_path(pull, choice->mix ? choice->mix->name : convert_type_name(choice->type));
    else
        pull->model = first_file_path(pull);
    if (is_complete(pull))
        return true;
    const int lock = cache_lock(pull->folder.text, pull->observer, err);
    if (lock < 0)
        return false;
    const bool ok = is_complete(pull) || fill_folder(pull, err);
    close(lock);
    return ok;
}

/* Only the hub knows whether it has a type, so none is made without it. The user can. */
static bool fail_with_source(const struct pull *pull, struct error *err) {
    struct cache_path source;
    return cache_recall(&pull->cache, "F16", &source) &&
           fail(err, "%s. That type is not in the cache, but `shoal quantize` can start from %s",
                err->message, source.text);
}

static bool resolve(struct pull *pull, enum hub_policy policy, struct error *err) {
    const char *quant = pull->name.quant;
    const bool is_cached = cache_recall(&pull->cache, quant, &pull->model);
    if (is_cached && policy == HUB_PREFER_CACHE)
        return true;
    pull->client = client_new(pull->observer, err);
    if (!pull->client || !listing_fetch(&pull->listing, pull->client, pull->name.repository, err)) {
        if (!observer_check(pull->observer, err))
            return false;
        if (!is_cached)
            return fail_with_source(pull, err);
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
