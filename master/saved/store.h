/* The store: records by their names, in a bounded part of the master's memory and perhaps in a
 * bounded folder. The stalest go first. One store serves all of a process's models, and any thread
 * may use it. It never fails: what it cannot keep or read is simply not there. */
#pragma once

#include "engine/base/observer.h"
#include "engine/graph/strips.h"
#include "master/saved/record.h"

#define STORE_SUBFOLDER "state-v1"
#define STORE_SHARE_OF_FREE (UINT64_MAX - 1) /* a limit that follows what the machine has free */

struct store_settings {
    uint64_t memory_bytes, folder_bytes;
    const char *folder; /* optional; it is made if it is missing, and outlives the store */
    struct observer user;
};

struct store;

struct store *store_new(const struct store_settings *settings, struct error *err);
void store_free(struct store *store); /* it first finishes writing */

const char *store_folder(const struct store *store); /* or NULL */

struct store_use {
    uint64_t memory_bytes, folder_bytes;
    uint64_t capacity_bytes; /* the larger of the two limits */
    bool is_backed_up;       /* the folder has fallen behind, so more should wait */
};
struct store_use store_use(struct store *store);

/* Waits for as long as it is backed up. */
void store_await_room(struct store *store);

/* Whether it has that record. If so, it adds the time that reading it should take. */
bool store_has(struct store *store, const struct hash *name, double *seconds);
/* The caller releases it. NULL if it has gone, or its file is damaged. */
struct record *store_get(struct store *store, const struct hash *name);
/* It holds the record too, unless it has one of that name already. */
void store_put(struct store *store, const struct hash *name, struct record *record);

/* These make a record the last to go, the first to go, and gone. It need not be there. */
void store_freshen(struct store *store, const struct hash *name);
void store_demote(struct store *store, const struct hash *name);
void store_erase(struct store *store, const struct hash *name);
