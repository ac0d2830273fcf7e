#include "engine/base/atomic_file.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/platform.h"

static bool fail_writing(const struct atomic_file *file, struct error *err) {
    return fail(err, "cannot write %s: %s", buffer_text(&file->path), strerror(errno));
}

static bool create_unnamed(struct atomic_file *file) {
    struct buffer folder = {0};
    const char *path = file->path.data, *slash = strrchr(path, '/');
    buffer_printf(&folder, "%.*s.", slash ? (int)(slash + 1 - path) : 0, path);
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
        buffer_printf(&name, "%s.%ld-%u.tmp", buffer_text(&file->path), (long)getpid(), attempt);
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
    struct stat status;
    const bool exists = stat(path, &status) == 0;
    const bool is_usable =
        *path && (exists || errno == ENOENT); /* if not, say so before the work */
    if (exists && !S_ISREG(status.st_mode))
        return fail(err, "cannot write %s: it is a %s; name a file", path,
                    S_ISDIR(status.st_mode) ? "folder" : "pipe or a device");
    buffer_append_text(&file->path, path);
    if (file->path.failed)
        return fail_no_memory(err);
    return (is_usable && create_unnamed(file)) || create_temporary(file, err);
}

bool atomic_file_write(struct atomic_file *file, const void *bytes, size_t size,
                       struct error *err) {
    return size == 0 || fwrite(bytes, size, 1, file->stream) == 1 || fail_writing(file, err);
}

bool atomic_file_commit(struct atomic_file *file, struct error *err) {
    if (fflush(file->stream) != 0 || fsync(fileno(file->stream)) != 0)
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
