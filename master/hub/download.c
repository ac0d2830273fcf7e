#include "master/hub/download.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "engine/base/folders.h"
#include "engine/base/units.h"
#include "master/hub/other_caches.h"

struct download {
    const struct download_site *site;
    const struct remote_file *file;
    struct cache_path partial_path;
    char task[256];
    int descriptor; /* appends */
    uint64_t done_bytes;
    crypto_hash_sha256_state hash; /* of those bytes */
};

bool download_is_done(const char *folder, const struct remote_file *file) {
    struct stat status;
    return stat(cache_path("%s/%s", folder, file->name).text, &status) == 0 &&
           S_ISREG(status.st_mode) && (uint64_t)status.st_size == file->bytes;
}

/* A file's name may have folders in it. */
static struct cache_path partial_path(const char *folder, const struct remote_file *file) {
    const char *slash = strrchr(file->name, '/'), *base = slash ? slash + 1 : file->name;
    return cache_path("%s/%.*s.%s.part", folder, (int)(base - file->name), file->name, base);
}

static bool make_parent(const char *path, struct error *err) {
    return folders_make(cache_path("%.*s", (int)(strrchr(path, '/') - path), path).text, 0777, err);
}

static bool fail_storing(const struct download *download, struct error *err) {
    return fail(err, "cannot write in %s: %s", download->site->folder, strerror(errno));
}

static bool start_over(struct download *download, struct error *err) {
    download->done_bytes = 0;
    crypto_hash_sha256_init(&download->hash);
    return ftruncate(download->descriptor, 0) == 0 || fail_storing(download, err);
}

static bool account(struct download *download, const void *bytes, size_t size, struct error *err) {
    crypto_hash_sha256_update(&download->hash, bytes, size);
    download->done_bytes += size;
    return observer_progress(download->site->observer, download->task, download->done_bytes,
                             download->file->bytes, err);
}

/* Stops early at a part that cannot be read. */
static bool hash_stored(struct download *download, const char *verb, struct error *err) {
    snprintf(download->task, sizeof download->task, "%s %s", verb, download->file->name);
    crypto_hash_sha256_init(&download->hash);
    char chunk[1 << 16];
    for (;;) {
        const ssize_t size = read(download->descriptor, chunk, sizeof chunk);
        if (size <= 0 || download->done_bytes + (size_t)size > download->file->bytes)
            return true;
        if (!account(download, chunk, (size_t)size, err))
            return false;
    }
}

static bool take_up_partial(struct download *download, struct error *err) {
    return hash_stored(download, "resuming", err) &&
           (lseek(download->descriptor, 0, SEEK_END) == (off_t)download->done_bytes ||
            start_over(download, err));
}

static bool receive(void *context, uint64_t offset, const char *bytes, size_t size,
                    struct error *err) {
    struct download *download = context;
    if (offset != download->done_bytes && !start_over(download, err))
        return false;
    if (offset + size > download->file->bytes)
        return fail(err, "the server sent more than the %" PRIu64 " bytes that the hub lists",
                    download->file->bytes);
    for (size_t done = 0; done < size;) {
        const ssize_t written = write(download->descriptor, bytes + done, size - done);
        if (written < 0)
            return fail_storing(download, err);
        done += (size_t)written;
    }
    return account(download, bytes, size, err);
}

bool download_check_space(const char *folder, const struct remote_file *files, size_t count,
                          struct error *err) {
    struct statvfs disk;
    if (statvfs(folder, &disk) != 0 || disk.f_blocks == 0)
        return true;
    const uint64_t free_bytes = (uint64_t)disk.f_bavail * disk.f_frsize;
    uint64_t needed_bytes = 0;
    for (const struct remote_file *file = files; file < files + count; file++) {
        struct stat partial;
        const uint64_t done_bytes =
            stat(partial_path(folder, file).text, &partial) == 0 ? (uint64_t)partial.st_size : 0;
        if (!download_is_done(folder, file) && done_bytes < file->bytes)
            needed_bytes += file->bytes - done_bytes;
    }
    return needed_bytes <= free_bytes ||
           fail(err,
                "it needs %s, but the disk of %s has %s free. Make room, or set XDG_CACHE_HOME",
                units_size(needed_bytes).text, folder, units_size(free_bytes).text);
}

bool download_range(const struct download_site *site, const struct remote_file *file,
                    struct request request, struct error *err) {
    if (site->listing->is_local)
        return fail(err, "there is no sound copy, and the hub cannot be asked for one");
    struct buffer url = {0};
    listing_append_url(&url, site->listing, file);
    request.url = url.data;
    const bool ok = url.failed ? fail_no_memory(err) : client_get(site->client, &request, err);
    buffer_free(&url);
    return ok;
}

