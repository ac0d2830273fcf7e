#include "master/server/http/access.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <fnmatch.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { HASH_BYTES = crypto_generichash_BYTES, NAME_BYTES = 256 };
static const char blanks[] = " \t\r\n";

struct item {
    const char *text;
    size_t size;
};

static struct item trim(struct item item) {
    while (item.size > 0 && strchr(blanks, item.text[item.size - 1]))
        item.size--;
    for (; item.size > 0 && strchr(blanks, *item.text); item.size--)
        item.text++;
    return item;
}

/* Moves past the next item of a list, which it returns without the space around it. */
static struct item next_item(const char **list, const char *separators) {
    const struct item item = {.text = *list, .size = strcspn(*list, separators)};
    *list += item.size + (item.text[item.size] != '\0');
    return trim(item);
}

/* Hashes have one length, so comparing them does not give a key's away. */
static void hash_key(struct item key, unsigned char *hash) {
    crypto_generichash(hash, HASH_BYTES, (const unsigned char *)key.text, key.size, NULL, 0);
}

static void add_key(struct access *access, struct item key) {
    unsigned char *hash = key.size ? buffer_extend(&access->key_hashes, HASH_BYTES) : NULL;
    if (hash)
        hash_key(key, hash);
}

bool access_add_key_list(struct access *access, const char *list, struct error *err) {
    while (*(list += strspn(list, blanks))) {
        const bool is_quoted = *list == '"' && strchr(list + 1, '"');
        list += is_quoted;
        add_key(access, next_item(&list, is_quoted ? "\"" : ","));
        if (is_quoted && next_item(&list, ",").size)
            return fail(err, "a key in quotes must be followed by a comma");
    }
    return !access->key_hashes.failed || fail_no_memory(err);
}

static struct item without_comment(struct item line) {
    size_t size = 0;
    while (size < line.size &&
           (line.text[size] != '#' || (size > 0 && !strchr(blanks, line.text[size - 1]))))
        size++;
    return trim((struct item){.text = line.text, .size = size});
}

bool access_add_key_file(struct access *access, const char *text, struct error *err) {
    static const char mark[] = "\xEF\xBB\xBF"; /* files that were joined keep theirs */
    const size_t size_before = access->key_hashes.size;
    while (*text) {
        text += strncmp(text, mark, strlen(mark)) == 0 ? strlen(mark) : 0;
        add_key(access, without_comment(next_item(&text, "\n")));
    }
    if (access->key_hashes.failed)
        return fail_no_memory(err);
    return access->key_hashes.size > size_before || fail(err, NO_KEY_MESSAGE);
}

void access_clear(struct access *access) {
    buffer_free(&access->key_hashes);
}

size_t access_key_number(const struct access *access, const char *offered) {
    static const char scheme[] = "Bearer ";
    if (!offered)
        return 0;
    offered += strncasecmp(offered, scheme, strlen(scheme)) == 0 ? strlen(scheme) : 0;
    unsigned char hash[HASH_BYTES];
    hash_key(next_item(&offered, ""), hash);
    size_t number = 0;
    for (size_t n = access->key_hashes.size / HASH_BYTES; n > 0; n--) {
        const char *known = access->key_hashes.data + (n - 1) * HASH_BYTES;
        number = sodium_memcmp(hash, known, HASH_BYTES) == 0 ? n : number;
    }
    return number;
}

bool access_allows_origin(const struct access *access, const char *origin) {
    for (const char *list = access->origins; origin && list && *list;) {
        struct item item = next_item(&list, ",");
        item.size -= item.size > 0 && item.text[item.size - 1] == '/';
        if ((item.size == 1 && *item.text == '*') ||
            (item.size == strlen(origin) && strncasecmp(item.text, origin, item.size) == 0))
            return true;
    }
    return false;
}

/* Writes "Name.:80" as "name", and "[::1]:80" as "::1". False if it is neither. */
static bool read_name(struct item host, char name[NAME_BYTES]) {
    if (host.size >= NAME_BYTES)
        return false;
    const bool has_brackets = host.size > 0 && *host.text == '[';
    snprintf(name, NAME_BYTES, "%.*s", (int)host.size - has_brackets, host.text + has_brackets);
    char *end = name + strcspn(name, has_brackets ? "]" : ":");
    const char *port = end + (*end == ']');
    if (*port && (*port != ':' || port[1 + strspn(port + 1, "0123456789")]))
        return false;
    end -= end > name && end[-1] == '.';
    *end = '\0';
    for (; *name; name++)
        *name = (char)tolower((unsigned char)*name);
    return true;
}

static bool is_listed(const char *list, const char *name) {
    char pattern[NAME_BYTES];
    while (list && *list)
        if (read_name(next_item(&list, ","), pattern) && fnmatch(pattern, name, 0) == 0)
            return true;
    return false;
}

static bool is_own(const struct access *access, const char *name) {
    struct in6_addr address;
    char machine[NAME_BYTES] = "";
    return inet_pton(AF_INET, name, &address) == 1 || inet_pton(AF_INET6, name, &address) == 1 ||
           is_listed("localhost, *.localhost, host.docker.internal, host.containers.internal",
                     name) ||
           is_listed(access->own_host, name) ||
           (gethostname(machine, sizeof machine - 1) == 0 && is_listed(machine, name));
}

/* No site on the internet can have one of these. */
static bool is_private(const char *name) {
    return !strchr(name, '.') || is_listed("*.local, *.lan, *.internal, *.home.arpa", name);
}

/* A site can point its own name at this server's address (DNS rebinding). The browser then takes
 * the server for a part of that site, and lets the site's page use it. Only the Host header gives
 * that away. The page has no key, so a server with keys needs no check. A server on the network
 * is meant to be reached by names that it cannot know, so there only browsers are held to names
 * that no site can have. */
bool access_allows_host(const struct access *access, const char *host, bool is_from_browser) {
    if (!host || access_needs_key(access) || (access->is_on_network && !is_from_browser))
        return true;
    char name[NAME_BYTES];
    return read_name(next_item(&host, ""), name) &&
           (is_own(access, name) || is_listed(access->hosts, name) ||
            (access->is_on_network && is_private(name)));
}
