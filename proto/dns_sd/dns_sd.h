/* Workers' announcements on the LAN, by DNS-SD through Avahi's daemon. Both ends work on a thread
 * of their own, and wait quietly for a daemon that is not there or that restarts. In a build
 * without Avahi they do nothing. */
#pragma once

#include "proto/announcement.h"
#include "proto/endpoint.h"

#define DNS_SD_TYPE "_shoal._tcp"

struct dns_sd_service {
    struct announcement announcement;
    uint16_t port;
    int family;                             /* AF_INET or AF_INET6, or AF_UNSPEC for both */
    unsigned interface;                     /* the index of the one to announce on, or 0 for all */
    void (*on_published)(const char *name); /* on the publisher's thread, each time */
};

struct dns_sd_publisher;

struct dns_sd_publisher *dns_sd_publish(const struct dns_sd_service *service, struct error *err);
void dns_sd_withdraw(struct dns_sd_publisher *publisher); /* takes NULL */

/* A service as it is seen on one interface, in one address family. Anyone may have sent it. */
struct dns_sd_sighting {
    struct announcement announcement;
    char address[INET6_ADDRSTRLEN]; /* of its host */
    uint16_t port;
    unsigned interface;
    bool is_local; /* this machine's own daemon publishes it */
    double since;  /* by clock_seconds */
};

enum dns_sd_state {
    DNS_SD_NOT_BUILT,
    DNS_SD_NO_DAEMON,
    DNS_SD_ASKING, /* more answers are to be expected at once */
    DNS_SD_SETTLED,
};

struct dns_sd_browser;

struct dns_sd_browser *dns_sd_browse(struct error *err);
void dns_sd_stop(struct dns_sd_browser *browser); /* takes NULL */

/* Appends a `struct dns_sd_sighting` for each that stands now. For any thread. */
enum dns_sd_state dns_sd_sightings(struct dns_sd_browser *browser, struct buffer *sightings);