static bool fetch_rest(struct download *download, struct error *err) {
    const struct remote_file *file = download->file;
    if (download->done_bytes == file->bytes)
        return true;
    snprintf(download->task, sizeof download->task, "downloading %s", file->name);
    const struct request request = {.offset = download->done_bytes,
                                    .is_resumable = file->has_sha256,
                                    .receive = receive,
                                    .context = download};
    return download_range(download->site, file, request, err) &&
           (download->done_bytes == file->bytes ||
            fail(err, "the server sent %" PRIu64 " of its %" PRIu64 " bytes; try again",
                 download->done_bytes, file->bytes));
}

static bool check_hash(struct download *download, struct error *err) {
    unsigned char digest[crypto_hash_sha256_BYTES];
    char hex[2 * sizeof digest + 1];
    crypto_hash_sha256_final(&download->hash, digest);
    sodium_bin2hex(hex, sizeof hex, digest, sizeof digest);
    return !download->file->has_sha256 || strcmp(hex, download->file->id) == 0 ||
           fail(err, "its SHA-256 hash is %s, but the hub lists %s, so it was discarded", hex,
                download->file->id);
}

static bool fetch_checked(struct download *download, struct error *err) {
    const bool was_resumed = download->done_bytes > 0;
    if (!fetch_rest(download, err))
        return false;
    if (check_hash(download, err))
        return true;
    if (!start_over(download, err) || !was_resumed)
        return false;
    observer_notice(download->site->observer, "the resumed %s is damaged; starting it again",
                    download->file->name);
    return fetch_checked(download, err);
}

/* `*is_sound` says whether the file at `path` has the hash that the hub lists, if it lists one. */
static bool check_copy(const struct download_site *site, const struct remote_file *file,
                       const char *path, bool *is_sound, struct error *err) {
    struct download copy = {
        .site = site, .file = file, .descriptor = open(path, O_RDONLY | O_CLOEXEC)};
    struct error ignored;
    *is_sound = false;
    if (copy.descriptor < 0)
        return true;
    const bool ok = !file->has_sha256 || hash_stored(&copy, "checking a copy of", err);
    *is_sound = ok && (!file->has_sha256 || check_hash(&copy, &ignored));
    close(copy.descriptor);
    if (ok && !*is_sound)
        observer_notice(site->observer, "%s is damaged or of another version", path);
    return ok;
}

/* A symbolic link takes no room, and keeps none when the other program deletes its file. Where the
 * disk has no links, the file is downloaded after all. */
bool download_link(const struct download_site *site, const struct remote_file *file,
                   const char *copy, struct error *err) {
    const struct cache_path path = cache_path("%s/%s", site->folder, file->name);
    struct cache_path target;
    if (!make_parent(path.text, err))
        return false;
    unlink(path.text);
    if (realpath(copy, target.text) && symlink(target.text, path.text) == 0)
        unlink(partial_path(site->folder, file).text);
    return true;
}

static bool link_copy(const struct download_site *site, const struct remote_file *file,
                      const char *copy, struct error *err) {
    if (!download_link(site, file, copy, err))
        return false;
    if (file->has_sha256 && download_is_done(site->folder, file))
        observer_notice(site->observer, "using %s", copy);
    return true;
}

bool download_borrow(const struct download_site *site, const struct remote_file *file,
                     struct error *err) {
    if (download_is_done(site->folder, file))
        return true;
    struct buffer paths = {0};
    other_caches_find(site->repository, site->listing, file, &paths);
    struct stat status, checked = {0};
    bool ok = true, is_sound = false;
    for (size_t i = 0; ok && !is_sound && i < BUFFER_COUNT(&paths, struct cache_path); i++) {
        const char *path = BUFFER_ITEMS(&paths, struct cache_path)[i].text;
        if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) ||
            (uint64_t)status.st_size != file->bytes ||
            (status.st_dev == checked.st_dev && status.st_ino == checked.st_ino))
            continue;
        checked = status;
        ok = check_copy(site, file, path, &is_sound, err) &&
             (!is_sound || link_copy(site, file, path, err));
    }
    buffer_free(&paths);
    return ok;
}

bool download_file(const struct download_site *site, const struct remote_file *file,
                   struct error *err) {
    if (download_is_done(site->folder, file))
        return true;
    const struct cache_path path = cache_path("%s/%s", site->folder, file->name);
    if (!make_parent(path.text, err))
        return false;
    struct download download = {
        .site = site, .file = file, .partial_path = partial_path(site->folder, file)};
    download.descriptor =
        open(download.partial_path.text, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (download.descriptor < 0)
        return fail_storing(&download, err);
    const bool ok =
        (file->has_sha256 ? take_up_partial(&download, err) : start_over(&download, err)) &&
        fetch_checked(&download, err) &&
        ((fsync(download.descriptor) == 0 && rename(download.partial_path.text, path.text) == 0) ||
         fail_storing(&download, err));
    close(download.descriptor);
    return ok || fail_within(err, "%s", file->name);
}
