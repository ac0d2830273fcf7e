#include "proto/mesh.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/clock.h"
#include "engine/base/doorbell.h"
#include "engine/base/platform.h"
#include "engine/base/thread.h"
#include "kernels/numbers.h"

#define MAX_CONNECT_S 2.5 /* a lost SYN is sent again after a second */
enum { BEATS_PER_SILENCE = 5, MAX_SPARE_HANDSHAKES = 32 };

struct arrived {
    struct arrived *next;
    struct buffer message;
};

struct peer_link {
    struct peer_invitation invitation;
    enum { PEER_CONNECTING, PEER_UP, PEER_DOWN } state;
    char cause[sizeof(struct link_status){0}.cause];
    struct peer_stream stream;
    struct arrived *first, *last;
    size_t arrived_bytes;
    unsigned n_silent_beats;
};

struct mesh {
    struct peers peers;
    struct thread thread;
    struct doorbell *chores; /* for its own thread */
    struct doorbell *news;   /* for the one that watches */

    pthread_mutex_t lock; /* for what follows */
    bool is_stopping, has_news;
    struct peer_link *links[MAX_PEERS]; /* by peer */
    size_t n_places;                    /* beyond which all of those are NULL */
    double silence_s, beat_at;
    int port;                 /* the listening socket, or -1 */
    double connect_deadline;  /* 0 unless it is connecting */
    struct buffer handshakes; /* of struct peer_handshake, the oldest first */
};

static void announce(struct mesh *mesh) {
    if (!mesh->has_news)
        doorbell_ring(mesh->news);
    mesh->has_news = true;
}

static void note_cause(struct peer_link *link, const char *cause) {
    snprintf(link->cause, sizeof link->cause, "%.*s", (int)sizeof link->cause - 1, cause);
}

/* The socket is closed later, since another thread may be polling it. */
static void take_down(struct mesh *mesh, struct peer_link *link, const char *cause) {
    shutdown(link->stream.socket, SHUT_RDWR);
    link->state = PEER_DOWN;
    note_cause(link, cause);
    announce(mesh);
}

static bool pop_message(struct peer_link *link, struct buffer *message) {
    struct arrived *arrived = link->first;
    if (!arrived)
        return false;
    link->first = arrived->next;
    link->arrived_bytes -= arrived->message.size;
    buffer_free(message);
    *message = arrived->message;
    free(arrived);
    return true;
}

static void clear_link(struct peer_link *link) {
    struct buffer message = {0};
    while (pop_message(link, &message))
        buffer_free(&message);
    peer_stream_clear(&link->stream);
    sodium_memzero(&link->invitation, sizeof link->invitation);
}

static bool push_messages(struct peer_link *link, struct error *err) {
    for (;;) {
        struct buffer message = {0};
        if (!peer_stream_take(&link->stream, &message, err))
            return false;
        if (message.size == 0)
            return link->arrived_bytes <= PEER_MAX_BYTES ||
                   fail(err, "too much is waiting to be used");
        struct arrived *arrived = malloc(sizeof *arrived);
        if (!arrived) {
            buffer_free(&message);
            return fail_no_memory(err);
        }
        *arrived = (struct arrived){.message = message};
        *(link->first ? &link->last->next : &link->first) = arrived;
        link->last = arrived;
        link->arrived_bytes += message.size;
    }
}

/* Returns whether there may be more. */
static bool read_link(struct mesh *mesh, struct peer_link *link) {
    struct error err;
    size_t n_read;
    if (!peer_stream_read(&link->stream, &n_read, &err) || !push_messages(link, &err))
        take_down(mesh, link, err.message);
    if (n_read > 0)
        link->n_silent_beats = 0;
    return n_read > 0 && link->state == PEER_UP;
}

static struct peer_link *link_in(const struct mesh *mesh, uint32_t peer, unsigned state) {
    struct peer_link *link = peer < MAX_PEERS ? mesh->links[peer] : NULL;
    return link && link->state == state ? link : NULL;
}

