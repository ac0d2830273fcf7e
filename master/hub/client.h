/* HTTP requests to the hub, with redirects, deadlines and retries. For one thread. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/base/observer.h"

struct request {
    const char *url;
    uint64_t offset;   /* of the first byte wanted */
    uint64_t end;      /* of the bytes wanted; 0 for all the rest */
    bool is_resumable; /* otherwise each retry starts from byte 0 */
    /* Takes the body, in order. `offset` goes back to 0 when the body starts again. */
    bool (*receive)(void *context, uint64_t offset, const char *bytes, size_t size,
                    struct error *err);
    void *context;
};

struct client;

/* Takes its settings from the environment, and borrows the observer. */
struct client *client_new(const struct observer *observer, struct error *err);
void client_free(struct client *client);

const char *client_endpoint(const struct client *client); /* without a final slash */

/* Waits for as long as a busy server asks, within reason, and tells the observer so. */
MUST_CHECK bool client_get(struct client *client, const struct request *request, struct error *err);

/* The URL of the page that follows the last reply, or "". The next request invalidates it. */
const char *client_next_page(const struct client *client);
