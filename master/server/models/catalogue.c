#include "master/server/models/catalogue.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "engine/base/clock.h"
#include "kernels/numbers.h"
#include "master/server/models/entry.h"

struct catalogue *catalogue_new(const struct catalogue_settings *settings, struct error *err) {
    struct catalogue *catalogue = malloc(sizeof *catalogue);
    if (!catalogue) {
        error_set(err, "out of memory");
        return NULL;
    }
    *catalogue = (struct catalogue){.settings = *settings,
                                    .scan_lock = PTHREAD_MUTEX_INITIALIZER,
                                    .planning_lock = PTHREAD_MUTEX_INITIALIZER,
                                    .ended = doorbell_new(err),
                                    .started_at = clock_seconds(),
                                    .lock = PTHREAD_MUTEX_INITIALIZER,
                                    .changed = PTHREAD_COND_INITIALIZER};
    if (catalogue->ended)
        return catalogue;
    free(catalogue);
    return NULL;
}

static void entry_free(struct catalogue_entry *entry) {
    thread_join(&entry->thread);
    if (entry->served)
        entry->catalogue->settings.host.close(entry->served);
    service_free(entry->service);
    free((char *)entry->source.name);
    free((char *)entry->source.aliases);
    free(entry);
}

void catalogue_free(struct catalogue *catalogue) {
    if (!catalogue)
        return;
    for (struct catalogue_entry *entry = catalogue->first, *next; entry; entry = next) {
        next = entry->next;
        entry_free(entry);
    }
    doorbell_free(catalogue->ended);
    free(catalogue);
}

static void notice_for(void *context, const char *line) {
    const struct catalogue_entry *entry = context;
    const struct catalogue_settings *settings = &entry->catalogue->settings;
    if (settings->is_pinned)
        observer_notice(&settings->user, "%s", line);
    else
        observer_notice(&settings->user, "%s: %s", entry->source.name, line);
}

static struct catalogue_entry *entry_new(struct catalogue *catalogue,
                                         const struct model_source *source) {
    struct catalogue_entry *entry = malloc(sizeof *entry);
    if (!entry)
        return NULL;
    *entry = (struct catalogue_entry){.catalogue = catalogue,
                                      .source = *source,
                                      .summary.created = time(NULL),
                                      .header_lock = PTHREAD_MUTEX_INITIALIZER};
    entry->source.name = strdup(source->name);
    entry->source.aliases = strdup(source->aliases ? source->aliases : "");
    entry->source.path = entry->summary.path;
    snprintf(entry->summary.name, sizeof entry->summary.name, "%s", source->name);
    const struct service_settings settings = {.n_parallel = source->n_parallel,
                                              .max_queued = catalogue->settings.max_queued,
                                              .stop_timeout_s = source->stop_timeout_s,
                                              .user = {.notice = notice_for, .context = entry},
                                              .planning_lock = &catalogue->planning_lock};
    entry->service = entry->summary.service = service_new(&settings, &(struct error){""});
    if (entry->source.name && entry->source.aliases && entry->service)
        return entry;
    entry_free(entry);
    return NULL;
}

/* Only a scan adds entries, and it alone writes what they say of their files. */
static struct catalogue_entry *find_or_add(struct catalogue *catalogue,
                                           const struct model_source *source) {
    struct catalogue_entry **link = &catalogue->first;
    while (*link && strcmp((*link)->source.name, source->name) != 0)
        link = &(*link)->next;
    struct catalogue_entry *entry = *link ? *link : entry_new(catalogue, source);
    pthread_mutex_lock(&catalogue->lock);
    *link = entry;
    pthread_mutex_unlock(&catalogue->lock);
    return entry;
}

/* A pinned model is not read here, since its load says what is wrong with it. */
static void read_file(struct catalogue_entry *entry, const char *path, uint64_t stamp) {
    struct catalogue *catalogue = entry->catalogue;
    struct model_summary found = {0};
    struct error flaw = {""};
    const bool is_model = catalogue->settings.is_pinned || summary_read_file(&found, path, &flaw);
    if (!is_model && (entry->is_model || !entry->seen_in)) /* once, while a file is being copied */
        observer_notice(&catalogue->settings.user, "passing over %s", flaw.message);
    pthread_mutex_lock(&catalogue->lock);
    struct model_summary *summary = &entry->summary;
    snprintf(summary->path, sizeof summary->path, "%s", path);
    if (found.capability) {
        summary->modified = found.modified;
        summary->info = found.info;
        summary->file_type = found.file_type;
        summary->capability = found.capability;
    }
    summary->has_failed = false;
    entry->stamp = stamp;
    entry->is_model = is_model;
    pthread_mutex_unlock(&catalogue->lock);
}