/* Handshakes. */

static struct peer_handshake *handshake_at(const struct mesh *mesh, size_t index) {
    return &BUFFER_ITEMS(&mesh->handshakes, struct peer_handshake)[index];
}

static size_t count_handshakes(const struct mesh *mesh) {
    return BUFFER_COUNT(&mesh->handshakes, struct peer_handshake);
}

static void drop_handshake(struct mesh *mesh, size_t index) {
    struct peer_handshake *handshake = handshake_at(mesh, index);
    peer_stream_clear(&handshake->stream);
    memmove(handshake, handshake + 1, (count_handshakes(mesh) - index - 1) * sizeof *handshake);
    buffer_truncate(&mesh->handshakes, mesh->handshakes.size - sizeof *handshake);
}

static void keep_handshake(struct mesh *mesh, struct peer_handshake *handshake) {
    buffer_append(&mesh->handshakes, handshake, sizeof *handshake);
    if (mesh->handshakes.failed)
        peer_stream_clear(&handshake->stream);
}

static void note_dial(struct peer_link *link, const char *cause) {
    struct error text;
    error_set(&text, "%s: %s", address_url(&link->invitation.address).text, cause);
    note_cause(link, text.message);
}

static void dial(struct mesh *mesh, struct peer_link *link) {
    struct peer_handshake handshake;
    struct error err = {"no answer"};
    if (peer_handshake_dial(&handshake, &link->invitation, &err))
        keep_handshake(mesh, &handshake);
    else
        peer_stream_clear(&handshake.stream);
    note_dial(link, err.message);
}

/* Strangers make way for newer connections, so they cannot use up the places. */
static void accept_dialer(struct mesh *mesh) {
    const int socket = mesh->port < 0 ? -1 : accept(mesh->port, NULL, NULL);
    if (socket < 0)
        return;
    if (count_handshakes(mesh) >= 2 * mesh->n_places + MAX_SPARE_HANDSHAKES) {
        size_t oldest = 0;
        while (handshake_at(mesh, oldest)->is_dialled)
            oldest++;
        drop_handshake(mesh, oldest);
    }
    struct peer_handshake handshake;
    peer_handshake_accept(&handshake, socket);
    keep_handshake(mesh, &handshake);
}

static size_t list_open(const struct mesh *mesh, const struct peer_invitation **open) {
    size_t count = 0;
    for (uint32_t peer = 0; peer < mesh->n_places; peer++)
        if (link_in(mesh, peer, PEER_CONNECTING))
            open[count++] = &mesh->links[peer]->invitation;
    return count;
}

static void bring_up(struct mesh *mesh, struct peer_link *link, struct peer_stream *stream) {
    struct error err;
    link->stream = *stream;
    *stream = (struct peer_stream){.socket = -1};
    link->state = PEER_UP;
    if (!push_messages(link, &err))
        take_down(mesh, link, err.message);
}

/* Returns whether it goes on. */
static bool advance_handshake(struct mesh *mesh, struct peer_handshake *handshake) {
    const struct peer_invitation *open[MAX_PEERS];
    struct error err;
    if (handshake->invitation && !link_in(mesh, handshake->invitation->peer, PEER_CONNECTING))
        return false;
    const bool ok = peer_handshake_advance(handshake, open, list_open(mesh, open), &err);
    if (!ok && handshake->is_dialled)
        note_dial(mesh->links[handshake->invitation->peer], err.message);
    if (ok && handshake->is_done)
        bring_up(mesh, mesh->links[handshake->invitation->peer], &handshake->stream);
    return ok && !handshake->is_done;
}

static void close_port(struct mesh *mesh) {
    if (mesh->port >= 0)
        close(mesh->port);
    mesh->port = -1;
}

