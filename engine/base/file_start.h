/* The first bytes of a file that has not been downloaded, by which its header can be checked. */
#pragma once

#include <stddef.h>

struct file_start {
    const char *path, *name; /* where they are, and what the whole file is called */
    size_t full_bytes;
};
