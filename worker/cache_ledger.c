#include "worker/cache_ledger.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "engine/base/buffer.h"
#include "engine/base/folders.h"
#include "engine/graph/strips.h"
#include "kernels/numbers.h"

#define LEDGER "size"
#define MAX_DISK_RESERVE ((uint64_t)4 << 30)
enum {
    LOCK_WAIT_MS = 3000,
    DISK_BLOCK_BYTES = 4096,
    DISK_RESERVE_SHARE = 20,
    SLACK_SHARE = 16, /* of the limit is freed at once, so that counts are rare */
    N_SUBFOLDERS = 256,
};

struct entry {
    double used_at;
    uint64_t bytes;
    unsigned subfolder;
    char name[2 * HASH_BYTES];
};

struct cache_file cache_file(const char *format, ...) {
    struct cache_file path;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    return path;
}

bool ledger_open(struct ledger *ledger, const char *folder, struct error *err) {
    *ledger = (struct ledger){folder, -1};
    if (access(folder, F_OK) != 0 && !folders_make(folder, 0700, err))
        return false;
    ledger->descriptor =
        open(cache_file("%s/" LEDGER, folder).text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (ledger->descriptor < 0)
        return fail(err, "%s", strerror(errno));
    for (int waited_ms = 0; flock(ledger->descriptor, LOCK_EX | LOCK_NB) != 0; waited_ms++) {
        if (errno != EWOULDBLOCK || waited_ms == LOCK_WAIT_MS)
            return fail(err, "it cannot be locked: %s",
                        errno == EWOULDBLOCK ? "another worker holds it" : strerror(errno));
        poll(NULL, 0, 1);
    }
    return true;
}

void ledger_close(struct ledger *ledger) {
    if (ledger->descriptor >= 0)
        close(ledger->descriptor);
    ledger->descriptor = -1;
}

/* The total is stored with its complement, which shows damage. */
static bool read_total(int descriptor, uint64_t *total) {
    uint64_t words[2];
    const bool is_known =
        pread(descriptor, words, sizeof words, 0) == sizeof words && words[0] == ~words[1];
    *total = is_known ? words[0] : 0;
    return is_known;
}

static bool write_total(int descriptor, uint64_t total) {
    const uint64_t words[] = {total, ~total};
    return pwrite(descriptor, words, sizeof words, 0) == sizeof words;
}

uint64_t ledger_peek(const char *folder) {
    const int descriptor = open(cache_file("%s/" LEDGER, folder).text, O_RDONLY | O_CLOEXEC);
    uint64_t total = 0;
    if (descriptor >= 0) {
        read_total(descriptor, &total);
        close(descriptor);
    }
    return total;
}

static double seconds_of(struct timespec time) {
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static uint64_t list_subfolder(const char *folder, unsigned subfolder, struct buffer *entries) {
    DIR *listing = opendir(cache_file("%s/%02x", folder, subfolder).text);
    uint64_t total = 0;
    for (const struct dirent *file; listing && (file = readdir(listing));) {
        struct entry entry = {.subfolder = subfolder};
        struct stat status;
        if (strlen(file->d_name) >= sizeof entry.name ||
            fstatat(dirfd(listing), file->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
            !S_ISREG(status.st_mode))
            continue;
        memcpy(entry.name, file->d_name, strlen(file->d_name) + 1);
        entry.used_at = seconds_of(status.st_mtim);
        total += entry.bytes = round_up((size_t)status.st_size, DISK_BLOCK_BYTES);
        buffer_append(entries, &entry, sizeof entry);
    }
    if (listing)
        closedir(listing);
    return total;
}

static int compare_use(const void *a, const void *b) {
    const struct entry *first = a, *second = b;
    return (first->used_at > second->used_at) - (first->used_at < second->used_at);
}

/* The limit, or less if the disk would otherwise be nearly full. */
static uint64_t usable_bytes(const char *folder, uint64_t total, uint64_t limit_bytes) {
    struct statvfs disk;
    if (statvfs(folder, &disk) != 0 || disk.f_blocks == 0)
        return limit_bytes;
    const uint64_t reserve =
        min_size(disk.f_blocks * disk.f_frsize / DISK_RESERVE_SHARE, MAX_DISK_RESERVE);
    const uint64_t reachable = total + disk.f_bavail * disk.f_frsize;
    return min_size(limit_bytes, reachable - min_size(reserve, reachable));
}

/* Counts the entries afresh, removes some if `bytes` more do not fit, and returns the total. */
static uint64_t recount(const char *folder, uint64_t bytes, uint64_t limit_bytes,
                        double spared_since) {
    struct buffer entries = {0};
    uint64_t total = 0;
    for (unsigned subfolder = 0; subfolder < N_SUBFOLDERS; subfolder++)
        total += list_subfolder(folder, subfolder, &entries);
    const uint64_t usable = usable_bytes(folder, total, limit_bytes);
    const size_t count =
        total + bytes > usable && bytes <= usable ? BUFFER_COUNT(&entries, struct entry) : 0;
    if (count)
        qsort(entries.data, count, sizeof(struct entry), compare_use);
    for (size_t i = 0; i < count && total + bytes > usable - usable / SLACK_SHARE; i++) {
        const struct entry *entry = &BUFFER_ITEMS(&entries, struct entry)[i];
        if (entry->used_at < spared_since &&
            unlink(cache_file("%s/%02x/%s", folder, entry->subfolder, entry->name).text) == 0)
            total -= entry->bytes;
    }
    buffer_free(&entries);
    return total;
}

bool ledger_add(struct ledger *ledger, uint64_t bytes, uint64_t limit_bytes,
                struct timespec spared_since) {
    uint64_t total;
    bytes = round_up(bytes, DISK_BLOCK_BYTES);
    if (!read_total(ledger->descriptor, &total) ||
        total + bytes > usable_bytes(ledger->folder, total, limit_bytes))
        total = recount(ledger->folder, bytes, limit_bytes, seconds_of(spared_since));
    const bool has_room = total + bytes <= usable_bytes(ledger->folder, total, limit_bytes);
    return write_total(ledger->descriptor, total + (has_room ? bytes : 0)) && has_room;
}
