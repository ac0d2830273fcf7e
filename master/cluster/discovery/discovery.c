#include "master/cluster/discovery/discovery.h"

#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/clock.h"
#include "master/cluster/discovery/choice.h"

enum { POLL_MS = 20 };

struct discovery {
    struct keys keys;
    struct dns_sd_browser *browser;
    pthread_mutex_t lock; /* for what follows */
    struct buffer sightings;
    struct choice choice; /* from those */
};

struct discovery *discovery_new(const struct keys *keys, struct error *err) {
    struct discovery *discovery = calloc(1, sizeof *discovery);
    if (!discovery) {
        error_set(err, "out of memory");
        return NULL;
    }
    discovery->keys = *keys;
    pthread_mutex_init(&discovery->lock, NULL);
    discovery->browser = dns_sd_browse(err);
    if (discovery->browser)
        return discovery;
    discovery_free(discovery);
    return NULL;
}

void discovery_free(struct discovery *discovery) {
    if (!discovery)
        return;
    dns_sd_stop(discovery->browser);
    keys_wipe(&discovery->keys);
    buffer_free(&discovery->sightings);
    buffer_free(&discovery->choice.workers);
    pthread_mutex_destroy(&discovery->lock);
    free(discovery);
}

/* Under the lock. Tags take time to check, so a choice stands until something changes. */
static enum dns_sd_state refresh(struct discovery *discovery) {
    struct buffer seen = {0};
    const enum dns_sd_state state = dns_sd_sightings(discovery->browser, &seen);
    if (discovery->choice.expects_more || seen.size != discovery->sightings.size ||
        memcmp(buffer_text(&seen), buffer_text(&discovery->sightings), seen.size) != 0)
        choice_update(&discovery->choice, BUFFER_ITEMS(&seen, struct dns_sd_sighting),
                      BUFFER_COUNT(&seen, struct dns_sd_sighting), &discovery->keys,
                      clock_seconds());
    buffer_free(&discovery->sightings);
    discovery->sightings = seen;
    return state;
}

void discovery_list(struct discovery *discovery, struct buffer *endpoints) {
    pthread_mutex_lock(&discovery->lock);
    refresh(discovery);
    const struct buffer *workers = &discovery->choice.workers;
    for (size_t i = 0; i < BUFFER_COUNT(workers, struct found_worker); i++)
        buffer_append(endpoints, &BUFFER_ITEMS(workers, struct found_worker)[i].endpoint,
                      sizeof(struct endpoint));
    pthread_mutex_unlock(&discovery->lock);
}

static bool is_settled(struct discovery *discovery) {
    pthread_mutex_lock(&discovery->lock);
    const bool result = refresh(discovery) != DNS_SD_ASKING && !discovery->choice.expects_more;
    pthread_mutex_unlock(&discovery->lock);
    return result;
}

bool discovery_wait_settled(struct discovery *discovery, double timeout_s) {
    const double deadline = clock_seconds() + timeout_s;
    while (!is_settled(discovery)) {
        if (clock_seconds() >= deadline)
            return false;
        poll(NULL, 0, POLL_MS);
    }
    return true;
}

bool discovery_has_avahi(struct discovery *discovery) {
    pthread_mutex_lock(&discovery->lock);
    const enum dns_sd_state state = refresh(discovery);
    pthread_mutex_unlock(&discovery->lock);
    return state != DNS_SD_NOT_BUILT && state != DNS_SD_NO_DAEMON;
}

void discovery_explain(struct discovery *discovery, struct error *err) {
    pthread_mutex_lock(&discovery->lock);
    const enum dns_sd_state state = refresh(discovery);
    const size_t n_foreign = discovery->choice.n_foreign;
    pthread_mutex_unlock(&discovery->lock);
    if (state == DNS_SD_NOT_BUILT)
        error_set(err, "this build of Shoal has no Avahi; build it with libavahi-client-dev, or "
                       "list the workers with --rpc");
    else if (state == DNS_SD_NO_DAEMON)
        error_set(err, "Avahi's daemon is not running on this machine; install and start "
                       "avahi-daemon, or list the workers with --rpc");
    else if (n_foreign > 0)
        error_set(err,
                  "%zu announced %s another key; give the workers the worker.key that was made "
                  "with this master.key",
                  n_foreign, n_foreign == 1 ? "worker has" : "workers have");
    else
        error_set(err, "no worker is announced on this LAN; each needs a key, -H 0.0.0.0 and a "
                       "running avahi-daemon, and firewalls must pass UDP port 5353");
}
