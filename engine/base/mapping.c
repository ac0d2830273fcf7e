#include "engine/base/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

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
    *mapping = (struct mapping){data, (size_t)status.st_size};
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
    close(descriptor);
    return mapped;
}

void mapping_close(struct mapping *mapping) {
    if (mapping->data)
        munmap((void *)mapping->data, mapping->size);
    *mapping = (struct mapping){0};
}
