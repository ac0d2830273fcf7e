#include "master/server/http/idle_watch.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "engine/base/clock.h"
#include "engine/base/doorbell.h"
#include "engine/base/thread.h"

enum { ROUND_MS = 500 };

struct watched {
    struct idle_watch *watch;
    int socket;
    _Atomic double deadline;
    LIST_ENTRY(watched) links;
};

struct idle_watch {
    double timeout_s;
    struct doorbell *stop;
    struct thread thread;
    pthread_mutex_t lock;
    LIST_HEAD(, watched) connections;
};

static void *make_rounds(void *argument) {
    struct idle_watch *watch = argument;
    while (!doorbell_wait(watch->stop, ROUND_MS)) {
        const double now = clock_seconds();
        pthread_mutex_lock(&watch->lock);
        for (struct watched *each = LIST_FIRST(&watch->connections); each;
             each = LIST_NEXT(each, links))
            if (now > each->deadline)
                shutdown(each->socket, SHUT_RDWR);
        pthread_mutex_unlock(&watch->lock);
    }
    return NULL;
}

struct idle_watch *idle_watch_new(double timeout_s, struct error *err) {
    struct idle_watch *watch = malloc(sizeof *watch);
    if (watch)
        *watch = (struct idle_watch){
            .timeout_s = timeout_s, .stop = doorbell_new(err), .lock = PTHREAD_MUTEX_INITIALIZER};
    if (watch ? watch->stop && thread_start(&watch->thread, make_rounds, watch, err)
              : fail_no_memory(err))
        return watch;
    idle_watch_free(watch);
    return NULL;
}

void idle_watch_free(struct idle_watch *watch) {
    if (!watch)
        return;
    if (watch->stop)
        doorbell_ring(watch->stop);
    thread_join(&watch->thread);
    doorbell_free(watch->stop);
    free(watch);
}

struct watched *idle_watch_add(struct idle_watch *watch, int socket) {
    struct watched *connection = calloc(1, sizeof *connection);
    if (!connection) {
        shutdown(socket, SHUT_RDWR);
        return NULL;
    }
    connection->watch = watch;
    connection->socket = socket;
    idle_watch_touch(connection, false);
    pthread_mutex_lock(&watch->lock);
    LIST_INSERT_HEAD(&watch->connections, connection, links);
    pthread_mutex_unlock(&watch->lock);
    return connection;
}

void idle_watch_remove(struct watched *connection) {
    if (!connection)
        return;
    pthread_mutex_lock(&connection->watch->lock);
    LIST_REMOVE(connection, links);
    pthread_mutex_unlock(&connection->watch->lock);
    free(connection);
}

void idle_watch_touch(struct watched *connection, bool is_excused) {
    if (connection)
        connection->deadline =
            is_excused ? INFINITY : clock_seconds() + connection->watch->timeout_s;
}
