/* A file that appears whole or not at all: it is written in its folder, without a name where the
 * system allows that, and then renamed. */
#pragma once

#include <stdio.h>

#include "engine/base/buffer.h"

struct atomic_file {
    FILE *stream;
    struct buffer path, temporary_path;
};

/* Close the file even if this fails. Messages name the path. */
MUST_CHECK bool atomic_file_open(struct atomic_file *file, const char *path, struct error *err);
MUST_CHECK bool atomic_file_write(struct atomic_file *file, const void *bytes, size_t size,
                                  struct error *err);
MUST_CHECK bool atomic_file_commit(struct atomic_file *file, struct error *err);

/* Without a commit, the path is left as it was. Accepts `{0}`. */
void atomic_file_close(struct atomic_file *file);
