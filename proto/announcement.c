#include "proto/announcement.h"

#include <sodium.h>
#include <string.h>

enum { ID_BYTES = 8, TAG_BYTES = 16 };

/* Keyed by the pair's shared secret, so that even the public keys stay private. */
static bool make_tag(const char *id, const struct keys *keys, char text[2 * TAG_BYTES + 1]) {
    static const uint8_t purpose[crypto_generichash_blake2b_PERSONALBYTES] = "shoal announce";
    uint8_t shared[crypto_box_BEFORENMBYTES], tag[TAG_BYTES];
    const bool ok =
        crypto_box_beforenm(shared, keys->peer, keys->secret) == 0 &&
        crypto_generichash_blake2b_salt_personal(tag, sizeof tag, (const uint8_t *)id, strlen(id),
                                                 shared, sizeof shared, NULL, purpose) == 0;
    sodium_memzero(shared, sizeof shared);
    if (ok)
        sodium_bin2hex(text, 2 * TAG_BYTES + 1, tag, sizeof tag);
    return ok;
}

bool announcement_sign(struct announcement *announcement, const struct keys *keys,
                       struct error *err) {
    uint8_t id[ID_BYTES];
    randombytes_buf(id, sizeof id);
    sodium_bin2hex(announcement->id, sizeof announcement->id, id, sizeof id);
    return make_tag(announcement->id, keys, announcement->tag) ||
           fail(err, "the key file is damaged; copy it again");
}

bool announcement_matches(const struct announcement *announcement, const struct keys *keys) {
    char tag[sizeof announcement->tag];
    return make_tag(announcement->id, keys, tag) &&
           sodium_memcmp(tag, announcement->tag, sizeof tag) == 0;
}
