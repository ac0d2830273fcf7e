/* Shuts down connections that have been idle for too long. Any thread may use it.
 *
 * libmicrohttpd's own timeout will not do with a thread for each connection: 0.9.75 spins through
 * its last second, and 1.0.1 cannot lift it while a request waits for the model. */
#pragma once

#include "engine/base/error.h"

struct idle_watch;
struct watched;

struct idle_watch *idle_watch_new(double timeout_s, struct error *err);
void idle_watch_free(struct idle_watch *watch); /* once it has no connection */

/* If memory runs out, it shuts the socket down and returns NULL, which the other two accept. */
struct watched *idle_watch_add(struct idle_watch *watch, int socket);
void idle_watch_remove(struct watched *connection); /* before its socket is closed */

/* Starts its time anew; or with `is_excused`, stops it until the next call. */
void idle_watch_touch(struct watched *connection, bool is_excused);
