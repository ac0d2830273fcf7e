/* What a worker tells the LAN about itself, in a TXT record. The tag lets a master skip the workers
 * of other key pairs, and tells nobody else anything. It can be copied, so it proves nothing: the
 * handshake remains the check. See docs/reference/discovery.md. */
#pragma once

#include <netinet/in.h>

#include "proto/keys.h"

struct announcement {
    char id[17];                    /* random, and new at each start */
    char tag[33];                   /* a hash of the id that takes a key of the pair to make */
    char address[INET6_ADDRSTRLEN]; /* the one that it listens on; empty if that is all of them */
};

/* Gives it a new id and that id's tag. */
MUST_CHECK bool announcement_sign(struct announcement *announcement, const struct keys *keys,
                                  struct error *err);
/* With either key of the pair. */
bool announcement_matches(const struct announcement *announcement, const struct keys *keys);
