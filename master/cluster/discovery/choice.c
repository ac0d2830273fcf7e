/* A worker is seen once for each interface and address family that it shares with the master, and
 * its id says that those are one. The master takes the address that other workers are likeliest to
 * reach too, and keeps to it, since an endpoint is a node's name. The sightings of a new worker
 * arrive in any order, so it is left out for a moment. */
#include "master/cluster/discovery/choice.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const double gathering_s = 0.25; /* responders delay an answer by up to 0.12 s */

/* From the best down. */
enum reach { REACH_IPV4, REACH_IPV6, REACH_LINK, REACH_MACHINE, REACH_NONE };

struct option {
    struct found_worker worker;
    enum reach reach;
    unsigned interface;
    double since;
    bool was_chosen;
};

static enum reach reach_of(const char *host) {
    struct in_addr ipv4;
    struct in6_addr ipv6;
    if (inet_pton(AF_INET, host, &ipv4) == 1) {
        const in_addr_t number = ntohl(ipv4.s_addr);
        if (number >> 24 == 0 || number >= INADDR_UNSPEC_GROUP)
            return REACH_NONE;
        return number >> 24 == IN_LOOPBACKNET ? REACH_MACHINE : REACH_IPV4;
    }
    if (inet_pton(AF_INET6, host, &ipv6) != 1 || IN6_IS_ADDR_UNSPECIFIED(&ipv6) ||
        IN6_IS_ADDR_MULTICAST(&ipv6) || IN6_IS_ADDR_V4MAPPED(&ipv6))
        return REACH_NONE;
    if (IN6_IS_ADDR_LOOPBACK(&ipv6))
        return REACH_MACHINE;
    return IN6_IS_ADDR_LINKLOCAL(&ipv6) ? REACH_LINK : REACH_IPV6;
}

/* Another machine must not point the master at its own loopback. */
static bool make_option(const struct dns_sd_sighting *sighting, struct option *option) {
    const struct announcement *announcement = &sighting->announcement;
    const char *host = *announcement->address ? announcement->address : sighting->address;
    *option =
        (struct option){.worker = {.announcement = *announcement, .endpoint.port = sighting->port},
                        .reach = reach_of(host),
                        .interface = sighting->interface,
                        .since = sighting->since};
    char zone[1 + IF_NAMESIZE] = "";
    if (option->reach == REACH_LINK) {
        zone[0] = '%';
        if (!if_indextoname(sighting->interface, zone + 1))
            return false;
    }
    snprintf(option->worker.endpoint.host, sizeof option->worker.endpoint.host, "%s%s", host, zone);
    return sighting->port > 0 && option->reach != REACH_NONE &&
           (option->reach != REACH_MACHINE || sighting->is_local);
}

/* Shorter hosts first, so that .9 comes before .10. */
static int compare_endpoints(const struct endpoint *a, const struct endpoint *b) {
    const int by_length = (int)strlen(a->host) - (int)strlen(b->host);
    const int by_host = by_length ? by_length : strcmp(a->host, b->host);
    return by_host ? by_host : a->port - b->port;
}

static int compare_workers(const void *a, const void *b) {
    return compare_endpoints(&((const struct found_worker *)a)->endpoint,
                             &((const struct found_worker *)b)->endpoint);
}

/* By worker, and each worker's best first. */
static int compare_options(const void *first, const void *second) {
    const struct option *a = first, *b = second;
    const int by_id = strcmp(a->worker.announcement.id, b->worker.announcement.id);
    if (by_id)
        return by_id;
    if (a->was_chosen != b->was_chosen)
        return b->was_chosen - a->was_chosen;
    if (a->reach != b->reach)
        return (int)a->reach - (int)b->reach;
    if (a->interface != b->interface)
        return a->interface < b->interface ? -1 : 1;
    return compare_workers(&a->worker, &b->worker);
}

static bool has_endpoint(const struct buffer *workers, const struct found_worker *worker) {
    for (size_t i = 0; i < BUFFER_COUNT(workers, struct found_worker); i++)
        if (compare_workers(&BUFFER_ITEMS(workers, struct found_worker)[i], worker) == 0)
            return true;
    return false;
}

/* `options` are all of one id. A restarted worker may be seen under its old id as well. */
static void choose_among(struct choice *choice, const struct option *options, size_t count,
                         const struct keys *keys, double now) {
    if (!announcement_matches(&options->worker.announcement, keys)) {
        choice->n_foreign++;
        return;
    }
    bool is_gathered = options->was_chosen;
    for (size_t i = 0; i < count; i++)
        is_gathered |= now - options[i].since >= gathering_s;
    choice->expects_more |= !is_gathered;
    if (is_gathered && !has_endpoint(&choice->workers, &options->worker))
        buffer_append(&choice->workers, &options->worker, sizeof options->worker);
}

void choice_update(struct choice *choice, const struct dns_sd_sighting *sightings, size_t count,
                   const struct keys *keys, double now) {
    struct option *options = calloc(count + 1, sizeof *options);
    if (!options)
        return;
    size_t n_options = 0;
    for (size_t i = 0; i < count; i++) {
        struct option *option = &options[n_options];
        n_options += make_option(&sightings[i], option);
        option->was_chosen = has_endpoint(&choice->workers, &option->worker);
    }
    qsort(options, n_options, sizeof *options, compare_options);
    buffer_free(&choice->workers);
    *choice = (struct choice){0};
    for (size_t first = 0, end = 0; first < n_options; first = end) {
        const char *id = options[first].worker.announcement.id;
        while (end < n_options && strcmp(options[end].worker.announcement.id, id) == 0)
            end++;
        choose_among(choice, &options[first], end - first, keys, now);
    }
    free(options);
    if (choice->workers.size > 0)
        qsort(choice->workers.data, BUFFER_COUNT(&choice->workers, struct found_worker),
              sizeof(struct found_worker), compare_workers);
}
