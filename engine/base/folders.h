/* Folders on disk. */
#pragma once

#include <sys/types.h>

#include "engine/base/buffer.h"

/* Makes the folder and those above it, where they are missing. Another process may do so too. */
MUST_CHECK bool folders_make(const char *folder, mode_t mode, struct error *err);

/* Appends the path of Shoal's folder in the user's cache. It need not exist yet. */
MUST_CHECK bool folders_find_cache(struct buffer *path, struct error *err);
