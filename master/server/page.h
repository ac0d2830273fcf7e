/* The files of the web page, which the build puts into the program. */
#pragma once

#include <stddef.h>

struct page_file {
    const char *name;
    size_t size;
    const unsigned char *bytes;
};

extern const struct page_file page_files[]; /* ends with {0} */
