/* The files that Hugging Face's tools and llama.cpp have downloaded. These are only ever read.
 *
 *     models--OWNER--NAME/blobs/ID                 a file, named by the id that the hub lists
 *     models--OWNER--NAME/snapshots/COMMIT/PATH    a link to it, or the file where links fail
 *     models--OWNER--NAME/refs/main                holds the COMMIT that was seen last
 *     OWNER_NAME_PATH                              llama.cpp's, before it took to the layout above
 */
#pragma once

#include "master/hub/cache.h"

/* Appends a `struct cache_path` for each place where a copy of the file may be. Where the file has
 * a SHA-256, some of them may hold another version of it. */
void other_caches_find(const char *repository, const struct listing *listing,
                       const struct remote_file *file, struct buffer *paths);

/* For when the hub does not answer: appends a `struct listing` for each set of the repository's
 * files. Clear each of them. */
void other_caches_list(const char *repository, struct buffer *listings);
