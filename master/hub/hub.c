#include "master/hub/hub.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/arch/load.h"
#include "engine/arch/nextn.h"
#include "engine/base/atomic_file.h"
#include "engine/quantise/quantise.h"
#include "master/hub/companion.h"
#include "master/hub/headers.h"
#include "master/hub/name.h"
#include "master/hub/other_caches.h"
#include "master/hub/vetting.h"

struct pull {
    const struct observer *observer;
    struct hub_name name;
    struct client *client;
    struct listing listing;
    struct choice choice;
    enum verdict verdict;                   /* on the choice, if that was vetted */
    struct cache_path cache, folder, model; /* the repository's, the version's, and the result */
    struct hub_preview *preview;            /* if only headers may be fetched */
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
    return is_made_here(pull) ? cache_check_model(pull->model.text, &ignored)
                              : vet_model(pull->model.text, &ignored) == VERDICT_RUNS;
}

static struct convert_job conversion(const struct pull *pull, const char *output) {
    return (struct convert_job){.folder = pull->folder.text,
                                .output = output,
                                .name = strchr(pull->name.repository, '/') + 1,
                                .type = pull->choice.type};
}

static bool convert(const struct pull *pull, const char *output, struct error *err) {
    const struct convert_job job = conversion(pull, output);
    unlink(output); /* if it is there, it is damaged */
    if (!convert_model(&job, pull->observer, err))
        return false;
    cache_remove(job.folder, "*.safetensors");
    return true;
}

static bool borrow_all(const struct download_site *site, const struct remote_file *files,
                       size_t count, struct error *err) {
    for (size_t i = 0; i < count; i++)
        if (!download_borrow(site, &files[i], err))
            return false;
    return true;
}

static bool download_all(const struct download_site *site, const struct remote_file *files,
                         size_t count, struct error *err) {
    bool ok = download_check_space(site->folder, files, count, err);
    for (size_t i = 0; ok && i < count; i++)
        ok = download_file(site, &files[i], err);
    return ok;
}

static bool passes(struct pull *pull, enum verdict verdict) {
    pull->verdict = verdict;
    return verdict == VERDICT_RUNS;
}

static struct download_site site_of(const struct pull *pull) {
    return (struct download_site){.client = pull->client,
                                  .repository = pull->name.repository,
                                  .listing = &pull->listing,
                                  .folder = pull->folder.text,
                                  .observer = pull->observer};
}

/* Gets the chosen files. `output` is the first of them, or the result if they need converting. */
static bool fetch(struct pull *pull, const char *output, struct error *err) {
    const struct download_site site = site_of(pull);
    const size_t n_settings = pull->choice.n_settings;
    size_t count;
    const struct remote_file *files = chosen_files(pull, &count);
    if (!n_settings)
        return borrow_all(&site, files, count, err) &&
               passes(pull, vet_headers(&site, files, count, err)) &&
               download_all(&site, files, count, err) && passes(pull, vet_model(output, err));
    const struct convert_job job = conversion(pull, output);
    return borrow_all(&site, files, n_settings, err) &&
           download_all(&site, files, n_settings, err) && convert_check_settings(&job, err) &&
           borrow_all(&site, files + n_settings, count - n_settings, err) &&
           vet_safetensors(&site, &job, files + n_settings, count - n_settings, err) &&
           download_all(&site, files, count, err) && convert(pull, output, err);
}

static bool quantise(const struct pull *pull, const char *source, struct error *err) {
    const struct quantise_job job = {.input = source,
                                     .output = pull->model.text,
                                     .mix = pull->choice.mix,
                                     .isa = getenv("SHOAL_ISA")};
    return quantise_model(&job, pull->observer, err);
}

/* A conversion that was asked for before saves the download. One that was not has a name of its
 * own, since it is deleted once it has served, and nobody else may come to rely on it. After a
 * failure it stays, in plain sight, for the next try. */
