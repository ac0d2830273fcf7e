#include "engine/base/atomic_file.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/platform.h"

static bool fail_writing(const struct atomic_file *file, struct error *err) {
    return fail(err, "cannot write %s: %s", buffer_text(&file->path), strerror(errno));
}

/* The length of a path up to and with its last slash. */
static int folder_size(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash + 1 - path) : 0;
}

static bool create_unnamed(struct atomic_file *file) {
    struct buffer folder = {0};
    buffer_printf(&folder, "%.*s.", folder_size(file->path.data), file->path.data);
    const int descriptor = folder.failed ? -1 : platform_open_unnamed(folder.data);
    buffer_free(&folder);
    if (descriptor >= 0 && !(file->stream = fdopen(descriptor, "wb")))
        close(descriptor);
    return file->stream;
}

/* Names the stream that there is, or else opens one. */
static bool create_temporary(struct atomic_file *file, struct error *err) {
    struct buffer name = {0};
    /* Not mkstemp, whose files ignore the umask. */
    for (unsigned attempt = 0; attempt < 100; attempt++) {
        buffer_truncate(&name, 0);
        buffer_printf(&name, "%.*sshoal-%ld-%u.tmp", folder_size(file->path.data), file->path.data,
                      (long)getpid(), attempt);
        if (name.failed)
            break;
        if (file->stream ? platform_give_name(fileno(file->stream), name.data)
                         : (file->stream = fopen(name.data, "wbx")) != NULL) {
            file->temporary_path = name;
            return true;
        }
        if (errno != EEXIST)
            break;
    }
    fail_writing(file, err);
    buffer_free(&name);
    return false;
}

bool atomic_file_open(struct atomic_file *file, const char *path, struct error *err) {
    *file = (struct atomic_file){0};
    if (!*path)
        return fail(err, "the name of the file to write is empty");
    struct stat status;
    const bool exists = stat(path, &status) == 0;
    if (!exists && errno != ENOENT)
        return fail(err, "cannot write %s: %s", path, strerror(errno));
    if (exists && !S_ISREG(status.st_mode))
        return fail(err, "cannot write %s: it is a %s; name a file", path,
                    S_ISDIR(status.st_mode) ? "folder" : "pipe or a device");
    buffer_append_text(&file->path, path);
    if (file->path.failed)
        return fail_no_memory(err);
    if (!create_unnamed(file) && !create_temporary(file, err))
        return false;
    if (lstat(path, &status) == 0 && S_ISREG(status.st_mode)) /* not every file system has modes */
        fchmod(fileno(file->stream), status.st_mode & (S_IRWXU | S_IRWXG | S_IRWXO));
    return true;
}

bool atomic_file_follow_links(const char *path, struct buffer *target, struct error *err) {
    buffer_append_text(target, path);
    char link[PATH_MAX];
    struct stat status;
    /* A loop, a pipe, or a link that the system forbids following, is left for opening to report.
     */
    while (!target->failed &&
           (stat(buffer_text(target), &status) == 0 ? S_ISREG(status.st_mode) : errno == ENOENT)) {
        const ssize_t size = readlink(buffer_text(target), link, sizeof link);
        if (size <= 0)
            break;
        buffer_truncate(target, link[0] == '/' ? 0 : (size_t)folder_size(buffer_text(target)));
        buffer_append(target, link, (size_t)size);
    }
    return !target->failed || fail_no_memory(err);
}

bool atomic_file_write(struct atomic_file *file, const void *bytes, size_t size,
                       struct error *err) {
    return size == 0 || fwrite(bytes, size, 1, file->stream) == 1 || fail_writing(file, err);
}

bool atomic_file_commit(struct atomic_file *file, struct error *err) {
    if (fflush(file->stream) != 0 || (!file->may_tear && fsync(fileno(file->stream)) != 0))
        return fail_writing(file, err);
    if (!file->temporary_path.data && !create_temporary(file, err))
        return false;
    if (rename(file->temporary_path.data, file->path.data) != 0)
        return fail_writing(file, err);
    buffer_free(&file->temporary_path);
    return true;
}

void atomic_file_close(struct atomic_file *file) {
    if (file->stream)
        fclose(file->stream);
    if (file->temporary_path.data)
        unlink(file->temporary_path.data);
    buffer_free(&file->temporary_path);
    buffer_free(&file->path);
    file->stream = NULL;
}
