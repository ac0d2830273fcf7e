#include "proto/hashes.h"

#include <sodium.h>
#include <string.h>

/* Without it, libsodium hashes correctly but with its slowest code. */
static void choose_fast_code(void) {
    const int status = sodium_init();
    (void)status;
}

struct hash hash_of(const void *bytes, size_t size) {
    struct hash hash;
    choose_fast_code();
    crypto_generichash(hash.bytes, sizeof hash.bytes, bytes, size, NULL, 0);
    return hash;
}

bool hash_is_of(const struct hash *hash, const void *bytes, size_t size) {
    return memcmp(hash->bytes, hash_of(bytes, size).bytes, sizeof hash->bytes) == 0;
}

struct hash hash_of_weight(const struct weight_shape *shape, const struct weight_content *content) {
    const struct {
        struct weight_shape shape;
        uint32_t by_columns;
        struct hash strips;
    } all = {*shape, content->by_columns,
             hash_of(content->strips, content->n_strips * sizeof *content->strips)};
    return hash_of(&all, sizeof all);
}

struct hash_text hash_text(const struct hash *hash) {
    struct hash_text hex;
    sodium_bin2hex(hex.text, sizeof hex.text, hash->bytes, sizeof hash->bytes);
    return hex;
}
