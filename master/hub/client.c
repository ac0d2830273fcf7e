#include "master/hub/client.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "engine/base/clock.h"
#include "engine/gguf/gguf.h"
#include "master/hub/reply.h"
#include "master/hub/settings.h"

enum { MAX_REDIRECTS = 10, CONNECT_TIMEOUT_S = 10, PAUSE_POLL_NS = 50 * 1000 * 1000 };

/* For one request, while nothing arrives. The hub renews its quotas every five minutes. */
enum { MAX_WAIT_S = 15 * 60 };

/* A pause doubles with each retry, unless the reply gives its length. */
struct patience {
    unsigned n_retries;
    double first_pause_s;
};
static const struct patience after_fault = {.n_retries = 4, .first_pause_s = 0.25},
                             after_rate_limit = {.n_retries = 6, .first_pause_s = 1},
                             when_told = {.n_retries = 10};

struct client {
    const struct observer *observer;
    struct hub_settings settings;
    bool started_curl, was_answered;
    CURL *curl;
    struct curl_slist *authorization; /* NULL without a token */
    char problem[CURL_ERROR_SIZE];
    struct reply reply;
};

enum outcome { DONE, REDIRECTED, WORTH_RETRYING, FAILED };

struct transfer {
    struct client *client;
    const struct request *request;
    uint64_t offset;
    bool has_body, was_refused; /* the latter by the receiver, or for a wrong range */
    bool was_cut;               /* at the end of a range, which the server went past */
    struct error *err;
};

static size_t on_header(const char *line, size_t one, size_t size, void *context) {
    reply_read_line(context, line, one * size);
    return size;
}

static bool take_body(struct transfer *transfer, const char *bytes, size_t size) {
    const struct reply *reply = &transfer->client->reply;
    if (!transfer->has_body && reply->first_byte != 0 && reply->first_byte != transfer->offset)
        return fail(transfer->err, "the server sent another part of the file than was asked for");
    if (!transfer->has_body)
        transfer->offset = reply->first_byte;
    transfer->has_body = true;
    const struct request *request = transfer->request;
    transfer->was_cut = request->end && transfer->offset + size > request->end;
    if (transfer->was_cut)
        size = request->end - transfer->offset;
    if (!request->receive(request->context, transfer->offset, bytes, size, transfer->err))
        return false;
    transfer->offset += size;
    return true;
}

static size_t on_body(const char *bytes, size_t one, size_t size, void *context) {
    struct transfer *transfer = context;
    if (!reply_is_success(&transfer->client->reply))
        return 0; /* its headers have said it all */
    transfer->was_refused = !take_body(transfer, bytes, one * size);
    return transfer->was_refused || transfer->was_cut ? 0 : size;
}

static int on_tick(void *context, curl_off_t total, curl_off_t done, curl_off_t upload_total,
                   curl_off_t upload_done) {
    (void)total, (void)done, (void)upload_total, (void)upload_done;
    struct error ignored;
    return !observer_check(((const struct client *)context)->observer, &ignored);
}

static bool start_curl(struct client *client, struct error *err) {
    const struct hub_settings *settings = &client->settings;
    client->started_curl = curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
    CURL *curl = client->curl = client->started_curl ? curl_easy_init() : NULL;
    if (settings->authorization.size)
        client->authorization = curl_slist_append(NULL, settings->authorization.data);
    if (!curl || (settings->authorization.size && !client->authorization))
        return fail(err, "cannot start libcurl");
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "shoal/" SHOAL_VERSION);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, client->problem);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, settings->timeout_s);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)CURL_MAX_READ_SIZE);
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, &client->reply);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, client);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    if (settings->certificates)
        curl_easy_setopt(curl, CURLOPT_CAINFO, settings->certificates);
    return true;
}

struct client *client_new(const struct observer *observer, struct error *err) {
    struct client *client = calloc(1, sizeof *client);
    if (client ? hub_settings_read(&client->settings, observer, err) && start_curl(client, err)
               : fail_no_memory(err)) {
        client->observer = observer;
        return client;
    }
    client_free(client);
    return NULL;
}

void client_free(struct client *client) {
    if (!client)
        return;
    curl_easy_cleanup(client->curl);
    curl_slist_free_all(client->authorization);
    if (client->started_curl)
        curl_global_cleanup();
    reply_clear(&client->reply);
    hub_settings_clear(&client->settings);
    free(client);
}

const char *client_endpoint(const struct client *client) {
    return buffer_text(&client->settings.endpoint);
}

const char *client_next_page(const struct client *client) {
    return buffer_text(&client->reply.next_page);
}

static enum outcome judge_break(const struct transfer *transfer, const struct origin *origin,
                                CURLcode code) {
    const struct client *client = transfer->client;
    const struct gguf_quoted cause =
        gguf_quote_text(*client->problem ? client->problem : curl_easy_strerror(code));
    if (client->reply.status)
        error_set(transfer->err, "the transfer from %s broke off: %s", origin->text, cause.text);
    else
        error_set(transfer->err,
                  "cannot reach %s: %s. Check the network, any proxy, and HF_ENDPOINT",
                  origin->text, cause.text);
    /* A hub that never answered is not waited for: there may be a copy in the cache. */
    return client->was_answered ? WORTH_RETRYING : FAILED;
}

