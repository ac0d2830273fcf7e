#include "engine/base/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/platform.h"
#include "kernels/numbers.h"

enum { FAULT_REACH_BYTES = 2 << 20 }; /* one page fault may map this much around it */

/* The rest of the file's last page, which can be read but is no part of it. */
static size_t slack_bytes(const struct mapping *mapping) {
    return round_up(mapping->size, (size_t)sysconf(_SC_PAGESIZE)) - mapping->size;
}

static bool map_descriptor(struct mapping *mapping, int descriptor, struct error *err) {
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return fail(err, "%s", strerror(errno));
    if (S_ISDIR(status.st_mode))
        return fail(err, "this is a folder, not a file");
    if (!S_ISREG(status.st_mode))
        return fail(err, "this is a pipe or a device; save its contents to a file first");
    if (status.st_size == 0)
        return true;
    const void *data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_SHARED, descriptor, 0);
    if (data == MAP_FAILED) // NOLINT(performance-no-int-to-ptr)
        return fail(err, "cannot map the file: %s", strerror(errno));
    *mapping = (struct mapping){.data = data,
                                .size = (size_t)status.st_size,
                                .descriptor = descriptor,
                                .modified_at = status.st_mtim,
                                .changed_at = status.st_ctim};
    platform_fence(mapping->data + mapping->size, slack_bytes(mapping));
    return true;
}

bool mapping_open(struct mapping *mapping, const char *path, struct error *err) {
    *mapping = (struct mapping){0};
    const int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0) {
        const int cause = errno;
        struct stat status;
        if (cause == ENOENT && lstat(path, &status) == 0)
            return fail(err, "this is a symbolic link to a file that does not exist");
        return fail(err, "%s", strerror(cause));
    }
    const bool mapped = map_descriptor(mapping, descriptor, err);
    if (!mapping->data)
        close(descriptor);
    return mapped;
}

void mapping_close(struct mapping *mapping) {
    if (mapping->data) {
        platform_unfence(mapping->data + mapping->size, slack_bytes(mapping));
        munmap((void *)mapping->data, mapping->size);
        close(mapping->descriptor);
    }
    *mapping = (struct mapping){0};
}

void mapping_release(const struct mapping *mapping, const uint8_t *start, size_t bytes) {
    const size_t at = (size_t)(start - mapping->data), first = at - min_size(at, FAULT_REACH_BYTES);
    const size_t end = min_size(at + bytes + FAULT_REACH_BYTES, mapping->size);
    platform_drop_file_pages(mapping->data + first, end - first);
}

static bool is_same_time(struct timespec a, struct timespec b) {
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

enum mapping_state mapping_state(const struct mapping *mapping) {
    struct stat status;
    if (fstat(mapping->descriptor, &status) != 0 || (size_t)status.st_size != mapping->size ||
        !is_same_time(status.st_mtim, mapping->modified_at))
        return MAPPING_MODIFIED;
    return is_same_time(status.st_ctim, mapping->changed_at) ? MAPPING_INTACT : MAPPING_TOUCHED;
}

bool mapping_copy(const struct mapping *mapping, const uint8_t *start, size_t bytes, void *out) {
    for (size_t done = 0; done < bytes;) {
        const ssize_t got = pread(mapping->descriptor, (char *)out + done, bytes - done,
                                  start + done - mapping->data);
        if (got == 0 || (got < 0 && errno != EINTR))
            return false;
        done += got > 0 ? (size_t)got : 0;
    }
    return true;
}
