/* Keeps a cache's folder within its size. The entries are the files of its subfolders.
 *
 * A file beside them holds their total, and locking it keeps all other writers out. The total is
 * raised before an entry is written, so after a crash it errs high, until the next count. */
#pragma once

#include <limits.h>
#include <stdint.h>
#include <time.h>

#include "engine/base/error.h"

struct cache_file {
    char text[PATH_MAX];
};
struct cache_file cache_file(const char *format, ...) PRINTF_LIKE(1);

struct ledger {
    const char *folder;
    int descriptor;
};

/* Takes the lock, with a bounded wait. Close the ledger even if this fails. */
MUST_CHECK bool ledger_open(struct ledger *ledger, const char *folder, struct error *err);
void ledger_close(struct ledger *ledger);

/* Counts a new entry, if there is room under the limit and on the disk, or can be made by removing
 * entries that were last used before `spared_since`, the stalest first. */
bool ledger_add(struct ledger *ledger, uint64_t bytes, uint64_t limit_bytes,
                struct timespec spared_since);

/* The total, without the lock. */
uint64_t ledger_peek(const char *folder);
