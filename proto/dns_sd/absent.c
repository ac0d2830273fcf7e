/* DNS-SD in a build without Avahi. */
#include "proto/dns_sd/dns_sd.h"

static char nothing;

struct dns_sd_publisher *dns_sd_publish(const struct dns_sd_service *service, struct error *err) {
    (void)service, (void)err;
    return (struct dns_sd_publisher *)&nothing;
}

void dns_sd_withdraw(struct dns_sd_publisher *publisher) {
    (void)publisher;
}

struct dns_sd_browser *dns_sd_browse(struct error *err) {
    (void)err;
    return (struct dns_sd_browser *)&nothing;
}

void dns_sd_stop(struct dns_sd_browser *browser) {
    (void)browser;
}

enum dns_sd_state dns_sd_sightings(struct dns_sd_browser *browser, struct buffer *sightings) {
    (void)browser, (void)sightings;
    return DNS_SD_NOT_BUILT;
}