void catalogue_offer(struct catalogue *catalogue, const struct model_source *source) {
    struct catalogue_entry *entry = find_or_add(catalogue, source);
    if (!entry || entry->seen_in > catalogue->n_scans)
        return;
    const uint64_t stamp = summary_stamp(source->path);
    if (!entry->seen_in || stamp != entry->stamp || strcmp(source->path, entry->source.path) != 0)
        read_file(entry, source->path, stamp);
    pthread_mutex_lock(&catalogue->lock);
    entry->seen_in = catalogue->n_scans + 1;
    pthread_mutex_unlock(&catalogue->lock);
}

static bool has_file(const struct catalogue_entry *entry) {
    return entry->seen_in > 0 && entry->seen_in >= entry->catalogue->n_scans;
}

static bool is_listed(const struct catalogue_entry *entry) {
    return (has_file(entry) && entry->is_model) || entry->residence != RESIDENCE_NONE;
}

static size_t count_listed(const struct catalogue *catalogue, struct catalogue_entry **last) {
    size_t count = 0;
    for (struct catalogue_entry *entry = catalogue->first; entry; entry = entry->next)
        if (is_listed(entry)) {
            *last = entry;
            count++;
        }
    return count;
}

size_t catalogue_refresh(struct catalogue *catalogue) {
    const struct model_host *host = &catalogue->settings.host;
    struct catalogue_entry *last;
    pthread_mutex_lock(&catalogue->scan_lock);
    const bool scans = !catalogue->settings.is_pinned || catalogue->n_scans == 0;
    if (scans)
        host->list(host->context, catalogue);
    pthread_mutex_lock(&catalogue->lock);
    catalogue->n_scans += scans;
    const size_t count = count_listed(catalogue, &last);
    pthread_mutex_unlock(&catalogue->lock);
    pthread_mutex_unlock(&catalogue->scan_lock);
    return count;
}

bool catalogue_is_pinned(const struct catalogue *catalogue) {
    return catalogue->settings.is_pinned;
}

enum phase catalogue_phase(struct catalogue *catalogue) {
    pthread_mutex_lock(&catalogue->lock);
    const enum phase phase = !catalogue->has_started  ? PHASE_LOADING
                             : catalogue->is_stopping ? PHASE_STOPPING
                                                      : PHASE_READY;
    pthread_mutex_unlock(&catalogue->lock);
    return phase;
}

/* How well a name fits, from the worst to the best. */
enum fit { FIT_NONE, FIT_UNTAGGED, FIT_LOOSE, FIT_EXACT };

/* Ollama's clients add a tag, and others give a file's name. The hub ignores case. */
static enum fit fit_of_name(const char *own, size_t size, const char *asked) {
    static const char *const endings[] = {"", ":latest", ".gguf", ".gguf:latest"};
    const size_t asked_size = strlen(asked);
    if (asked_size == size && memcmp(own, asked, size) == 0)
        return FIT_EXACT;
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (strncasecmp(own, asked, size) == 0 && strcasecmp(asked + size, endings[i]) == 0)
            return FIT_LOOSE;
    const char *tag = memchr(own, ':', size);
    const size_t n_untagged = tag ? (size_t)(tag - own) : 0;
    return tag && strncasecmp(own, asked, n_untagged) == 0 &&
                   (!asked[n_untagged] || strcmp(asked + n_untagged, ":latest") == 0)
               ? FIT_UNTAGGED
               : FIT_NONE;
}

static enum fit fit_of(const struct model_source *source, const char *asked) {
    enum fit best = fit_of_name(source->name, strlen(source->name), asked);
    for (const char *alias = source->aliases; *(alias += strspn(alias, ", "));) {
        const size_t size = strcspn(alias, ",");
        if (best < FIT_LOOSE && fit_of_name(alias, size, asked) >= FIT_LOOSE)
            best = FIT_LOOSE;
        alias += size;
    }
    return best;
}

