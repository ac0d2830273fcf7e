#include "engine/base/folders.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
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
