#include <avahi-client/publish.h>
#include <avahi-common/alternative.h>
#include <avahi-common/domain.h>
#include <avahi-common/error.h>
#include <avahi-common/malloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/dns_sd/client.h"
#include "proto/dns_sd/dns_sd.h"

enum { MAX_NAMES_TRIED = 100 };

struct dns_sd_publisher {
    struct dns_sd_client client;
    struct dns_sd_service service;
    AvahiEntryGroup *group;
    char name[AVAHI_LABEL_MAX];
};

/* "name" becomes "name #2", and that "name #3". */
static bool take_next_name(struct dns_sd_publisher *publisher) {
    char *name = avahi_alternative_service_name(publisher->name);
    if (!name)
        return false;
    snprintf(publisher->name, sizeof publisher->name, "%s", name);
    avahi_free(name);
    return true;
}

static int add_service(const struct dns_sd_publisher *publisher, AvahiEntryGroup *group) {
    const struct dns_sd_service *service = &publisher->service;
    const struct announcement *announcement = &service->announcement;
    char id[64], tag[64], address[64];
    snprintf(id, sizeof id, TXT_ID "=%s", announcement->id);
    snprintf(tag, sizeof tag, TXT_TAG "=%s", announcement->tag);
    snprintf(address, sizeof address, TXT_ADDRESS "=%s", announcement->address);
    return avahi_entry_group_add_service(
        group, service->interface ? (AvahiIfIndex)service->interface : AVAHI_IF_UNSPEC,
        avahi_af_to_proto(service->family), 0, publisher->name, DNS_SD_TYPE, NULL, NULL,
        service->port, id, tag, *announcement->address ? address : NULL, NULL);
}

/* A name that another program on this machine has is refused at once. */
static bool commit(struct dns_sd_publisher *publisher, AvahiEntryGroup *group) {
    int status = add_service(publisher, group);
    for (int i = 0; i < MAX_NAMES_TRIED && status == AVAHI_ERR_COLLISION; i++)
        status = take_next_name(publisher) ? add_service(publisher, group) : AVAHI_ERR_NO_MEMORY;
    return status == AVAHI_OK && avahi_entry_group_commit(group) == AVAHI_OK;
}

static void on_group_state(AvahiEntryGroup *group, AvahiEntryGroupState state, void *context) {
    struct dns_sd_publisher *publisher = context;
    if (state == AVAHI_ENTRY_GROUP_ESTABLISHED)
        publisher->service.on_published(publisher->name);
    else if (state == AVAHI_ENTRY_GROUP_COLLISION)
        publisher->client.has_failed |= !take_next_name(publisher) ||
                                        avahi_entry_group_reset(group) != AVAHI_OK ||
                                        !commit(publisher, group);
    else if (state == AVAHI_ENTRY_GROUP_FAILURE)
        publisher->client.has_failed = true;
}

static bool attach(struct dns_sd_client *client, AvahiClient *avahi) {
    struct dns_sd_publisher *publisher = (struct dns_sd_publisher *)client;
    const char *host = avahi_client_get_host_name(avahi);
    if (!host)
        return false;
    snprintf(publisher->name, sizeof publisher->name, "%.48s:%u", host, publisher->service.port);
    publisher->group = avahi_entry_group_new(avahi, on_group_state, publisher);
    return publisher->group && commit(publisher, publisher->group);
}

static void detach(struct dns_sd_client *client, bool is_absent) {
    (void)is_absent;
    struct dns_sd_publisher *publisher = (struct dns_sd_publisher *)client;
    if (publisher->group)
        avahi_entry_group_free(publisher->group);
    publisher->group = NULL;
}

static void release(struct dns_sd_client *client) {
    free(client);
}

struct dns_sd_publisher *dns_sd_publish(const struct dns_sd_service *service, struct error *err) {
    struct dns_sd_publisher *publisher = malloc(sizeof *publisher);
    if (!publisher) {
        error_set(err, "out of memory");
        return NULL;
    }
    *publisher = (struct dns_sd_publisher){
        .client = {.attach = attach, .detach = detach, .release = release}, .service = *service};
    return dns_sd_client_start(&publisher->client, err) ? publisher : NULL;
}

void dns_sd_withdraw(struct dns_sd_publisher *publisher) {
    if (publisher)
        dns_sd_client_stop(&publisher->client);
}
