#include "engine/base/atomic_file.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool fail_writing(const struct atomic_file *file, struct error *err) {
    return fail(err, "cannot write %s: %s", buffer_text(&file->path), strerror(errno));
}

static bool create_temporary(struct atomic_file *file, struct error *err) {
    struct buffer name = {0};
    /* Not mkstemp, whose files ignore the umask. */
    for (unsigned attempt = 0; attempt < 100; attempt++) {
        buffer_truncate(&name, 0);
        buffer_printf(&name, "%s.%ld-%u.tmp", buffer_text(&file->path), (long)getpid(), attempt);
        file->stream = name.failed ? NULL : fopen(name.data, "wbx");
        if (file->stream) {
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
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return fail(err, "cannot write %s: it is a %s; name a file", path,
                    S_ISDIR(status.st_mode) ? "folder" : "pipe or a device");
    buffer_append_text(&file->path, path);
    return file->path.failed ? fail_no_memory(err) : create_temporary(file, err);
}

bool atomic_file_write(struct atomic_file *file, const void *bytes, size_t size,
                       struct error *err) {
    return size == 0 || fwrite(bytes, size, 1, file->stream) == 1 || fail_writing(file, err);
}

bool atomic_file_commit(struct atomic_file *file, struct error *err) {
    if (fflush(file->stream) != 0 || fsync(fileno(file->stream)) != 0 ||
        rename(file->temporary_path.data, file->path.data) != 0)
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
