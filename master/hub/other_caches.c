#include "master/hub/other_caches.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "master/hub/places.h"

enum { MAX_DEPTH = 8 };

/* An entry of a cache that belongs to the repository. */
struct holding {
    struct cache_path path;
    size_t prefix_size; /* of a flat file's path, up to its PATH; 0 for a repository's folder */
};

static const char *next_name(DIR *folder) {
    const struct dirent *entry = folder ? readdir(folder) : NULL;
    while (entry && *entry->d_name == '.')
        entry = readdir(folder);
    if (folder && !entry)
        closedir(folder);
    return entry ? entry->d_name : NULL;
}

/* The hub ignores case, and these caches keep what their user typed. */
static void find_holdings(const char *repository, struct buffer *holdings) {
    const int owner_size = (int)strcspn(repository, "/");
    const char *model = repository + owner_size + 1;
    const struct cache_path folder = cache_path("models--%.*s--%s", owner_size, repository, model);
    const struct cache_path flat = cache_path("%.*s_%s_", owner_size, repository, model);
    for (enum place place = PLACE_HUB_CACHE; place <= PLACE_LLAMA_CACHE; place++) {
        const struct cache_path root = place_find(place);
        DIR *entries = opendir(root.text);
        for (const char *name = next_name(entries); name; name = next_name(entries)) {
            const bool is_flat = strncasecmp(name, flat.text, strlen(flat.text)) == 0;
            if (is_flat || strcasecmp(name, folder.text) == 0)
                BUFFER_PUSH(holdings, struct holding, .path = cache_path("%s/%s", root.text, name),
                            .prefix_size = is_flat ? strlen(root.text) + 1 + strlen(flat.text) : 0);
        }
    }
}

static void push_path(struct buffer *paths, struct cache_path path) {
    buffer_append(paths, &path, sizeof path);
}

static bool is_flattened(const char *flat, const char *path) {
    while (*path && *flat == (*path == '/' ? '_' : *path))
        flat++, path++;
    return !*flat && !*path;
}

static void find_in_folder(const char *folder, const struct listing *listing,
                           const struct remote_file *file, struct buffer *paths) {
    if (listing_is_id(file->id))
        push_path(paths, cache_path("%s/blobs/%s", folder, file->id));
    DIR *commits = opendir(cache_path("%s/snapshots", folder).text);
    for (const char *commit = next_name(commits); commit; commit = next_name(commits))
        if (file->has_sha256 || strcmp(commit, listing->commit) == 0)
            push_path(paths, cache_path("%s/snapshots/%s/%s", folder, commit, file->path));
}

void other_caches_find(const char *repository, const struct listing *listing,
                       const struct remote_file *file, struct buffer *paths) {
    if (listing->is_local) {
        push_path(paths, cache_path("%s%s", buffer_text(&listing->files_url), file->path));
        return;
    }
    struct buffer found = {0};
    find_holdings(repository, &found);
    for (size_t i = 0; i < BUFFER_COUNT(&found, struct holding); i++) {
        const struct holding *holding = &BUFFER_ITEMS(&found, struct holding)[i];
        if (!holding->prefix_size)
            find_in_folder(holding->path.text, listing, file, paths);
        else if (file->has_sha256 &&
                 is_flattened(holding->path.text + holding->prefix_size, file->path))
            push_path(paths, holding->path);
    }
    buffer_free(&found);
}

/* A link's target gives the id that the hub would list. Otherwise the time stands in for one. */
static void list_file(struct listing *listing, const char *path, const struct stat *status) {
    struct cache_path target = {""};
    const char *slash =
        readlink(path, target.text, sizeof target.text - 1) > 0 ? strrchr(target.text, '/') : NULL;
    const struct cache_path id =
        slash && listing_is_id(slash + 1)
            ? cache_path("%s", slash + 1)
            : cache_path("%jd@%jd", (intmax_t)status->st_size, (intmax_t)status->st_mtime);
    listing_add(listing, path + listing->files_url.size, (uint64_t)status->st_size, id.text);
}

