/* Whether a client has closed its connection, while nobody reads from it or writes to it. */
#pragma once

#include <poll.h>
#include <stdbool.h>

bool client_has_left(int socket);

/* The same for many at once: poll what the first gives, and pass each result to the second. */
struct pollfd client_watch(int socket);
bool client_is_gone(const struct pollfd *socket);
