#include <avahi-client/lookup.h>
#include <avahi-common/domain.h>
#include <avahi-common/malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/clock.h"
#include "proto/dns_sd/client.h"
#include "proto/dns_sd/dns_sd.h"

enum { MAX_INSTANCES = 1000 }; /* the daemon allows a client 1,024 objects */

/* A name on one interface, in one address family. Its resolver stays, and reports each change. */
struct instance {
    char name[AVAHI_LABEL_MAX];
    AvahiIfIndex interface;
    AvahiProtocol protocol;
    AvahiServiceResolver *resolver;
    enum { RESOLVING, RESOLVED, UNRESOLVED } state;
    struct dns_sd_sighting sighting;
};

struct dns_sd_browser {
    struct dns_sd_client client;
    AvahiServiceBrowser *avahi_browser;
    pthread_mutex_t lock; /* for changing what follows; never held over a call to the daemon */
    enum dns_sd_state state;
    size_t n_instances;
    struct instance instances[MAX_INSTANCES];
};

static void set_state(struct dns_sd_browser *browser, enum dns_sd_state state) {
    pthread_mutex_lock(&browser->lock);
    browser->state = state;
    pthread_mutex_unlock(&browser->lock);
}

static struct instance *find_instance(struct dns_sd_browser *browser, AvahiIfIndex interface,
                                      AvahiProtocol protocol, const char *name) {
    for (size_t i = 0; i < browser->n_instances; i++) {
        struct instance *instance = &browser->instances[i];
        if (instance->interface == interface && instance->protocol == protocol &&
            strcmp(instance->name, name) == 0)
            return instance;
    }
    return NULL;
}

/* Leaves `text` as it is unless the record has a value that fits. */
static void read_value(AvahiStringList *txt, const char *key, char *text, size_t size) {
    AvahiStringList *item = avahi_string_list_find(txt, key);
    char *value = NULL;
    if (item && avahi_string_list_get_pair(item, NULL, &value, NULL) == 0 && value &&
        strlen(value) < size)
        snprintf(text, size, "%s", value);
    avahi_free(value);
}

static struct announcement read_announcement(AvahiStringList *txt) {
    struct announcement announcement = {0};
    read_value(txt, TXT_ID, announcement.id, sizeof announcement.id);
    read_value(txt, TXT_TAG, announcement.tag, sizeof announcement.tag);
    read_value(txt, TXT_ADDRESS, announcement.address, sizeof announcement.address);
    return announcement;
}

static void on_resolved(AvahiServiceResolver *resolver, AvahiIfIndex interface,
                        AvahiProtocol protocol, AvahiResolverEvent event, const char *name,
                        const char *type, const char *domain, const char *host,
                        const AvahiAddress *address, uint16_t port, AvahiStringList *txt,
                        AvahiLookupResultFlags flags, void *context) {
    (void)interface, (void)protocol, (void)name, (void)type, (void)domain, (void)host;
    struct dns_sd_browser *browser = context;
    const bool is_found = event == AVAHI_RESOLVER_FOUND && address;
    pthread_mutex_lock(&browser->lock);
    for (size_t i = 0; i < browser->n_instances; i++) {
        struct instance *instance = &browser->instances[i];
        if (instance->resolver != resolver)
            continue;
        struct dns_sd_sighting *sighting = &instance->sighting;
        if (is_found) {
            *sighting = (struct dns_sd_sighting){
                .announcement = read_announcement(txt),
                .port = port,
                .interface = (unsigned)instance->interface,
                .is_local = flags & AVAHI_LOOKUP_RESULT_LOCAL,
                .since = instance->state == RESOLVED ? sighting->since : clock_seconds()};
            avahi_address_snprint(sighting->address, sizeof sighting->address, address);
        }
        instance->state = is_found ? RESOLVED : UNRESOLVED;
    }
    pthread_mutex_unlock(&browser->lock);
}

