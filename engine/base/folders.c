#include "engine/base/folders.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool folders_make(const char *folder, mode_t mode, struct error *err) {
    char part[PATH_MAX];
    for (size_t length = 1; length <= strlen(folder); length++) {
        if (folder[length] != '/' && folder[length] != '\0')
            continue;
        snprintf(part, sizeof part, "%.*s", (int)length, folder);
        if (access(part, F_OK) != 0 && mkdir(part, mode) != 0 && errno != EEXIST)
            return fail(err, "cannot make the folder %s: %s", part, strerror(errno));
    }
    return true;
}

bool folders_find_cache(struct buffer *path, struct error *err) {
    const char *base = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (base && *base)
        buffer_printf(path, "%s/shoal", base);
    else if (home && *home)
        buffer_printf(path, "%s/.cache/shoal", home);
    else
        return fail(err, "there is no place for the cache; set XDG_CACHE_HOME to a folder");
    return !path->failed || fail_no_memory(err);
}