static enum outcome judge(struct transfer *transfer, const struct origin *origin, CURLcode code) {
    struct client *client = transfer->client;
    const struct reply *reply = &client->reply;
    client->was_answered |= reply->status != 0;
    if (transfer->was_refused || !observer_check(client->observer, transfer->err))
        return FAILED;
    if (!reply->status || reply_is_success(reply))
        return code == CURLE_OK || transfer->was_cut ? DONE : judge_break(transfer, origin, code);
    if (reply->status / 100 == 3 && reply->location.size)
        return REDIRECTED;
    reply_explain(reply, origin, &client->settings, transfer->err);
    return reply->status == 429 || reply->status >= 500 ? WORTH_RETRYING : FAILED;
}

/* A saved token may have expired, and the hub then refuses even what is public. */
static void drop_saved_token(struct client *client) {
    observer_notice(client->observer, "the hub does not accept the token that `hf auth login` "
                                      "saved; going on without it");
    curl_easy_setopt(client->curl, CURLOPT_HTTPHEADER, NULL);
    curl_slist_free_all(client->authorization);
    client->authorization = NULL;
    buffer_free(&client->settings.authorization);
    client->settings.is_token_saved = false;
}

static enum outcome exchange(struct transfer *transfer, const char *url) {
    struct client *client = transfer->client;
    struct origin origin;
    if (!origin_of(url, &origin, transfer->err))
        return FAILED;
    if (client->settings.origin.is_secure && !origin.is_secure) {
        error_set(transfer->err, "the hub pointed to %s, which is not encrypted", origin.text);
        return FAILED;
    }
    const uint64_t end = transfer->request->end;
    char range[48];
    snprintf(range, sizeof range, end ? "%" PRIu64 "-%" PRIu64 : "%" PRIu64 "-", transfer->offset,
             end - 1);
    const bool is_hub = origin_equals(&origin, &client->settings.origin);
    reply_clear(&client->reply);
    client->problem[0] = '\0';
    transfer->has_body = false;
    curl_easy_setopt(client->curl, CURLOPT_HTTPHEADER, is_hub ? client->authorization : NULL);
    curl_easy_setopt(client->curl, CURLOPT_RANGE, transfer->offset || end ? range : NULL);
    curl_easy_setopt(client->curl, CURLOPT_WRITEDATA, transfer);
    const CURLcode code = curl_easy_setopt(client->curl, CURLOPT_URL, url);
    const enum outcome outcome =
        judge(transfer, &origin, code ? code : curl_easy_perform(client->curl));
    if (!is_hub || client->reply.status != 401 || !client->settings.is_token_saved)
        return outcome;
    drop_saved_token(client);
    return exchange(transfer, url);
}

/* Redirects are followed here, since libcurl's versions differ on where they send the token. */
static enum outcome attempt(struct transfer *transfer) {
    struct buffer url = {0};
    buffer_append_text(&url, transfer->request->url);
    enum outcome outcome = exchange(transfer, buffer_text(&url));
    for (unsigned n_redirects = 0; outcome == REDIRECTED; n_redirects++) {
        const char *location = buffer_text(&transfer->client->reply.location);
        const bool ok = n_redirects < MAX_REDIRECTS
                            ? origin_follow(&url, location, transfer->err)
                            : fail(transfer->err, "the hub redirects in a circle");
        outcome = ok ? exchange(transfer, url.data) : FAILED;
    }
    buffer_free(&url);
    return outcome;
}

static bool pause_for(double seconds, const struct observer *observer, struct error *err) {
    const double deadline = clock_seconds() + seconds;
    while (observer_check(observer, err)) {
        if (clock_seconds() >= deadline)
            return true;
        nanosleep(&(struct timespec){.tv_nsec = PAUSE_POLL_NS}, NULL);
    }
    return false;
}

/* `err` holds why the last attempt failed. False if there is to be no other. */
static bool wait_to_retry(const struct client *client, unsigned n_retries, double *waited_s,
                          struct error *err) {
    const struct reply *reply = &client->reply;
    const struct patience *patience = reply->wait_s          ? &when_told
                                      : reply->status == 429 ? &after_rate_limit
                                                             : &after_fault;
    if (n_retries >= patience->n_retries)
        return false;
    const double pause_s =
        reply->wait_s ? (double)reply->wait_s : patience->first_pause_s * (1U << n_retries);
    *waited_s += pause_s;
    if (*waited_s > MAX_WAIT_S)
        return fail(err, "%s; try again in %.0f s", err->message, pause_s);
    observer_notice(client->observer, "%s; trying again in %g s", err->message, pause_s);
    return pause_for(pause_s, client->observer, err);
}

bool client_get(struct client *client, const struct request *request, struct error *err) {
    struct transfer transfer = {
        .client = client, .request = request, .offset = request->offset, .err = err};
    uint64_t furthest = request->offset;
    double waited_s = 0;
    for (unsigned n_retries = 0;; n_retries++) {
        const enum outcome outcome = attempt(&transfer);
        if (outcome != WORTH_RETRYING)
            return outcome == DONE;
        if (!request->is_resumable)
            transfer.offset = 0;
        if (transfer.offset > furthest) {
            furthest = transfer.offset;
            n_retries = 0;
            waited_s = 0;
        }
        if (!wait_to_retry(client, n_retries, &waited_s, err))
            return false;
    }
}
