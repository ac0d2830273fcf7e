/* One end of the direct links, as the master sets it up: a worker's device, or one of its own. A
 * call takes its turn among the device's steps. A failure is the device's, but a link that cannot
 * be had is none. */
#pragma once

#include "master/cluster/link/remote_device.h"
#include "proto/mesh.h"

/* Set the first two, and leave the rest zero. */
struct link_end {
    struct device *device;
    struct meanwhile meanwhile; /* for the waits on a worker */
    struct mesh *mesh;          /* the device's, if that is in this process */
    bool has_opened;            /* the first time drops the links of earlier plans */
    struct address address;     /* as the master knows it, with the port that is open, or with 0 */
    char port_failure[160];
};

/* Before each connect. */
MUST_CHECK bool link_end_open(struct link_end *end, struct error *err);
/* Does not wait for the links. */
MUST_CHECK bool link_end_connect(struct link_end *end, const struct peer_invitation *invitations,
                                 size_t count, double silence_s, struct error *err);
/* Waits for them, and appends a `struct link_status` for each that it ever had. */
MUST_CHECK bool link_end_query(struct link_end *end, struct buffer *statuses, struct error *err);

/* Appends the floats that a worker has handed on under that tag. */
MUST_CHECK bool link_end_recall(struct link_end *end, uint64_t tag, struct buffer *values,
                                struct error *err);