static void give_up_handshakes(struct mesh *mesh) {
    while (count_handshakes(mesh) > 0)
        drop_handshake(mesh, count_handshakes(mesh) - 1);
    for (uint32_t peer = 0; peer < mesh->n_places; peer++)
        if (link_in(mesh, peer, PEER_CONNECTING))
            mesh->links[peer]->state = PEER_DOWN;
    mesh->connect_deadline = 0;
}

static void tend_handshakes(struct mesh *mesh, double now) {
    const struct peer_invitation *open[MAX_PEERS];
    accept_dialer(mesh);
    for (size_t i = count_handshakes(mesh); i-- > 0;)
        if (!advance_handshake(mesh, handshake_at(mesh, i)))
            drop_handshake(mesh, i);
    if (list_open(mesh, open) > 0 && now < mesh->connect_deadline)
        return;
    give_up_handshakes(mesh);
    close_port(mesh);
    announce(mesh);
}

/* The mesh's own thread. */

/* Silence is counted in beats, so that a pause of this process does not count against the peer. */
static void tend_link(struct mesh *mesh, struct peer_link *link, bool is_beat) {
    struct error err;
    const bool beats = is_beat && !peer_stream_has_unsent(&link->stream);
    if (beats ? !peer_stream_send(&link->stream, "", 0, &err)
              : !peer_stream_flush(&link->stream, &err))
        take_down(mesh, link, err.message);
    else if (is_beat || link->invitation.is_read_ahead)
        read_link(mesh, link);
    if (link->first)
        announce(mesh);
    if (link->state == PEER_UP && is_beat && link->n_silent_beats++ > BEATS_PER_SILENCE)
        take_down(mesh, link, "it went silent");
}

static void watch_socket(struct buffer *descriptors, int socket, bool reads, bool writes) {
    if (reads || writes)
        BUFFER_PUSH(descriptors, struct pollfd, .fd = socket,
                    .events = (short)((reads ? POLLIN : 0) | (writes ? POLLOUT : 0)));
}

/* Returns when it is to be called again at the latest. */
static double tend(struct mesh *mesh, struct buffer *descriptors) {
    const double now = clock_seconds();
    const bool is_beat = now >= mesh->beat_at;
    if (is_beat)
        mesh->beat_at = now + mesh->silence_s / BEATS_PER_SILENCE;
    if (mesh->connect_deadline > 0)
        tend_handshakes(mesh, now);
    double next = mesh->connect_deadline > 0 ? mesh->connect_deadline : INFINITY;
    watch_socket(descriptors, mesh->port, mesh->connect_deadline > 0, false);
    for (size_t i = 0; i < count_handshakes(mesh); i++) {
        const struct peer_stream *stream = &handshake_at(mesh, i)->stream;
        watch_socket(descriptors, stream->socket, true, peer_stream_has_unsent(stream));
    }
    for (uint32_t peer = 0; peer < mesh->n_places; peer++) {
        struct peer_link *link = link_in(mesh, peer, PEER_UP);
        if (link)
            tend_link(mesh, link, is_beat);
        if (!link || link->state != PEER_UP)
            continue;
        watch_socket(descriptors, link->stream.socket, link->invitation.is_read_ahead,
                     peer_stream_has_unsent(&link->stream));
        next = fmin(next, mesh->beat_at);
    }
    return next;
}

static void *run(void *argument) {
    struct mesh *mesh = argument;
    struct buffer descriptors = {0};
    platform_name_thread("links");
    pthread_mutex_lock(&mesh->lock);
    while (!mesh->is_stopping) {
        doorbell_reset(mesh->chores);
        buffer_truncate(&descriptors, 0);
        watch_socket(&descriptors, doorbell_descriptor(mesh->chores), true, false);
        const double wait_s = tend(mesh, &descriptors) - clock_seconds();
        pthread_mutex_unlock(&mesh->lock);
        poll(BUFFER_ITEMS(&descriptors, struct pollfd), BUFFER_COUNT(&descriptors, struct pollfd),
             (int)ceil(fmin(fmax(wait_s, 0), 60) * 1000));
        pthread_mutex_lock(&mesh->lock);
    }
    pthread_mutex_unlock(&mesh->lock);
    buffer_free(&descriptors);
    return NULL;
}

