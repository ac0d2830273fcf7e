#include "master/hub/settings.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "kernels/numbers.h"

enum { MAX_TIMEOUT_S = 24 * 60 * 60 };

static const char *variable_or(const char *name, const char *otherwise) {
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

/* A pasted value often brings blanks or a line end along. */
static void append_trimmed(struct buffer *out, const char *text, const char *unwanted) {
    text += strspn(text, unwanted);
    size_t size = strlen(text);
    while (size && strchr(unwanted, text[size - 1]))
        size--;
    buffer_append(out, text, size);
}

static bool check_online(struct error *err) {
    static const char *const yes[] = {"1", "on", "yes", "true"};
    for (size_t i = 0; i < COUNT_OF(yes); i++)
        if (strcasecmp(variable_or("HF_HUB_OFFLINE", ""), yes[i]) == 0)
            return fail(err, "HF_HUB_OFFLINE is set, so the hub is not asked");
    return true;
}

static bool read_token(struct buffer *header, struct error *err) {
    struct buffer token = {0};
    append_trimmed(&token, variable_or("HF_TOKEN", ""), " \t\r\n");
    bool ok = true;
    for (size_t i = 0; i < token.size; i++)
        ok = ok && isgraph((unsigned char)token.data[i]);
    if (token.size)
        buffer_printf(header, "Authorization: Bearer %s", token.data);
    buffer_free(&token);
    return ok || fail(err, "HF_TOKEN holds a blank or a character that no token has; set it again");
}

static bool read_timeout(long *timeout_s, struct error *err) {
    char *end;
    *timeout_s = strtol(variable_or("HF_HUB_DOWNLOAD_TIMEOUT", "30"), &end, 10);
    if (*timeout_s > MAX_TIMEOUT_S)
        *timeout_s = MAX_TIMEOUT_S;
    return (!*end && *timeout_s > 0) ||
           fail(err, "HF_HUB_DOWNLOAD_TIMEOUT should be a whole number of seconds, 1 or more");
}

bool hub_settings_read(struct hub_settings *settings, struct error *err) {
    *settings = (struct hub_settings){
        .certificates = variable_or("CURL_CA_BUNDLE", variable_or("SSL_CERT_FILE", NULL))};
    append_trimmed(&settings->endpoint, variable_or("HF_ENDPOINT", "https://huggingface.co"),
                   " \t\r\n/");
    return check_online(err) &&
           (origin_of(buffer_text(&settings->endpoint), &settings->origin, err) ||
            fail_within(err, "HF_ENDPOINT")) &&
           read_token(&settings->authorization, err) && read_timeout(&settings->timeout_s, err);
}

void hub_settings_clear(struct hub_settings *settings) {
    buffer_free(&settings->endpoint);
    buffer_free(&settings->authorization);
}
