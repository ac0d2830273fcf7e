/* One request, from its headers to the end of its reply: it takes the body, finds the model, runs
 * the route's handler, and sends, counts and logs the reply. */
#pragma once

#include <microhttpd.h>
#include <stdatomic.h>

#include "master/server/http/http.h"

enum { FAREWELL_S = 2 }; /* the time that a last reply gets to leave */

/* What those of a server share. */
struct exchanges {
    struct http_settings settings;
    struct reply_counts *reply_counts;
    pthread_mutex_t large_body_lock;
    atomic_size_t count, body_bytes;
};

/* libmicrohttpd's callbacks. The context is a `struct exchanges`, and a connection's own is its
 * `struct watched`. */
enum MHD_Result exchange_advance(void *context, struct MHD_Connection *connection, const char *path,
                                 const char *method, const char *version, const char *bytes,
                                 size_t *size, void **state);
void exchange_end(void *context, struct MHD_Connection *connection, void **state,
                  enum MHD_RequestTerminationCode reason);

int connection_socket(struct MHD_Connection *connection); /* or -1 */
