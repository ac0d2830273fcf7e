/* Key files. Each of a pair holds its own side's secret key and the other side's public key. */
#pragma once

#include <stdint.h>

#include "engine/base/error.h"

enum { KEY_BYTES = 32 };

enum key_role { KEY_MASTER, KEY_WORKER };

struct keys {
    uint8_t secret[KEY_BYTES], public[KEY_BYTES], peer[KEY_BYTES];
};

/* Writes master.key and worker.key in `folder`, which is made if need be: both, or neither. */
MUST_CHECK bool keys_generate(const char *folder, struct error *err);

/* `warning` is left empty unless there is something to tell the user. Wipe the keys after use. */
MUST_CHECK bool keys_load(const char *path, enum key_role role, struct keys *keys,
                          struct error *warning, struct error *err);
void keys_wipe(struct keys *keys);