/* The callers' threads. */

static bool send_message(struct peers *peers, uint32_t peer, const void *bytes, size_t size) {
    struct mesh *mesh = (struct mesh *)peers;
    struct error err;
    pthread_mutex_lock(&mesh->lock);
    struct peer_link *link = link_in(mesh, peer, PEER_UP);
    const bool is_sent = link && peer_stream_send(&link->stream, bytes, size, &err);
    if (link && !is_sent)
        take_down(mesh, link, err.message);
    const bool has_rest = is_sent && peer_stream_has_unsent(&link->stream);
    pthread_mutex_unlock(&mesh->lock);
    if (has_rest)
        doorbell_ring(mesh->chores);
    return is_sent;
}

static enum arrival receive_message(struct peers *peers, uint32_t peer, struct buffer *message) {
    struct mesh *mesh = (struct mesh *)peers;
    pthread_mutex_lock(&mesh->lock);
    struct peer_link *link = peer < MAX_PEERS ? mesh->links[peer] : NULL;
    while (link && link->state == PEER_UP && !link->first && read_link(mesh, link))
        continue;
    const enum arrival arrival = link && pop_message(link, message) ? ARRIVED
                                 : link && link->state == PEER_UP   ? NOT_YET
                                                                    : LINK_IS_DOWN;
    pthread_mutex_unlock(&mesh->lock);
    return arrival;
}

static void watch_peers(struct peers *peers, const uint32_t *awaited, size_t n_awaited,
                        struct buffer *descriptors) {
    struct mesh *mesh = (struct mesh *)peers;
    pthread_mutex_lock(&mesh->lock);
    if (mesh->has_news)
        doorbell_reset(mesh->news);
    mesh->has_news = false;
    if (n_awaited == 0 && mesh->connect_deadline == 0)
        announce(mesh);
    for (size_t i = 0; i < n_awaited; i++) {
        const struct peer_link *link = link_in(mesh, awaited[i], PEER_UP);
        if (!link || link->first)
            announce(mesh);
        else
            watch_socket(descriptors, link->stream.socket, !link->invitation.is_read_ahead, false);
    }
    pthread_mutex_unlock(&mesh->lock);
    watch_socket(descriptors, doorbell_descriptor(mesh->news), true, false);
}

static void free_peers(struct peers *peers) {
    mesh_free((struct mesh *)peers);
}

struct mesh *mesh_new(struct error *err) {
    static const struct peers_ops ops = {
        .free = free_peers, .send = send_message, .receive = receive_message, .watch = watch_peers};
    struct mesh *mesh = calloc(1, sizeof *mesh);
    if (!mesh) {
        error_set(err, "out of memory");
        return NULL;
    }
    mesh->peers.ops = &ops;
    mesh->port = -1;
    pthread_mutex_init(&mesh->lock, NULL);
    if ((sodium_init() >= 0 || fail(err, "cannot start libsodium")) &&
        (mesh->chores = doorbell_new(err)) && (mesh->news = doorbell_new(err)) &&
        thread_start(&mesh->thread, run, mesh, err))
        return mesh;
    mesh_free(mesh);
    return NULL;
}

void mesh_free(struct mesh *mesh) {
    if (!mesh)
        return;
    pthread_mutex_lock(&mesh->lock);
    mesh->is_stopping = true;
    pthread_mutex_unlock(&mesh->lock);
    if (mesh->chores)
        doorbell_ring(mesh->chores);
    thread_join(&mesh->thread);
    give_up_handshakes(mesh);
    close_port(mesh);
    for (size_t peer = 0; peer < mesh->n_places; peer++) {
        if (mesh->links[peer])
            clear_link(mesh->links[peer]);
        free(mesh->links[peer]);
    }
    buffer_free(&mesh->handshakes);
    doorbell_free(mesh->chores);
    doorbell_free(mesh->news);
    pthread_mutex_destroy(&mesh->lock);
    free(mesh);
}