/* A name is only ever compared with those of the list, and never becomes a path. */
static struct catalogue_entry *find(struct catalogue *catalogue, const char *name) {
    struct catalogue_entry *found = NULL;
    enum fit best = FIT_NONE;
    pthread_mutex_lock(&catalogue->lock);
    for (struct catalogue_entry *entry = catalogue->first; entry; entry = entry->next) {
        const enum fit fit =
            is_listed(entry) || has_file(entry) ? fit_of(&entry->source, name) : FIT_NONE;
        if (fit > FIT_NONE && fit >= best)
            found = fit > best ? entry : NULL;
        best = fit > best ? fit : best;
    }
    pthread_mutex_unlock(&catalogue->lock);
    return found;
}

static bool is_usable(struct catalogue_entry *entry) {
    pthread_mutex_lock(&entry->catalogue->lock);
    const bool usable = is_listed(entry);
    pthread_mutex_unlock(&entry->catalogue->lock);
    return usable;
}

/* Whether its file has changed or gone since the latest scan. */
static bool needs_scan(struct catalogue_entry *entry) {
    pthread_mutex_lock(&entry->catalogue->lock);
    const bool is_stale = has_file(entry) && summary_stamp(entry->source.path) != entry->stamp;
    pthread_mutex_unlock(&entry->catalogue->lock);
    return is_stale;
}

/* A model answers to any name if it is the only one, but never to that of one which has gone. */
static struct catalogue_entry *find_only(struct catalogue *catalogue, const char *name) {
    struct catalogue_entry *last = NULL;
    pthread_mutex_lock(&catalogue->lock);
    bool is_found = count_listed(catalogue, &last) == 1;
    for (const struct catalogue_entry *entry = catalogue->first; name && entry; entry = entry->next)
        is_found &= fit_of(&entry->source, name) == FIT_NONE;
    pthread_mutex_unlock(&catalogue->lock);
    return is_found ? last : NULL;
}

bool catalogue_choose(struct call *call, const char *name) {
    struct catalogue *catalogue = call->catalogue;
    const bool is_named = name && *name && !catalogue->settings.is_pinned;
    struct catalogue_entry *entry = is_named ? find(catalogue, name) : find_only(catalogue, NULL);
    if (!catalogue->settings.is_pinned && catalogue_phase(catalogue) != PHASE_LOADING &&
        (entry ? !is_usable(entry) || needs_scan(entry) : is_named)) {
        catalogue_refresh(catalogue);
        entry = is_named ? find(catalogue, name) : NULL;
        entry = entry ? entry : find_only(catalogue, is_named ? name : NULL);
    }
    if (!entry && !is_named)
        return call_refuse(call, HTTP_BAD_REQUEST,
                           "the model's name is missing; give \"model\" as one of those that "
                           "/v1/models lists");
    if (!entry)
        return call_refuse(
            call, HTTP_NOT_FOUND,
            "the model \"%.200s\" was not found; /v1/models lists those that there are", name);
    if (!is_usable(entry))
        return call_refuse(
            call, HTTP_NOT_FOUND,
            "the file of \"%.200s\" is no model that can run; the server's log says why", name);
    call->entry = entry;
    call->model_name = entry->source.name;
    call->service = entry->service;
    return true;
}

/* Under the lock. */
static void describe(const struct catalogue_entry *entry, struct model_summary *summary) {
    *summary = entry->summary;
    summary->state = entry->residence == RESIDENCE_LOADED   ? MODEL_LOADED
                     : entry->residence == RESIDENCE_COMING ? MODEL_LOADING
                                                            : MODEL_UNLOADED;
    if (summary->state == MODEL_LOADED)
        summary->n_context = monitor_tally(service_monitor(entry->service)).n_context;
}

void catalogue_describe(const struct call *call, struct model_summary *summary) {
    pthread_mutex_lock(&call->catalogue->lock);
    describe(call->entry, summary);
    pthread_mutex_unlock(&call->catalogue->lock);
}

bool catalogue_next(struct catalogue *catalogue, size_t *cursor, struct model_summary *summary) {
    pthread_mutex_lock(&catalogue->lock);
    const struct catalogue_entry *entry = catalogue->first;
    size_t index = 0;
    for (; entry && (index < *cursor || !is_listed(entry)); entry = entry->next)
        index++;
    *cursor = index + 1;
    if (entry)
        describe(entry, summary);
    pthread_mutex_unlock(&catalogue->lock);
    return entry;
}

bool call_next_model(const struct call *call, size_t *cursor, struct model_summary *summary) {
    if (*cursor == 0 && catalogue_phase(call->catalogue) != PHASE_LOADING)
        catalogue_refresh(call->catalogue);
    return catalogue_next(call->catalogue, cursor, summary);
}
