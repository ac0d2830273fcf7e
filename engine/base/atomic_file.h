/* A file that appears whole or not at all: it is written in its folder, without a name where the
 * system allows that, and then renamed. It keeps the permissions of a file that it replaces. A
 * symbolic link is replaced, not followed. */
#pragma once

#include <stdio.h>

#include "engine/base/buffer.h"

/* What a killed process may leave in the folder, as a pattern for fnmatch. */
#define ATOMIC_FILE_LEFTOVERS "shoal-*.tmp"

struct atomic_file {
    FILE *stream;
    struct buffer path, temporary_path;
    bool may_tear; /* if set before the commit, that does not wait for the disk */
};

/* Close the file even if this fails. Messages name the path. */
MUST_CHECK bool atomic_file_open(struct atomic_file *file, const char *path, struct error *err);
MUST_CHECK bool atomic_file_write(struct atomic_file *file, const void *bytes, size_t size,
                                  struct error *err);
MUST_CHECK bool atomic_file_commit(struct atomic_file *file, struct error *err);

/* Without a commit, the path is left as it was. Accepts `{0}`. */
void atomic_file_close(struct atomic_file *file);

/* For a path that the user chose: fills the empty `target` with where its links lead, which need
 * not exist. Free it even if this fails. */
MUST_CHECK bool atomic_file_follow_links(const char *path, struct buffer *target,
                                         struct error *err);
