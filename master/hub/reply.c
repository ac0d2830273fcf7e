#include "master/hub/reply.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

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

static void read_header(struct reply *reply, const char *line) {
    const char *range = after(line, "content-range:"), *links = after(line, "link:");
    if (after(line, "HTTP/")) {
        reply_clear(reply); /* of an interim reply */
        reply->status = strtol(line + strcspn(line, " "), NULL, 10);
    }
    if (range && reply->status == 206 && after(range, "bytes"))
        reply->first_byte = strtoull(after(range, "bytes"), NULL, 10);
    if (links)
        read_links(reply, links);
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
        return "there were too many requests; wait a few minutes";
    if (reply->status >= 500)
        return "the server is in trouble; try later";
    if (is_hub && strcmp(buffer_text(&reply->error_code), "GatedRepo") == 0)
        return has_token ? "the model is gated, and HF_TOKEN's account has no access to it. Accept "
                           "its terms on its page at the hub"
                         : "the model is gated. Accept its terms on its page at the hub, and set "
                           "HF_TOKEN to a token of your account";
    if (is_hub && reply->status == 401 && has_token)
        return "the hub does not accept HF_TOKEN; make a new token, or unset it";
    /* The hub does not let strangers tell a private model from one that does not exist. */
    if (is_hub && (reply->status == 401 || reply->status == 403 || reply->status == 404))
        return has_token ? "the hub does not have it, or not for HF_TOKEN's account. Check the name"
                         : "the hub does not have it, or it is private. Check the name, or set "
                           "HF_TOKEN";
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