static void list_tree(struct listing *listing, const char *path, unsigned depth) {
    struct stat status;
    if (stat(path, &status) == 0 && S_ISREG(status.st_mode))
        list_file(listing, path, &status);
    DIR *entries = depth < MAX_DEPTH ? opendir(path) : NULL;
    for (const char *name = next_name(entries); name; name = next_name(entries))
        list_tree(listing, cache_path("%s/%s", path, name).text, depth + 1);
}

static int compare_paths(const void *left, const void *right) {
    return strcmp(((const struct remote_file *)left)->path,
                  ((const struct remote_file *)right)->path);
}

/* As the hub lists them, so that a model gets the same folder with it and without it. */
static void sort_files(struct listing *listing) {
    if (listing->files.size)
        qsort(listing->files.data, BUFFER_COUNT(&listing->files, struct remote_file),
              sizeof(struct remote_file), compare_paths);
}

/* Other snapshots may be of other branches, which can hold other models. */
static void list_main_snapshot(struct listing *listing, const char *folder) {
    FILE *ref = fopen(cache_path("%s/refs/main", folder).text, "r");
    if (!ref)
        return;
    if (fgets(listing->commit, sizeof listing->commit, ref) && listing_is_id(listing->commit)) {
        const struct cache_path snapshot = cache_path("%s/snapshots/%s", folder, listing->commit);
        buffer_printf(&listing->files_url, "%s/", snapshot.text);
        list_tree(listing, snapshot.text, 0);
    }
    fclose(ref);
}

/* OWNER_NAME_old_x.gguf may be of the repository NAME_old. If so, llama.cpp left a manifest,
 * manifest=OWNER=NAME_old=TAG.json, whose repository spells a longer start of the file's name. */
static bool is_of_longer_name(const struct holding *holding) {
    static const char mark[] = "manifest=";
    const char *path = holding->path.text, *file = strrchr(path, '/') + 1;
    DIR *entries = opendir(cache_path("%.*s", (int)(file - path), path).text);
    bool is_other = false;
    for (const char *name = next_name(entries); name; name = next_name(entries)) {
        if (strncmp(name, mark, strlen(mark)) != 0)
            continue;
        const char *at = name + strlen(mark), *end = strrchr(name, '=') + 1, *own = file;
        while (at < end && *own == (*at == '=' ? '_' : *at))
            at++, own++;
        is_other |= at == end && own > path + holding->prefix_size;
    }
    return is_other;
}

/* Flat files are listed together if they start alike, as the parts of a split model do. */
static struct listing *listing_for(struct buffer *listings, const struct holding *holding) {
    const size_t size = holding->prefix_size;
    for (size_t i = 0; size && i < BUFFER_COUNT(listings, struct listing); i++) {
        struct listing *listing = &BUFFER_ITEMS(listings, struct listing)[i];
        if (listing->files_url.size == size &&
            strncmp(listing->files_url.data, holding->path.text, size) == 0)
            return listing;
    }
    struct listing *listing = buffer_extend(listings, sizeof *listing);
    if (listing) {
        *listing = (struct listing){.is_local = true};
        buffer_append(&listing->files_url, holding->path.text, size);
    }
    return listing;
}

void other_caches_list(const char *repository, struct buffer *listings) {
    struct buffer found = {0};
    find_holdings(repository, &found);
    for (size_t i = 0; i < BUFFER_COUNT(&found, struct holding); i++) {
        const struct holding *holding = &BUFFER_ITEMS(&found, struct holding)[i];
        struct listing *listing = listing_for(listings, holding);
        if (listing && !holding->prefix_size)
            list_main_snapshot(listing, holding->path.text);
        else if (listing && !is_of_longer_name(holding))
            list_tree(listing, holding->path.text, MAX_DEPTH);
    }
    for (size_t i = 0; i < BUFFER_COUNT(listings, struct listing); i++)
        sort_files(&BUFFER_ITEMS(listings, struct listing)[i]);
    buffer_free(&found);
}
