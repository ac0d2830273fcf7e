#include "proto/peer_meeting.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/exec/peers.h"

enum { MAX_SPARE_HANDSHAKES = 32 };

static struct peer_handshake *handshake_at(const struct peer_meeting *meeting, size_t index) {
    return &BUFFER_ITEMS(&meeting->handshakes, struct peer_handshake)[index];
}

static size_t count_handshakes(const struct peer_meeting *meeting) {
    return BUFFER_COUNT(&meeting->handshakes, struct peer_handshake);
}

static struct peer_attempt *attempt_of(const struct peer_handshake *handshake) {
    return (struct peer_attempt *)handshake->invitation;
}

static void drop_handshake(struct peer_meeting *meeting, size_t index) {
    struct peer_handshake *handshake = handshake_at(meeting, index);
    peer_stream_clear(&handshake->stream);
    memmove(handshake, handshake + 1, (count_handshakes(meeting) - index - 1) * sizeof *handshake);
    buffer_truncate(&meeting->handshakes, meeting->handshakes.size - sizeof *handshake);
}

static void keep_handshake(struct peer_meeting *meeting, struct peer_handshake *handshake) {
    buffer_append(&meeting->handshakes, handshake, sizeof *handshake);
    if (meeting->handshakes.failed)
        peer_stream_clear(&handshake->stream);
}

void peer_meeting_clear(struct peer_meeting *meeting) {
    while (count_handshakes(meeting) > 0)
        drop_handshake(meeting, count_handshakes(meeting) - 1);
    buffer_free(&meeting->handshakes);
    if (meeting->attempts)
        sodium_memzero(meeting->attempts, meeting->n_attempts * sizeof *meeting->attempts);
    free(meeting->attempts);
    if (meeting->port >= 0)
        close(meeting->port);
    *meeting = (struct peer_meeting){.port = -1};
}

bool peer_meeting_listen(struct peer_meeting *meeting, const struct address *address,
                         uint16_t *port, struct error *err) {
    struct address bound = *address;
    struct sockaddr *name = (struct sockaddr *)&bound.socket;
    const int made = meeting->port = socket(bound.socket.ss_family, SOCK_STREAM, 0);
    *port = 0;
    if (made >= 0 && fcntl(made, F_SETFL, O_NONBLOCK) == 0 &&
        fcntl(made, F_SETFD, FD_CLOEXEC) == 0 &&
        setsockopt(made, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(made, name, bound.size) == 0 && listen(made, SOMAXCONN) == 0 &&
        getsockname(made, name, &bound.size) == 0) {
        *port = address_port(&bound);
        return true;
    }
    const char *cause = strerror(errno);
    peer_meeting_clear(meeting);
    return fail(err, "cannot listen on %s: %s", address_url(address).text, cause);
}

static void note_dial(struct peer_attempt *attempt, const char *cause) {
    error_set(&attempt->cause, "%s: %s", address_url(&attempt->invitation.address).text, cause);
}

static void dial(struct peer_meeting *meeting, struct peer_attempt *attempt) {
    struct peer_handshake handshake;
    struct error err = {"no answer"};
    if (peer_handshake_dial(&handshake, &attempt->invitation, &err))
        keep_handshake(meeting, &handshake);
    else
        peer_stream_clear(&handshake.stream);
    note_dial(attempt, err.message);
}

bool peer_meeting_begin(struct peer_meeting *meeting, const struct peer_invitation *invitations,
                        size_t count, struct error *err) {
    if (!(meeting->attempts = calloc(count + 1, sizeof *meeting->attempts)))
        return fail_no_memory(err);
    meeting->n_open = meeting->n_attempts = count;
    for (size_t i = 0; i < count; i++) {
        meeting->attempts[i].invitation = invitations[i];
        if (invitations[i].address.size > 0)
            dial(meeting, &meeting->attempts[i]);
    }
    return true;
}

/* Strangers make way for newer connections, so they cannot use up the places. */
static void accept_dialer(struct peer_meeting *meeting) {
    const int socket = meeting->port < 0 ? -1 : accept(meeting->port, NULL, NULL);
    if (socket < 0)
        return;
    if (count_handshakes(meeting) >= 2 * meeting->n_attempts + MAX_SPARE_HANDSHAKES) {
        size_t oldest = 0;
        while (handshake_at(meeting, oldest)->is_dialled)
            oldest++;
        drop_handshake(meeting, oldest);
    }
    struct peer_handshake handshake;
    peer_handshake_accept(&handshake, socket);
    keep_handshake(meeting, &handshake);
}

const struct peer_attempt *peer_meeting_advance(struct peer_meeting *meeting,
                                                struct peer_stream *stream) {
    const struct peer_invitation *open[MAX_PEERS];
    size_t n_open = 0;
    for (size_t i = 0; i < meeting->n_attempts; i++)
        if (!meeting->attempts[i].is_over)
            open[n_open++] = &meeting->attempts[i].invitation;
    accept_dialer(meeting);
    for (size_t i = count_handshakes(meeting); i-- > 0;) {
        struct peer_handshake *handshake = handshake_at(meeting, i);
        struct error err;
        if (handshake->invitation && attempt_of(handshake)->is_over) {
            drop_handshake(meeting, i);
        } else if (!peer_handshake_advance(handshake, open, n_open, &err)) {
            if (handshake->is_dialled)
                note_dial(attempt_of(handshake), err.message);
            drop_handshake(meeting, i);
        } else if (handshake->is_done) {
            struct peer_attempt *attempt = attempt_of(handshake);
            *stream = handshake->stream;
            handshake->stream = (struct peer_stream){.socket = -1};
            drop_handshake(meeting, i);
            attempt->is_over = true;
            meeting->n_open--;
            return attempt;
        }
    }
    return NULL;
}

void peer_meeting_watch(const struct peer_meeting *meeting, struct buffer *descriptors) {
    BUFFER_PUSH(descriptors, struct pollfd, .fd = meeting->port, .events = POLLIN);
    for (size_t i = 0; i < count_handshakes(meeting); i++) {
        const struct peer_stream *stream = &handshake_at(meeting, i)->stream;
        BUFFER_PUSH(descriptors, struct pollfd, .fd = stream->socket,
                    .events = peer_stream_has_unsent(stream) ? POLLIN | POLLOUT : POLLIN);
    }
}
