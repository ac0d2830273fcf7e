/* The files of a repository, at the newest commit of its main branch. `{0}` is an empty listing. */
#pragma once

#include "master/hub/client.h"

struct remote_file {
    char *path;       /* in the repository */
    const char *name; /* the end of `path`: safe as a path within a folder, and never hidden */
    uint64_t bytes;
    char id[65];     /* of its contents, in hex */
    bool has_sha256; /* `id` is that, as it is for every large file */
};

enum { COMMIT_DIGITS = 40 };

struct listing {
    char commit[COMMIT_DIGITS + 1];
    bool is_local;           /* it is of another program's cache, and not of the hub */
    struct buffer files_url; /* a file's URL is this and its escaped path; if local, its path */
    struct buffer files;     /* of struct remote_file */
};

/* Leaves out files whose paths are not safe. Clear the listing even if this fails. */
MUST_CHECK bool listing_fetch(struct listing *listing, struct client *client,
                              const char *repository, struct error *err);
void listing_clear(struct listing *listing);

/* Leaves out a path that is not safe. If memory runs out, `files` has failed. */
void listing_add(struct listing *listing, const char *path, uint64_t bytes, const char *id);
void listing_remove(struct listing *listing, const char *path);

/* Whether this is a hash as the hub writes them: Git's SHA-1, or a large file's SHA-256. */
bool listing_is_id(const char *text);

const struct remote_file *listing_files(const struct listing *listing, size_t *count);
const struct remote_file *listing_find(const struct listing *listing,
                                       const char *path); /* or NULL */
void listing_append_url(struct buffer *out, const struct listing *listing,
                        const struct remote_file *file);
