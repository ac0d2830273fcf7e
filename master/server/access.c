#include "master/server/access.h"

#include <sodium.h>
#include <string.h>
#include <strings.h>

enum { HASH_BYTES = crypto_generichash_BYTES };

struct item {
    const char *text;
    size_t size;
};

/* Moves past the next item of a list, which it returns without the space around it. */
static struct item next_item(const char **list, const char *separators) {
    struct item item = {*list + strspn(*list, " \t"), 0};
    item.size = strcspn(item.text, separators);
    *list = item.text + item.size + (item.text[item.size] != '\0');
    while (item.size > 0 && strchr(" \t", item.text[item.size - 1]))
        item.size--;
    return item;
}

/* Hashes have one length, so comparing them does not give a key's away. */
static void hash_key(struct item key, unsigned char *hash) {
    crypto_generichash(hash, HASH_BYTES, (const unsigned char *)key.text, key.size, NULL, 0);
}

bool access_add_keys(struct access *access, const char *text, const char *separators,
                     struct error *err) {
    const size_t size_before = access->key_hashes.size;
    while (*text) {
        const struct item key = next_item(&text, separators);
        unsigned char *hash = key.size ? buffer_extend(&access->key_hashes, HASH_BYTES) : NULL;
        if (hash)
            hash_key(key, hash);
    }
    if (access->key_hashes.failed)
        return fail_no_memory(err);
    return access->key_hashes.size > size_before ||
           fail(err, "there is no key in it, which would leave the server open");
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
