/* Tells users what they named when it is not a GGUF file, and what to do about it. */
#pragma once

#include "engine/base/mapping.h"

/* Fails unless the file starts with GGUF's magic number. */
MUST_CHECK bool identify_as_gguf(struct mapping file, struct error *err);

/* Fails if `path` is a file with something in it other than GGUF, so that a slip loses nothing. */
MUST_CHECK bool identify_as_replaceable(const char *path, struct error *err);

/* Fails if `path` is a folder. */
MUST_CHECK bool identify_as_file(const char *path, struct error *err);

/* Fails if the file is what a download left in its place: nothing, a web page, an LFS pointer. */
MUST_CHECK bool identify_as_downloaded(struct mapping file, struct error *err);
