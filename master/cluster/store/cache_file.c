#include "master/cluster/store/cache_file.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "engine/base/atomic_file.h"
#include "engine/base/folders.h"
#include "proto/hashes.h"

enum { KEPT_S = 90 * 24 * 60 * 60, MAX_CONTENT_BYTES = 256 << 20 };

static bool find_folder(const char *kind, struct buffer *path) {
    struct error ignored;
    if (!folders_find_cache(path, &ignored))
        return false;
    buffer_printf(path, "/%s", kind);
    return !path->failed;
}

static bool add_name(struct buffer *path, const struct buffer *key) {
    const struct hash name = hash_of(key->data, key->size);
    buffer_printf(path, "/%s", hash_text(&name).text);
    return !path->failed && !key->failed;
}

/* A file is the hash of its content, and then that content. */
static bool read_file(int descriptor, struct buffer *content) {
    struct stat status;
    struct hash hash;
    if (fstat(descriptor, &status) != 0 || status.st_size > MAX_CONTENT_BYTES ||
        read(descriptor, &hash, sizeof hash) != sizeof hash || status.st_size <= (off_t)sizeof hash)
        return false;
    const size_t size = (size_t)status.st_size - sizeof hash;
    void *bytes = buffer_extend(content, size);
    futimens(descriptor, NULL);
    return bytes && read(descriptor, bytes, size) == (ssize_t)size &&
           hash_is_of(&hash, bytes, size);
}

bool cache_file_read(const char *kind, const struct buffer *key, struct buffer *content) {
    struct buffer path = {0};
    const size_t size_before = content->size;
    const int descriptor = find_folder(kind, &path) && add_name(&path, key)
                               ? open(path.data, O_RDONLY | O_NONBLOCK | O_CLOEXEC)
                               : -1;
    buffer_free(&path);
    if (descriptor < 0)
        return false;
    const bool is_good = read_file(descriptor, content);
    close(descriptor);
    if (!is_good)
        buffer_truncate(content, size_before);
    return is_good;
}

bool cache_file_recall(const char *kind, const struct buffer *key, void *out, size_t size) {
    struct buffer content = {0};
    const bool is_known =
        cache_file_read(kind, key, &content) && content.data && content.size == size;
    if (is_known)
        memcpy(out, content.data, size);
    buffer_free(&content);
    return is_known;
}

static void remove_unused(const char *folder) {
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        struct stat status;
        if (fstatat(dirfd(listing), entry->d_name, &status, 0) == 0 &&
            status.st_mtime + KEPT_S < time(NULL))
            unlinkat(dirfd(listing), entry->d_name, 0);
    }
    closedir(listing);
}

/* One that a power cut tears fails its hash. Waiting for a busy disk would leave a link idle in the
 * middle of a load. */
static bool write_file(const char *path, const void *bytes, size_t size, struct error *err) {
    const struct hash hash = hash_of(bytes, size);
    struct atomic_file file;
    const bool is_open = atomic_file_open(&file, path, err);
    file.may_tear = true;
    const bool ok = is_open && atomic_file_write(&file, &hash, sizeof hash, err) &&
                    atomic_file_write(&file, bytes, size, err) && atomic_file_commit(&file, err);
    atomic_file_close(&file);
    return ok;
}

void cache_file_write(const char *kind, const struct buffer *key, const void *bytes, size_t size) {
    struct buffer path = {0};
    struct error ignored;
    if (find_folder(kind, &path) && folders_make(path.data, 0700, &ignored)) {
        remove_unused(path.data);
        if (add_name(&path, key))
            write_file(path.data, bytes, size, &ignored);
    }
    buffer_free(&path);
}
