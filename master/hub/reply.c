#include "master/hub/reply.h"

#include <ctype.h>
#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "engine/gguf/gguf.h"

/* What follows `start` and any blanks, or NULL if the line starts otherwise. */
static const char *after(const char *line, const char *start) {
    const size_t size = strlen(start);
    return strncasecmp(line, start, size) == 0 ? line + size + strspn(line + size, " \t") : NULL;
}

static void keep(struct buffer *field, const char *value) {
    if (value && !field->size)
        buffer_append_text(field, value);
}

/* <URL>; rel="prev", <URL>; rel="next" */
static void read_links(struct reply *reply, const char *links) {
    const char *relation = strstr(links, "rel=\"next\""), *url = NULL;
    for (const char *at = links; relation && at < relation; at++)
        if (*at == '<')
            url = at + 1;
    if (url && !reply->next_page.size)
        buffer_append(&reply->next_page, url, strcspn(url, ">"));
}

static void wait_at_least(struct reply *reply, long seconds) {
    if (seconds < 1)
        seconds = 1;
    if (seconds > reply->wait_s)
        reply->wait_s = seconds;
}

/* A number of seconds, or a date. */
static void read_retry_after(struct reply *reply, const char *value) {
    const time_t date = curl_getdate(value, NULL);
    if (*value && !value[strspn(value, "0123456789.")])
        wait_at_least(reply, strtol(value, NULL, 10));
    else if (date >= 0)
        wait_at_least(reply, date - time(NULL));
}

/* "api";r=0;t=55, "pages";r=9;t=55: each quota's remaining requests, and the seconds until it is
 * renewed. Every reply has this, so only a quota that is used up counts. */
static void read_rate_limit(struct reply *reply, const char *quotas) {
    long remaining = -1, renewal_s = -1;
    for (const char *at = quotas; *at; at++) {
        const char *left = after(at + 1 + strspn(at + 1, " "), "r=");
        const char *seconds = after(at + 1 + strspn(at + 1, " "), "t=");
        if (*at == ',')
            remaining = renewal_s = -1;
        if (*at == ';' && left)
            remaining = strtol(left, NULL, 10);
        if (*at == ';' && seconds)
            renewal_s = strtol(seconds, NULL, 10);
        if (remaining == 0 && renewal_s >= 0)
            wait_at_least(reply, renewal_s);
    }
}

static void read_header(struct reply *reply, const char *line) {
    const char *range = after(line, "content-range:"), *links = after(line, "link:");
    const char *retry = after(line, "retry-after:"), *quotas = after(line, "ratelimit:");
    if (after(line, "HTTP/")) {
        reply_clear(reply); /* of an interim reply */
        reply->status = strtol(line + strcspn(line, " "), NULL, 10);
    }
    if (range && reply->status == 206 && after(range, "bytes"))
        reply->first_byte = strtoull(after(range, "bytes"), NULL, 10);
    if (links)
        read_links(reply, links);
    if (retry)
        read_retry_after(reply, retry);
    if (quotas && reply->status == 429)
        read_rate_limit(reply, quotas);
    keep(&reply->location, after(line, "location:"));
    keep(&reply->error_code, after(line, "x-error-code:"));
    keep(&reply->error_message, after(line, "x-error-message:"));
}

void reply_read_line(struct reply *reply, const char *line, size_t size) {
    while (size && isspace((unsigned char)line[size - 1]))
        size--;
    struct buffer text = {0};
    buffer_append(&text, line, size);
    read_header(reply, buffer_text(&text));
    buffer_free(&text);
}

void reply_clear(struct reply *reply) {
    buffer_free(&reply->location);
    buffer_free(&reply->next_page);
    buffer_free(&reply->error_code);
    buffer_free(&reply->error_message);
    *reply = (struct reply){0};
}

bool reply_is_success(const struct reply *reply) {
    return reply->status == 200 || reply->status == 206;
}

static const char *verdict(const struct reply *reply, bool is_hub, bool has_token) {
    if (reply->status == 429)
        return has_token ? "there were too many requests"
                         : "there were too many requests; the hub allows more with HF_TOKEN or `hf "
                           "auth login`";
    if (reply->status >= 500)
        return "the server is in trouble; try later";
    if (is_hub && strcmp(buffer_text(&reply->error_code), "GatedRepo") == 0)
        return has_token
                   ? "the model is gated, and your token's account has no access to it. Accept "
                     "its terms on its page at the hub"
                   : "the model is gated. Accept its terms on its page at the hub, and set "
                     "HF_TOKEN to a token of your account or run `hf auth login`";
    if (is_hub && reply->status == 401 && has_token)
        return "the hub does not accept HF_TOKEN; make a new token, or unset it";
    /* The hub does not let strangers tell a private model from one that does not exist. */
    if (is_hub && (reply->status == 401 || reply->status == 403 || reply->status == 404))
        return has_token
                   ? "the hub does not have it, or not for your token's account. Check the name"
                   : "the hub does not have it, or it is private. Check the name, or set "
                     "HF_TOKEN or run `hf auth login`";
    return "the server refused the request";
}

void reply_explain(const struct reply *reply, const struct origin *origin,
                   const struct hub_settings *settings, struct error *err) {
    error_set(
        err, "%s (HTTP %ld from %s%s%s)",
        verdict(reply, origin_equals(origin, &settings->origin), settings->authorization.size > 0),
        reply->status, origin->text, reply->error_message.size ? ": " : "",
        gguf_quote_text(buffer_text(&reply->error_message)).text);
}