static bool convert_and_quantise(struct pull *pull, struct error *err) {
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

static bool fill_folder(struct pull *pull, struct error *err) {
    if (is_made_here(pull))
        cache_remove(pull->folder.text, ATOMIC_FILE_LEFTOVERS); /* of a pull that was killed */
    if (!pull->choice.mix)
        return fetch(pull, pull->model.text, err);
    if (pull->choice.n_settings)
        return convert_and_quantise(pull, err);
    const struct cache_path source = first_file_path(pull);
    observer_notice(pull->observer, "there is no %s file, so one will be made from %s",
                    pull->choice.mix->name, strrchr(source.text, '/') + 1);
    return fetch(pull, source.text, err) && quantise(pull, source.text, err);
}

/* Without the hub, the files are in another program's cache, and linking to them costs nothing. */
static bool takes_only_headers(const struct pull *pull) {
    return pull->preview && !pull->listing.is_local;
}

static struct gguf *open_headers(const struct pull *pull, const struct choice *choice,
                                 struct error *err) {
    struct download_site site = site_of(pull);
    const struct cache_path folder = cache_version_folder(&pull->cache, choice);
    site.folder = folder.text;
    return headers_open_gguf(&site, NULL, BUFFER_ITEMS(&choice->files, struct remote_file),
                             BUFFER_COUNT(&choice->files, struct remote_file), err);
}

static bool preview_model(struct pull *pull, struct error *err) {
    size_t count;
    if (is_made_here(pull))
        return fail(err,
                    "the repository has no such GGUF file, so it has to be made from %s before "
                    "its header can be read. `shoal pull` does that",
                    pull->choice.n_settings ? "the safetensors" : chosen_files(pull, &count)->name);
    struct gguf *file = open_headers(pull, &pull->choice, err);
    if (file && !companion_rule_out(file, err)) {
        gguf_free(file);
        return passes(pull, VERDICT_COMPANION);
    }
    pull->preview->file = file;
    return file;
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
    if (takes_only_headers(pull))
        return preview_model(pull, err);
    const int lock = cache_lock(pull->folder.text, pull->observer, err);
    if (lock < 0)
        return false;
    const bool ok = is_complete(pull) || fill_folder(pull, err);
    close(lock);
    return ok;
}

/* Into the pull's folder. Only a model can show whether they fit, so they are not vetted. */
static bool obtain_nextn(const struct pull *pull, const struct choice *choice, struct error *err) {
    const struct remote_file *files = BUFFER_ITEMS(&choice->files, struct remote_file);
    const size_t count = BUFFER_COUNT(&choice->files, struct remote_file);
    size_t n_done = 0;
    while (n_done < count && download_is_done(pull->folder.text, &files[n_done]))
        n_done++;
    if (n_done == count)
        return true;
    const int lock = cache_lock(pull->folder.text, pull->observer, err);
    if (lock < 0)
        return false;
    const struct download_site site = site_of(pull);
    const bool ok = borrow_all(&site, files, count, err) && download_all(&site, files, count, err);
    close(lock);
    return ok;
}

static bool lacks_nextn(const struct pull *pull) {
    struct error ignored;
    const struct gguf *headers = pull->preview ? pull->preview->file : NULL;
    struct gguf *whole = headers ? NULL : gguf_open(pull->model.text, &ignored);
    const struct gguf *file = headers ? headers : whole;
    struct model *model = file ? model_new(file, &ignored) : NULL;
    const bool lacks_it = model && nextn_is_possible(model) && !nextn_is_in_model(model);
    model_free(model);
    gguf_free(whole);
    return lacks_it;
}

/* They have a version of their own, since they may change while the model does not. */
static bool link_nextn(const struct pull *pull, const struct choice *choice, struct error *err) {
    struct pull own = *pull;
    own.folder = cache_version_folder(&pull->cache, choice);
    if (!obtain_nextn(&own, choice, err))
        return false;
    const struct download_site site = site_of(pull);
    const struct remote_file *files = BUFFER_ITEMS(&choice->files, struct remote_file);
    for (size_t i = 0; i < BUFFER_COUNT(&choice->files, struct remote_file); i++)
        if (!download_link(&site, &files[i],
                           cache_path("%s/%s", own.folder.text, files[i].name).text, err))
            return false;
    return true;
}

static bool take_nextn(const struct pull *pull, const struct choice *choice, struct error *err) {
    if (!takes_only_headers(pull))
        return link_nextn(pull, choice, err);
    pull->preview->nextn = open_headers(pull, choice, err);
    return pull->preview->nextn;
}

/* The model runs without its head too, so only an interrupt is a failure. */
static bool bring_nextn(const struct pull *pull, struct error *err) {
    struct choice choice = {0};
    struct error problem;
    const bool ok = !choice_make_nextn(&choice, &pull->listing, "", pull->model.text, &problem) ||
                    !lacks_nextn(pull) || take_nextn(pull, &choice, &problem);
    buffer_free(&choice.files);
    if (!ok && !observer_check(pull->observer, err))
        return false;
    if (!ok)
        observer_notice(pull->observer, "doing without its mtp- file: %s", problem.message);
    return true;
}

static bool choose_and_obtain(struct pull *pull, struct error *err) {
    while (choice_make(&pull->choice, &pull->listing, pull->name.quant, err)) {
        pull->verdict = VERDICT_FAILED;
        if (obtain(pull, err))
            return bring_nextn(pull, err);
        if (pull->verdict != VERDICT_COMPANION)
            return false;
        size_t count;
        const char *path = chosen_files(pull, &count)->path;
        observer_notice(pull->observer, "passing over %s: %s", path, err->message);
        listing_remove(&pull->listing, path);
    }
    return false;
}

/* The choice is among a part of the repository, so it is not remembered as what the name means. */
static bool obtain_from_other_caches(struct pull *pull) {
    struct buffer listings = {0};
    other_caches_list(pull->name.repository, &listings);
    bool ok = false;
    for (size_t i = 0; i < BUFFER_COUNT(&listings, struct listing); i++) {
        listing_clear(&pull->listing);
        pull->listing = BUFFER_ITEMS(&listings, struct listing)[i];
        struct error problem;
        if (ok || !pull->listing.files.size || !observer_check(pull->observer, &problem))
            continue;
        ok = choose_and_obtain(pull, &problem);
        if (!ok)
            observer_notice(pull->observer, "what %s* holds is of no use: %s",
                            buffer_text(&pull->listing.files_url), problem.message);
    }
    buffer_free(&listings);
    return ok;
}

/* A ref may lead to a draft: that is what the name meant before drafts were told from models. */
static enum likeness recall(struct pull *pull, const char *quant) {
    if (!cache_recall(&pull->cache, quant, &pull->model))
        return LIKE_COMPANION;
    const struct cache_path asked = cache_path("%s:%s", pull->name.repository, pull->name.quant);
    const char *name = strrchr(pull->model.text, '/'), *own = strrchr(pull->cache.text, '/');
    return strncmp(name, own, strlen(own)) == 0 && companion_judge_path(own, "") == LIKE_COMPANION
               ? LIKE_MODEL /* named after its repository, as a conversion is */
               : companion_judge_path(name, asked.text);
}

static bool recall_any_type(struct pull *pull) {
    for (const char *const *quant = choice_preferred_quants; *quant; quant++)
        if (recall(pull, *quant) < LIKE_DRAFT)
            return true;
    return false;
}

/* `err` says why the hub gave no listing. */
static bool do_without_hub(struct pull *pull, struct error *err) {
    const char *quant = pull->name.quant;
    if (recall(pull, quant) < LIKE_DRAFT || (!*quant && recall_any_type(pull)) ||
        obtain_from_other_caches(pull) || recall(pull, quant) == LIKE_DRAFT) {
        observer_notice(pull->observer, "using the copy in the cache, %s: %s",
                        strrchr(pull->model.text, '/') + 1, err->message);
        return true;
    }
    /* Only the hub knows whether it has a type, so none is made from our cache. The user can. */
    struct cache_path source;
    return observer_check(pull->observer, err) && cache_recall(&pull->cache, "F16", &source) &&
           fail(err, "%s. That type is not in the cache, but `shoal quantize` can start from %s",
                err->message, source.text);
}

static bool resolve(struct pull *pull, enum hub_policy policy, struct error *err) {
    const char *quant = pull->name.quant;
    const bool is_cached = recall(pull, quant) < LIKE_DRAFT;
    if (is_cached && policy == HUB_PREFER_CACHE)
        return true;
    pull->client = client_new(pull->observer, err);
    if (!pull->client || !listing_fetch(&pull->listing, pull->client, pull->name.repository, err))
        return observer_check(pull->observer, err) && do_without_hub(pull, err);
    const struct cache_path previous = pull->model;
    if (!choose_and_obtain(pull, err))
        return false;
    if (pull->preview)
        return true;
    if (is_cached && strcmp(previous.text, pull->model.text) != 0)
        observer_notice(pull->observer, "the model has changed; its older version stays at %s",
                        previous.text);
    return cache_remember(&pull->cache, quant, &pull->model, err) &&
           cache_remember(&pull->cache, pull->choice.quant, &pull->model, err);
}

static bool resolve_nextn(struct pull *pull, enum hub_policy policy, struct error *err) {
    const struct cache_path ref = cache_path("mtp-%s", pull->name.quant);
    if (policy == HUB_PREFER_CACHE && cache_recall(&pull->cache, ref.text, &pull->model))
        return true;
    pull->client = client_new(pull->observer, err);
    if (!pull->client || !listing_fetch(&pull->listing, pull->client, pull->name.repository, err) ||
        !choice_make_nextn(&pull->choice, &pull->listing, pull->name.quant, "", err))
        return false;
    if (pull->preview)
        return (pull->preview->file = open_headers(pull, &pull->choice, err));
    pull->folder = cache_version_folder(&pull->cache, &pull->choice);
    pull->model = first_file_path(pull);
    return obtain_nextn(pull, &pull->choice, err) &&
           cache_remember(&pull->cache, ref.text, &pull->model, err);
}

typedef bool resolver(struct pull *pull, enum hub_policy policy, struct error *err);

/* Of the pull, only its model's path and its preview outlast this. */
static bool carry_out(struct pull *pull, resolver *resolve_name, const char *name,
                      enum hub_policy policy, struct error *err) {
    if (!hub_name_parse(&pull->name, name, err))
        return false;
    const bool ok =
        cache_locate(&pull->cache, pull->name.repository, err) && resolve_name(pull, policy, err);
    buffer_free(&pull->choice.files);
    listing_clear(&pull->listing);
    client_free(pull->client);
    return ok || fail_within(err, "%s %s", pull->preview ? "looking up" : "pulling", name);
}

static char *pull_by(resolver *resolve_name, const char *name, enum hub_policy policy,
                     const struct observer *observer, struct error *err) {
    struct pull pull = {.observer = observer};
    if (!carry_out(&pull, resolve_name, name, policy, err))
        return NULL;
    char *path = strdup(pull.model.text);
    if (!path)
        error_set(err, "out of memory");
    return path;
}

char *hub_pull(const char *name, enum hub_policy policy, const struct observer *observer,
               struct error *err) {
    return pull_by(resolve, name, policy, observer, err);
}

char *hub_pull_nextn(const char *name, const struct observer *observer, struct error *err) {
    return pull_by(resolve_nextn, name, HUB_PREFER_CACHE, observer, err);
}

bool hub_preview(struct hub_preview *preview, const char *name, bool is_nextn,
                 const struct observer *observer, struct error *err) {
    *preview = (struct hub_preview){0};
    struct pull pull = {.observer = observer, .preview = preview};
    if (carry_out(&pull, is_nextn ? resolve_nextn : resolve, name, HUB_PREFER_CACHE, err) &&
        (preview->file || (preview->file = gguf_open(pull.model.text, err))))
        return true;
    gguf_free(preview->file);
    gguf_free(preview->nextn);
    *preview = (struct hub_preview){0};
    return false;
}
