/* Downloads one file, which gets its name only once it is whole and checked. */
#pragma once

#include "master/hub/listing.h"

struct download_site {
    struct client *client; /* not used if the listing is local */
    const char *repository;
    const struct listing *listing;
    const char *folder; /* which the caller has locked */
    const struct observer *observer;
};

bool download_is_done(const char *folder, const struct remote_file *file);

/* Puts a link to a sound copy in the file's place, where the file system has links. */
MUST_CHECK bool download_link(const struct download_site *site, const struct remote_file *file,
                              const char *copy, struct error *err);

/* Links to another program's copy of the file, if there is a sound one. Having none is no error. */
MUST_CHECK bool download_borrow(const struct download_site *site, const struct remote_file *file,
                                struct error *err);

/* Fails if what is missing of these files would not fit on the disk. */
MUST_CHECK bool download_check_space(const char *folder, const struct remote_file *files,
                                     size_t count, struct error *err);

/* Makes a request for the file. It needs no URL. */
MUST_CHECK bool download_range(const struct download_site *site, const struct remote_file *file,
                               struct request request, struct error *err);

/* Goes on from what an earlier attempt left, if a hash will show that the two fit together. */
MUST_CHECK bool download_file(const struct download_site *site, const struct remote_file *file,
                              struct error *err);
