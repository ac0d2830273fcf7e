#include "proto/mesh.h"

#include <math.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/clock.h"
#include "engine/base/doorbell.h"
#include "engine/base/platform.h"
#include "engine/base/thread.h"
#include "kernels/numbers.h"
#include "proto/peer_meeting.h"

#define MAX_CONNECT_S 2.5 /* a lost SYN is sent again after a second */
enum { BEATS_PER_SILENCE = 5 };

struct arrived {
    struct arrived *next;
    struct buffer message;
};

struct peer_link {
    bool is_read_ahead;
    bool is_up;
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
    struct peer_meeting meeting;
    double connect_deadline; /* 0 unless it is connecting */
};

static void announce(struct mesh *mesh) {
    if (!mesh->has_news)
        doorbell_ring(mesh->news);
    mesh->has_news = true;
}

/* The socket is closed later, since another thread may be polling it. */
static void take_down(struct mesh *mesh, struct peer_link *link, const char *cause) {
    if (link->is_up)
        shutdown(link->stream.socket, SHUT_RDWR);
    link->is_up = false;
    snprintf(link->cause, sizeof link->cause, "%.*s", (int)sizeof link->cause - 1, cause);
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
    return n_read > 0 && link->is_up;
}

static struct peer_link *live_link(const struct mesh *mesh, uint32_t peer) {
    struct peer_link *link = peer < MAX_PEERS ? mesh->links[peer] : NULL;
    return link && link->is_up ? link : NULL;
}

static void end_meeting(struct mesh *mesh) {
    for (size_t i = 0; i < mesh->meeting.n_attempts; i++) {
        const struct peer_attempt *attempt = &mesh->meeting.attempts[i];
        if (!attempt->is_over)
            take_down(mesh, mesh->links[attempt->invitation.peer], attempt->cause.message);
    }
    peer_meeting_clear(&mesh->meeting);
    mesh->connect_deadline = 0;
}

static void tend_meeting(struct mesh *mesh, double now) {
    struct peer_stream stream;
    struct error err;
    for (const struct peer_attempt *made; (made = peer_meeting_advance(&mesh->meeting, &stream));) {
        struct peer_link *link = mesh->links[made->invitation.peer];
        link->stream = stream;
        link->is_up = true;
        if (!push_messages(link, &err))
            take_down(mesh, link, err.message);
    }
    if (mesh->meeting.n_open > 0 && now < mesh->connect_deadline)
        return;
    end_meeting(mesh);
    announce(mesh);
}

/* Silence is counted in beats, so that a pause of this process does not count against the peer. */
static void tend_link(struct mesh *mesh, struct peer_link *link, bool is_beat) {
    struct error err;
    const bool beats = is_beat && !peer_stream_has_unsent(&link->stream);
    if (beats ? !peer_stream_send(&link->stream, "", 0, &err)
              : !peer_stream_flush(&link->stream, &err))
        take_down(mesh, link, err.message);
    else if (is_beat || link->is_read_ahead)
        read_link(mesh, link);
    if (link->first)
        announce(mesh);
    if (link->is_up && is_beat && link->n_silent_beats++ > BEATS_PER_SILENCE)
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
        tend_meeting(mesh, now);
    double next = mesh->connect_deadline > 0 ? mesh->connect_deadline : INFINITY;
    if (mesh->connect_deadline > 0)
        peer_meeting_watch(&mesh->meeting, descriptors);
    for (uint32_t peer = 0; peer < mesh->n_places; peer++) {
        struct peer_link *link = live_link(mesh, peer);
        if (link)
            tend_link(mesh, link, is_beat);
        if (!link || !link->is_up)
            continue;
        watch_socket(descriptors, link->stream.socket, link->is_read_ahead,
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

static bool send_message(struct peers *peers, uint32_t peer, const void *bytes, size_t size) {
    struct mesh *mesh = (struct mesh *)peers;
    struct error err;
    pthread_mutex_lock(&mesh->lock);
    struct peer_link *link = live_link(mesh, peer);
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
    while (link && link->is_up && !link->first && read_link(mesh, link))
        continue;
    const enum arrival arrival = link && pop_message(link, message) ? ARRIVED
                                 : link && link->is_up              ? NOT_YET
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
        const struct peer_link *link = live_link(mesh, awaited[i]);
        if (!link || link->first)
            announce(mesh);
        else
            watch_socket(descriptors, link->stream.socket, !link->is_read_ahead, false);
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
    mesh->meeting.port = -1;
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
    peer_meeting_clear(&mesh->meeting);
    for (size_t peer = 0; peer < mesh->n_places; peer++) {
        if (mesh->links[peer])
            clear_link(mesh->links[peer]);
        free(mesh->links[peer]);
    }
    doorbell_free(mesh->chores);
    doorbell_free(mesh->news);
    pthread_mutex_destroy(&mesh->lock);
    free(mesh);
}

struct peers *mesh_peers(struct mesh *mesh) {
    return &mesh->peers;
}

bool mesh_listen(struct mesh *mesh, const struct address *address, uint16_t *port,
                 struct error *err) {
    pthread_mutex_lock(&mesh->lock);
    end_meeting(mesh);
    const bool ok = peer_meeting_listen(&mesh->meeting, address, port, err);
    pthread_mutex_unlock(&mesh->lock);
    return ok;
}

static bool check_peers(const struct peer_invitation *invitations, size_t count,
                        struct error *err) {
    bool is_invited[MAX_PEERS] = {false};
    for (size_t i = 0; i < count; i++) {
        const uint32_t peer = invitations[i].peer;
        if (peer >= MAX_PEERS || is_invited[peer])
            return fail(err, "there cannot be a link to peer %u", peer);
        is_invited[peer] = true;
    }
    return true;
}

static bool make_place(struct mesh *mesh, const struct peer_invitation *invitation,
                       struct error *err) {
    struct peer_link **link = &mesh->links[invitation->peer];
    if (*link)
        clear_link(*link);
    else if (!(*link = malloc(sizeof **link)))
        return fail_no_memory(err);
    **link =
        (struct peer_link){.is_read_ahead = invitation->is_read_ahead, .stream = {.socket = -1}};
    mesh->n_places = max_size(mesh->n_places, invitation->peer + 1);
    return true;
}

bool mesh_connect(struct mesh *mesh, const struct peer_invitation *invitations, size_t count,
                  double silence_s, struct error *err) {
    if (!(silence_s >= 0.1 && silence_s <= 1e6))
        return fail(err, "a link cannot be allowed %g s of silence", silence_s);
    bool ok = check_peers(invitations, count, err);
    pthread_mutex_lock(&mesh->lock);
    if (mesh->connect_deadline > 0)
        end_meeting(mesh);
    for (size_t i = 0; ok && i < count; i++)
        ok = make_place(mesh, &invitations[i], err);
    ok = ok && peer_meeting_begin(&mesh->meeting, invitations, count, err);
    mesh->silence_s = silence_s;
    mesh->beat_at = 0;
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
        struct link_status status = {.peer = peer, .is_up = link->is_up};
        if (!status.is_up)
            memcpy(status.cause, link->cause, sizeof status.cause);
        buffer_append(statuses, &status, sizeof status);
    }
    pthread_mutex_unlock(&mesh->lock);
}