struct peers *mesh_peers(struct mesh *mesh) {
    return &mesh->peers;
}

static bool open_port(struct mesh *mesh, struct address *address) {
    struct sockaddr *name = (struct sockaddr *)&address->socket;
    mesh->port = socket(name->sa_family, SOCK_STREAM, 0);
    return mesh->port >= 0 && fcntl(mesh->port, F_SETFL, O_NONBLOCK) == 0 &&
           fcntl(mesh->port, F_SETFD, FD_CLOEXEC) == 0 &&
           setsockopt(mesh->port, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
           bind(mesh->port, name, address->size) == 0 && listen(mesh->port, SOMAXCONN) == 0 &&
           getsockname(mesh->port, name, &address->size) == 0;
}

bool mesh_listen(struct mesh *mesh, const struct address *address, uint16_t *port,
                 struct error *err) {
    struct address bound = *address;
    pthread_mutex_lock(&mesh->lock);
    give_up_handshakes(mesh);
    close_port(mesh);
    const bool ok = open_port(mesh, &bound) || fail(err, "cannot listen on %s: %s",
                                                    address_url(address).text, strerror(errno));
    if (!ok)
        close_port(mesh);
    pthread_mutex_unlock(&mesh->lock);
    *port = ok ? address_port(&bound) : 0;
    return ok;
}

static bool invite(struct mesh *mesh, const struct peer_invitation *invitation, struct error *err) {
    if (invitation->peer >= MAX_PEERS || link_in(mesh, invitation->peer, PEER_CONNECTING))
        return fail(err, "there cannot be a link to peer %u", invitation->peer);
    struct peer_link **link = &mesh->links[invitation->peer];
    if (*link)
        clear_link(*link);
    else if (!(*link = malloc(sizeof **link)))
        return fail_no_memory(err);
    **link = (struct peer_link){
        .invitation = *invitation, .state = PEER_CONNECTING, .stream = {.socket = -1}};
    mesh->n_places = max_size(mesh->n_places, invitation->peer + 1);
    if (invitation->address.size > 0)
        dial(mesh, *link);
    return true;
}

bool mesh_connect(struct mesh *mesh, const struct peer_invitation *invitations, size_t count,
                  double silence_s, struct error *err) {
    if (!(silence_s >= 0.1 && silence_s <= 1e6))
        return fail(err, "a link cannot be allowed %g s of silence", silence_s);
    bool ok = true;
    pthread_mutex_lock(&mesh->lock);
    give_up_handshakes(mesh);
    for (size_t i = 0; ok && i < count; i++)
        ok = invite(mesh, &invitations[i], err);
    mesh->silence_s = silence_s;
    mesh->connect_deadline = clock_seconds() + mesh_connect_seconds(silence_s);
    pthread_mutex_unlock(&mesh->lock);
    doorbell_ring(mesh->chores);
    return ok;
}

bool mesh_is_connecting(struct mesh *mesh) {
    pthread_mutex_lock(&mesh->lock);
    const bool is_connecting = mesh->connect_deadline > 0;
    pthread_mutex_unlock(&mesh->lock);
    return is_connecting;
}

double mesh_connect_seconds(double silence_s) {
    return fmin(silence_s, MAX_CONNECT_S);
}

void mesh_describe(struct mesh *mesh, struct buffer *statuses) {
    pthread_mutex_lock(&mesh->lock);
    for (uint32_t peer = 0; peer < mesh->n_places; peer++) {
        const struct peer_link *link = mesh->links[peer];
        if (!link)
            continue;
        struct link_status status = {.peer = peer, .is_up = link->state == PEER_UP};
        if (!status.is_up)
            memcpy(status.cause, link->cause, sizeof status.cause);
        buffer_append(statuses, &status, sizeof status);
    }
    pthread_mutex_unlock(&mesh->lock);
}
