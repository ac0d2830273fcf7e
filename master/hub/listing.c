#include "master/hub/listing.h"

#include <ctype.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "engine/convert/folder.h"

enum { MAX_PAGE_BYTES = 16 << 20, MAX_PAGES = 100, MAX_NAME_BYTES = 200, SHA256_DIGITS = 64 };

static bool refuse_answer(struct error *err) {
    return fail(err, "the server's answer is not a model hub's. Check HF_ENDPOINT, and whether "
                     "this network wants you to sign in");
}

static bool receive_page(void *context, uint64_t offset, const char *bytes, size_t size,
                         struct error *err) {
    struct buffer *page = context;
    if (offset + size > MAX_PAGE_BYTES)
        return refuse_answer(err);
    buffer_truncate(page, offset);
    buffer_append(page, bytes, size);
    return !page->failed || fail_no_memory(err);
}

/* `*json` is NULL if the page is not JSON. */
static bool get_json(struct client *client, const struct buffer *url, json_t **json,
                     struct error *err) {
    struct buffer page = {0};
    const struct request request = {.url = url->data, .receive = receive_page, .context = &page};
    const bool ok = url->failed ? fail_no_memory(err) : client_get(client, &request, err);
    *json = ok ? json_loadb(buffer_text(&page), page.size, JSON_DECODE_INT_AS_REAL, NULL) : NULL;
    buffer_free(&page);
    return ok;
}

static bool is_hex(const char *text, size_t size) {
    return strlen(text) == size && strspn(text, "0123456789abcdef") == size;
}

bool listing_is_id(const char *text) {
    return is_hex(text, COMMIT_DIGITS) || is_hex(text, SHA256_DIGITS);
}

static bool is_safe_path(const char *path) {
    for (const char *at = path; *at; at++)
        if (iscntrl((unsigned char)*at) || *at == '\\')
            return false;
    for (;; path++) {
        const size_t size = strcspn(path, "/");
        if (size == 0 || size > MAX_NAME_BYTES || *path == '.')
            return false;
        path += size;
        if (!*path)
            return true;
    }
}

void listing_add(struct listing *listing, const char *path, uint64_t bytes, const char *id) {
    if (!is_safe_path(path))
        return;
    struct remote_file file = {
        .path = strdup(path), .bytes = bytes, .has_sha256 = is_hex(id, SHA256_DIGITS)};
    listing->files.failed |= !file.path;
    if (!file.path)
        return;
    const char *slash = strrchr(file.path, '/');
    file.name = slash ? slash + 1 : file.path;
    snprintf(file.id, sizeof file.id, "%s", id);
    buffer_append(&listing->files, &file, sizeof file);
    if (listing->files.failed)
        free(file.path);
}

void listing_remove(struct listing *listing, const char *path) {
    struct remote_file *file = (struct remote_file *)listing_find(listing, path);
    size_t count;
    const struct remote_file *files = listing_files(listing, &count);
    free(file->path);
    memmove(file, file + 1, (size_t)(files + count - file - 1) * sizeof *file);
    buffer_truncate(&listing->files, (count - 1) * sizeof *file);
}

static bool add_file(struct listing *listing, const json_t *entry, struct error *err) {
    const char *path = folder_text(entry, "path");
    if (!folder_text_is(entry, "type", "file"))
        return true;
    size_t bytes;
    if (!folder_index(json_object_get(entry, "size"), INT64_MAX, &bytes))
        return refuse_answer(err);
    /* A gated model's hashes are masked for those who may not download it. */
    const char *sha256 = folder_text(json_object_get(entry, "lfs"), "oid");
    listing_add(listing, path, bytes,
                is_hex(sha256, SHA256_DIGITS) ? sha256 : folder_text(entry, "oid"));
    return !listing->files.failed || fail_no_memory(err);
}

static bool add_pages(struct listing *listing, struct client *client, struct buffer *url,
                      struct error *err) {
    for (unsigned page = 0; page < MAX_PAGES; page++) {
        json_t *entries;
        bool ok =
            get_json(client, url, &entries, err) && (json_is_array(entries) || refuse_answer(err));
        for (size_t i = 0; ok && i < json_array_size(entries); i++)
            ok = add_file(listing, json_array_get(entries, i), err);
        json_decref(entries);
        if (!ok || !*client_next_page(client))
            return ok;
        /* A mirror's link may name the hub behind it, so take only the place in the list. */
        const char *next = client_next_page(client);
        buffer_truncate(url, strcspn(url->data, "?"));
        buffer_append_text(url, next + strcspn(next, "?"));
    }
    return fail(err, "its list of files has more than %d pages", MAX_PAGES);
}

static bool get_newest_commit(struct client *client, const char *repository,
                              char commit[COMMIT_DIGITS + 1], struct error *err) {
    struct buffer url = {0};
    json_t *model;
    buffer_printf(&url, "%s/api/models/%s/revision/main", client_endpoint(client), repository);
    const bool ok = get_json(client, &url, &model, err) &&
                    (is_hex(folder_text(model, "sha"), COMMIT_DIGITS) || refuse_answer(err));
    snprintf(commit, COMMIT_DIGITS + 1, "%s", folder_text(model, "sha"));
    json_decref(model);
    buffer_free(&url);
    return ok;
}

/* Some mirrors list a branch's files but not a commit's. The list is the commit's if the branch is
 * there both before and after it. */
bool listing_fetch(struct listing *listing, struct client *client, const char *repository,
                   struct error *err) {
    const char *hub = client_endpoint(client);
    char before[COMMIT_DIGITS + 1], *after = listing->commit;
    struct buffer url = {0};
    buffer_printf(&url, "%s/api/models/%s/tree/main?recursive=true", hub, repository);
    const bool ok = get_newest_commit(client, repository, before, err) &&
                    add_pages(listing, client, &url, err) &&
                    get_newest_commit(client, repository, after, err);
    buffer_free(&url);
    if (!ok)
        return false;
    if (strcmp(before, after) != 0)
        return fail(err, "the repository changed while its files were being listed; try again");
    buffer_printf(&listing->files_url, "%s/%s/resolve/%s/", hub, repository, after);
    return true;
}

void listing_clear(struct listing *listing) {
    for (size_t i = 0; i < BUFFER_COUNT(&listing->files, struct remote_file); i++)
        free(BUFFER_ITEMS(&listing->files, struct remote_file)[i].path);
    buffer_free(&listing->files);
    buffer_free(&listing->files_url);
}

const struct remote_file *listing_files(const struct listing *listing, size_t *count) {
    *count = BUFFER_COUNT(&listing->files, struct remote_file);
    return BUFFER_ITEMS(&listing->files, struct remote_file);
}

const struct remote_file *listing_find(const struct listing *listing, const char *path) {
    size_t count;
    const struct remote_file *files = listing_files(listing, &count);
    for (size_t i = 0; i < count; i++)
        if (strcmp(files[i].path, path) == 0)
            return &files[i];
    return NULL;
}

void listing_append_url(struct buffer *out, const struct listing *listing,
                        const struct remote_file *file) {
    buffer_append_text(out, buffer_text(&listing->files_url));
    for (const unsigned char *at = (const unsigned char *)file->path; *at; at++)
        buffer_printf(out, (*at < 128 && isalnum(*at)) || strchr("/-_.", *at) ? "%c" : "%%%02X",
                      *at);
}
