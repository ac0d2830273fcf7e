/* What both ends of the wire agree on, beside the schema. See docs/internals/protocol.md. */
#pragma once

#include "engine/exec/device.h"
#include "proto/wire.pb-c.h"

enum {
    PROTOCOL_VERSION = 7,
    DEFAULT_PORT = 50052,
    LEASE_MS = 30000,
    MAX_WORKER_DEVICES = 16,

    /* Together they bound what those without the key can make a worker hold. */
    PART_BYTES = 128 << 10, /* a frame travels in parts of this size, and a last one of less */
    MAX_STRANGERS = 128,    /* connections that have brought no message yet */

    MAX_FRAMES = 8,
    MAX_FRAME_BYTES = 1 << 30,
    MAX_HEADER_BYTES = 1 << 20,
    MAX_ROLE_BYTES = 32 << 10,
    MAX_UNPACKED_BYTES = 8 << 20,

    CREDIT_REQUESTS = 64,
    CREDIT_BYTES = 16 << 20,
};

#define SAME_VERSION_ADVICE "install the same version on both"

/* Whether a lease with this much unanswered may send a request of `bytes` more. The first few may
 * have any size, so that steps never wait. */
static inline bool credit_allows(size_t n_unanswered, size_t unanswered_bytes, size_t bytes) {
    return n_unanswered < DEVICE_MAX_STEPS + DEVICE_MAX_TRANSFERS ||
           (n_unanswered < CREDIT_REQUESTS && unanswered_bytes + bytes <= CREDIT_BYTES);
}

static inline Wire__Version protocol_version(void) {
    Wire__Version version = WIRE__VERSION__INIT;
    version.protocol = PROTOCOL_VERSION;
    version.program = SHOAL_VERSION;
    return version;
}
