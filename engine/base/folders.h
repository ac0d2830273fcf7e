/* Folders on disk. */
#pragma once

#include <sys/types.h>

#include "engine/base/error.h"

/* Makes the folder and those above it, where they are missing. Another process may do so too. */
MUST_CHECK bool folders_make(const char *folder, mode_t mode, struct error *err);
