/* Downloads one file, which gets its name only once it is whole and checked. */
#pragma once

#include "master/hub/listing.h"

struct download_site {
    struct client *client;
    const struct listing *listing;
    const char *folder; /* which the caller has locked */
    const struct observer *observer;
};

bool download_is_done(const char *folder, const struct remote_file *file);

/* Goes on from what an earlier attempt left, if a hash will show that the two fit together. */
MUST_CHECK bool download_file(const struct download_site *site, const struct remote_file *file,
                              struct error *err);
