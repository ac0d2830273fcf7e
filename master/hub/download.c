#include "master/hub/download.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "engine/base/folders.h"
#include "engine/base/units.h"
#include "master/hub/cache.h"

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

static bool take_up_partial(struct download *download, struct error *err) {
    snprintf(download->task, sizeof download->task, "resuming %s", download->file->name);
    crypto_hash_sha256_init(&download->hash);
    char chunk[1 << 16];
    for (ssize_t size = 1; size > 0;) {
        size = read(download->descriptor, chunk, sizeof chunk);
        if (size < 0 || download->done_bytes + (size_t)size > download->file->bytes)
            return start_over(download, err);
        if (size > 0 && !account(download, chunk, (size_t)size, err))
            return false;
    }
    return true;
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

static bool check_space(const struct download *download, struct error *err) {
    struct statvfs disk;
    if (fstatvfs(download->descriptor, &disk) != 0 || disk.f_blocks == 0)
        return true;
    const uint64_t free_bytes = (uint64_t)disk.f_bavail * disk.f_frsize;
    const uint64_t needed_bytes = download->file->bytes - download->done_bytes;
    return needed_bytes <= free_bytes ||
           fail(err,
                "it needs %s, but the disk of %s has %s free. Make room, or set XDG_CACHE_HOME",
                units_size(needed_bytes).text, download->site->folder, units_size(free_bytes).text);
}

static bool fetch_rest(struct download *download, struct error *err) {
    const struct remote_file *file = download->file;
    if (download->done_bytes == file->bytes)
        return true;
    snprintf(download->task, sizeof download->task, "downloading %s", file->name);
    struct buffer url = {0};
    listing_append_url(&url, download->site->listing, file);
    const struct request request = {url.data, download->done_bytes, file->has_sha256, receive,
                                    download};
    const bool ok = (!url.failed || fail_no_memory(err)) && check_space(download, err) &&
                    client_get(download->site->client, &request, err);
    buffer_free(&url);
    return ok && (download->done_bytes == file->bytes ||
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

bool download_file(const struct download_site *site, const struct remote_file *file,
                   struct error *err) {
    if (download_is_done(site->folder, file))
        return true;
    const struct cache_path path = cache_path("%s/%s", site->folder, file->name);
    const char *base = strrchr(path.text, '/');
    const struct cache_path folder = cache_path("%.*s", (int)(base - path.text), path.text);
    if (!folders_make(folder.text, 0777, err))
        return false;
    struct download download = {site, file, cache_path("%s/.%s.part", folder.text, base + 1),
                                .done_bytes = 0};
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
