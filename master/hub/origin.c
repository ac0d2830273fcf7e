#include "master/hub/origin.h"

#include <curl/curl.h>
#include <string.h>
#include <strings.h>

#include "engine/gguf/gguf.h"

static bool refuse(const char *url, struct error *err) {
    return fail(err, "\"%s\" is not an http:// or https:// address", gguf_quote_text(url).text);
}

bool origin_of(const char *url, struct origin *origin, struct error *err) {
    CURLU *parts = curl_url();
    char *scheme = NULL, *host = NULL, *port = NULL;
    bool ok = parts && !curl_url_set(parts, CURLUPART_URL, url, 0) &&
              !curl_url_get(parts, CURLUPART_SCHEME, &scheme, 0) &&
              !curl_url_get(parts, CURLUPART_HOST, &host, 0) &&
              !curl_url_get(parts, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT);
    origin->is_secure = ok && strcmp(scheme, "https") == 0;
    ok = ok && (origin->is_secure || strcmp(scheme, "http") == 0) &&
         snprintf(origin->text, sizeof origin->text, "%s://%s:%s", scheme, host, port) <
             (int)sizeof origin->text;
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parts);
    return ok || refuse(url, err);
}

bool origin_equals(const struct origin *a, const struct origin *b) {
    return strcasecmp(a->text, b->text) == 0;
}

bool origin_follow(struct buffer *url, const char *location, struct error *err) {
    CURLU *parts = curl_url();
    char *joined = NULL;
    const bool ok = parts && !curl_url_set(parts, CURLUPART_URL, buffer_text(url), 0) &&
                    !curl_url_set(parts, CURLUPART_URL, location, 0) &&
                    !curl_url_get(parts, CURLUPART_URL, &joined, 0);
    buffer_truncate(url, 0);
    if (ok)
        buffer_append_text(url, joined);
    curl_free(joined);
    curl_url_cleanup(parts);
    return ok ? !url->failed || fail_no_memory(err) : refuse(location, err);
}