static void add_instance(struct dns_sd_browser *browser, AvahiIfIndex interface,
                         AvahiProtocol protocol, const char *name, const char *domain) {
    if (browser->n_instances == MAX_INSTANCES || find_instance(browser, interface, protocol, name))
        return;
    struct instance instance = {.interface = interface, .protocol = protocol, .state = RESOLVING};
    snprintf(instance.name, sizeof instance.name, "%s", name);
    instance.resolver = avahi_service_resolver_new(
        avahi_service_browser_get_client(browser->avahi_browser), interface, protocol, name,
        DNS_SD_TYPE, domain, protocol, 0, on_resolved, browser);
    if (!instance.resolver)
        return;
    pthread_mutex_lock(&browser->lock);
    browser->instances[browser->n_instances++] = instance;
    pthread_mutex_unlock(&browser->lock);
}

static void remove_instance(struct dns_sd_browser *browser, struct instance *instance) {
    AvahiServiceResolver *resolver = instance->resolver;
    pthread_mutex_lock(&browser->lock);
    *instance = browser->instances[--browser->n_instances];
    pthread_mutex_unlock(&browser->lock);
    avahi_service_resolver_free(resolver);
}

static void on_browsed(AvahiServiceBrowser *avahi_browser, AvahiIfIndex interface,
                       AvahiProtocol protocol, AvahiBrowserEvent event, const char *name,
                       const char *type, const char *domain, AvahiLookupResultFlags flags,
                       void *context) {
    (void)avahi_browser, (void)type, (void)flags;
    struct dns_sd_browser *browser = context;
    if (event == AVAHI_BROWSER_NEW) {
        add_instance(browser, interface, protocol, name, domain);
    } else if (event == AVAHI_BROWSER_REMOVE) {
        struct instance *instance = find_instance(browser, interface, protocol, name);
        if (instance)
            remove_instance(browser, instance);
    } else if (event == AVAHI_BROWSER_ALL_FOR_NOW) {
        set_state(browser, DNS_SD_SETTLED);
    } else if (event == AVAHI_BROWSER_FAILURE) {
        browser->client.has_failed = true;
    }
}

static bool attach(struct dns_sd_client *client, AvahiClient *avahi) {
    struct dns_sd_browser *browser = (struct dns_sd_browser *)client;
    set_state(browser, DNS_SD_ASKING);
    browser->avahi_browser = avahi_service_browser_new(
        avahi, AVAHI_IF_UNSPEC, AVAHI_PROTO_UNSPEC, DNS_SD_TYPE, "local", 0, on_browsed, browser);
    return browser->avahi_browser;
}

static void detach(struct dns_sd_client *client, bool is_absent) {
    struct dns_sd_browser *browser = (struct dns_sd_browser *)client;
    set_state(browser, is_absent ? DNS_SD_NO_DAEMON : DNS_SD_ASKING);
    while (browser->n_instances > 0)
        remove_instance(browser, &browser->instances[0]);
    if (browser->avahi_browser)
        avahi_service_browser_free(browser->avahi_browser);
    browser->avahi_browser = NULL;
}

static void release(struct dns_sd_client *client) {
    pthread_mutex_destroy(&((struct dns_sd_browser *)client)->lock);
    free(client);
}

struct dns_sd_browser *dns_sd_browse(struct error *err) {
    struct dns_sd_browser *browser = calloc(1, sizeof *browser);
    if (!browser) {
        error_set(err, "out of memory");
        return NULL;
    }
    browser->client =
        (struct dns_sd_client){.attach = attach, .detach = detach, .release = release};
    browser->state = DNS_SD_ASKING;
    pthread_mutex_init(&browser->lock, NULL);
    return dns_sd_client_start(&browser->client, err) ? browser : NULL;
}

void dns_sd_stop(struct dns_sd_browser *browser) {
    if (browser)
        dns_sd_client_stop(&browser->client);
}

enum dns_sd_state dns_sd_sightings(struct dns_sd_browser *browser, struct buffer *sightings) {
    pthread_mutex_lock(&browser->lock);
    enum dns_sd_state state = browser->state;
    for (size_t i = 0; i < browser->n_instances; i++) {
        const struct instance *instance = &browser->instances[i];
        if (instance->state == RESOLVED)
            buffer_append(sightings, &instance->sighting, sizeof instance->sighting);
        else if (instance->state == RESOLVING && state == DNS_SD_SETTLED)
            state = DNS_SD_ASKING;
    }
    pthread_mutex_unlock(&browser->lock);
    return state;
}
