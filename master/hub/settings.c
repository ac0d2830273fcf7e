#include "master/hub/settings.h"

#include <ctype.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "engine/base/mapping.h"
#include "engine/text/encoding.h"
#include "kernels/numbers.h"
#include "master/hub/places.h"

enum { MAX_TIMEOUT_S = 24 * 60 * 60, MAX_TOKEN_FILE_BYTES = 1 << 14 };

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

static bool is_on(const char *name) {
    static const char *const yes[] = {"1", "on", "yes", "true"};
    for (size_t i = 0; i < COUNT_OF(yes); i++)
        if (strcasecmp(variable_or(name, ""), yes[i]) == 0)
            return true;
    return false;
}

/* A text of blanks is no token, and no error. */
static bool take_token(const char *text, struct buffer *header, struct error *err) {
    struct buffer token = {0};
    append_trimmed(&token, text, " \t\r\n");
    bool ok = true;
    for (size_t i = 0; i < token.size; i++)
        ok = ok && isgraph((unsigned char)token.data[i]);
    if (ok && token.size)
        buffer_printf(header, "Authorization: Bearer %s", token.data);
    buffer_free(&token);
    return ok || fail(err, "holds a blank or a character that no token has");
}

static bool take_token_file(const char *path, struct buffer *header, struct error *err) {
    struct mapping file;
    struct buffer text = {0};
    const bool ok =
        mapping_open(&file, path, err) &&
        (file.size <= MAX_TOKEN_FILE_BYTES || fail(err, "it is too long for a token")) &&
        (encoding_decode((const char *)file.data, file.size, NULL, &text, err) ||
         fail(err, "it is not text")) &&
        (take_token(buffer_text(&text), header, err) || fail(err, "it %s", err->message));
    mapping_close(&file);
    buffer_free(&text);
    return ok;
}

/* Nobody asked for the saved token, so a bad one must not stand in the way of a public model. */
static bool read_token(struct hub_settings *settings, const struct observer *observer,
                       struct error *err) {
    static const char *const variables[] = {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"};
    struct buffer *header = &settings->authorization;
    for (size_t i = 0; !header->size && i < COUNT_OF(variables); i++)
        if (!take_token(variable_or(variables[i], ""), header, err))
            return fail(err, "%s %s; set it again", variables[i], err->message);
    const struct cache_path path = place_find(PLACE_TOKEN);
    if (header->size || is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") || access(path.text, F_OK) != 0)
        return true;
    if (!take_token_file(path.text, header, err))
        observer_notice(observer, "going on without the token in %s: %s", path.text, err->message);
    settings->is_token_saved = header->size > 0;
    return true;
}

static bool read_timeout(long *timeout_s, struct error *err) {
    char *end;
    *timeout_s = strtol(variable_or("HF_HUB_DOWNLOAD_TIMEOUT", "30"), &end, 10);
    if (*timeout_s > MAX_TIMEOUT_S)
        *timeout_s = MAX_TIMEOUT_S;
    return (!*end && *timeout_s > 0) ||
           fail(err, "HF_HUB_DOWNLOAD_TIMEOUT should be a whole number of seconds, 1 or more");
}

static atomic_bool is_offline;

void hub_go_offline(void) {
    is_offline = true;
}

bool hub_settings_read(struct hub_settings *settings, const struct observer *observer,
                       struct error *err) {
    *settings = (struct hub_settings){
        .certificates = variable_or("CURL_CA_BUNDLE", variable_or("SSL_CERT_FILE", NULL))};
    append_trimmed(&settings->endpoint, variable_or("HF_ENDPOINT", "https://huggingface.co"),
                   " \t\r\n/");
    return (!is_offline || fail(err, "--offline is given, so the hub is not asked")) &&
           (!is_on("HF_HUB_OFFLINE") ||
            fail(err, "HF_HUB_OFFLINE is set, so the hub is not asked")) &&
           (origin_of(buffer_text(&settings->endpoint), &settings->origin, err) ||
            fail_within(err, "HF_ENDPOINT")) &&
           read_token(settings, observer, err) && read_timeout(&settings->timeout_s, err);
}

void hub_settings_clear(struct hub_settings *settings) {
    buffer_free(&settings->endpoint);
    buffer_free(&settings->authorization);
}
