#include "worker/strip_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>
#include <xxhash.h>

#include "engine/base/buffer.h"
#include "engine/base/folders.h"
#include "proto/hashes.h"
#include "worker/cache_ledger.h"

#define FORMAT_FOLDER "weights-v1"
#define INCOMING "incoming" /* one name will do, since a writer holds the ledger */

/* The hash was checked on receipt. Against damage since then a checksum is enough, and it is more
 * than ten times as fast. */
struct entry_header {
    char magic[8];
    uint64_t bytes;
    struct hash hash;
    XXH128_canonical_t checksum;
};

struct strip_cache {
    struct buffer folder;
    uint64_t limit_bytes;
};

static struct entry_header header_of(const struct hash *hash, const void *data, size_t bytes) {
    struct entry_header header = {
        .magic = "SHOALW1", .bytes = bytes, .hash = *hash, .checksum = {{0}}};
    XXH128_canonicalFromHash(&header.checksum, XXH3_128bits(data, bytes));
    return header;
}

static struct cache_file entry_path(const struct strip_cache *cache, const struct hash *hash) {
    const struct hash_text name = hash_text(hash);
    return cache_file("%s/%.2s/%s", cache->folder.data, name.text, name.text + 2);
}

static struct timespec now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time;
}

/* The system's own stamps are too coarse to compare with the start of a load. */
static void mark_used(int descriptor) {
    futimens(descriptor, (struct timespec[]){now(), now()});
}

static bool open_folder(struct strip_cache *cache, const char *folder, struct error *err) {
    buffer_printf(&cache->folder, "%s/" FORMAT_FOLDER, folder);
    if (cache->folder.failed)
        return fail_no_memory(err);
    if (cache->folder.size + 3 * sizeof(struct hash) > sizeof(struct cache_file))
        return fail(err, "the folder's path is too long");
    if (!folders_make(cache->folder.data, 0700, err))
        return false;
    struct ledger ledger; /* a folder that cannot be written is still good for reading */
    struct error ignored;
    if (ledger_open(&ledger, cache->folder.data, &ignored))
        (void)ledger_add(&ledger, 0, cache->limit_bytes, now());
    ledger_close(&ledger);
    return true;
}

struct strip_cache *strip_cache_new(const char *folder, uint64_t limit_bytes, struct error *err) {
    struct strip_cache *cache = calloc(1, sizeof *cache);
    if (cache)
        cache->limit_bytes = limit_bytes;
    if (cache ? open_folder(cache, folder, err) : fail_no_memory(err))
        return cache;
    strip_cache_free(cache);
    return NULL;
}

void strip_cache_free(struct strip_cache *cache) {
    if (cache)
        buffer_free(&cache->folder);
    free(cache);
}

uint64_t strip_cache_bytes(const struct strip_cache *cache) {
    return ledger_peek(cache->folder.data);
}

uint64_t strip_cache_limit(const struct strip_cache *cache) {
    return cache->limit_bytes;
}

/* Then it is the request that is wrong, and not the entry. */
static bool is_of_another_size(int descriptor, const struct entry_header *header,
                               const struct hash *hash, size_t bytes) {
    struct stat status;
    return memcmp(&header->hash, hash, sizeof *hash) == 0 && header->bytes != bytes &&
           fstat(descriptor, &status) == 0 &&
           (uint64_t)status.st_size == sizeof *header + header->bytes;
}

/* Anyone can forge a checksum, so an entry that another user could have written is hashed again. */
static bool is_private(int descriptor) {
    struct stat status;
    return fstat(descriptor, &status) == 0 && status.st_uid == geteuid() &&
           !(status.st_mode & (S_IWGRP | S_IWOTH));
}

bool strip_cache_get(const struct strip_cache *cache, const struct hash *hash, void *out,
                     size_t bytes) {
    const struct cache_file path = entry_path(cache, hash);
    const int descriptor = open(path.text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    struct entry_header found = {0};
    const struct iovec parts[] = {{&found, sizeof found}, {out, bytes}};
    bool is_good = readv(descriptor, parts, 2) == (ssize_t)(sizeof found + bytes);
    if (is_good) {
        const struct entry_header expected = header_of(hash, out, bytes);
        is_good = memcmp(&found, &expected, sizeof found) == 0 &&
                  (is_private(descriptor) || hash_is_of(hash, out, bytes));
    }
    if (is_good)
        mark_used(descriptor);
    else if (!is_of_another_size(descriptor, &found, hash, bytes))
        unlink(path.text);
    close(descriptor);
    return is_good;
}

bool strip_cache_touch(const struct strip_cache *cache, const struct hash *hash) {
    const struct cache_file path = entry_path(cache, hash);
    return utimensat(AT_FDCWD, path.text, (struct timespec[]){now(), now()}, 0) == 0 ||
           (errno != ENOENT && access(path.text, R_OK) == 0);
}

/* There is no fsync: an entry that a power cut tears fails its checksum. */
static bool write_entry(const struct strip_cache *cache, const struct hash *hash, const void *data,
                        size_t bytes, struct error *err) {
    const struct cache_file incoming = cache_file("%s/" INCOMING, cache->folder.data);
    const struct entry_header header = header_of(hash, data, bytes);
    const struct iovec parts[] = {{(void *)&header, sizeof header}, {(void *)data, bytes}};
    mkdir(cache_file("%s/%.2s", cache->folder.data, hash_text(hash).text).text, 0700);
    const int descriptor = open(incoming.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (descriptor < 0)
        return fail(err, "%s", strerror(errno));
    errno = ENOSPC; /* what a short write means */
    bool ok = writev(descriptor, parts, 2) == (ssize_t)(sizeof header + bytes) ||
              fail(err, "%s", strerror(errno));
    mark_used(descriptor);
    if ((close(descriptor) != 0 || !ok ||
         rename(incoming.text, entry_path(cache, hash).text) != 0)) {
        ok = ok && fail(err, "%s", strerror(errno));
        unlink(incoming.text);
    }
    return ok;
}

bool strip_cache_put(const struct strip_cache *cache, const struct hash *hash, const void *data,
                     size_t bytes, struct timespec spared_since, struct error *err) {
    struct ledger ledger;
    bool ok = ledger_open(&ledger, cache->folder.data, err);
    if (ok && access(entry_path(cache, hash).text, F_OK) != 0)
        ok = ledger_add(&ledger, sizeof(struct entry_header) + bytes, cache->limit_bytes,
                        spared_since)
                 ? write_entry(cache, hash, data, bytes, err)
                 : fail(err, "it is full, or its disk is; see --cache-size");
    ledger_close(&ledger);
    return ok || fail_within(err, "%s", cache->folder.data);
}
