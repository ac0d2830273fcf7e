/* An item, which is a record with its name, is in memory, in the folder, or both, and each of the
 * two has its own order of age. A thread writes every new record to the folder, and until then it
 * cannot leave the memory. A record that is read from the folder does not return to the memory: the
 * nodes have it then, and so does the system's cache. The order outlives the process as the files'
 * times.
 *
 * A share of the free memory is spare memory, so a model may be planned into it. The load
 * then has the store shrink, since nobody else may be using it at that time. */
#include "master/saved/store.h"

#include <assert.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <search.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "engine/base/clock.h"
#include "engine/base/folders.h"
#include "engine/base/platform.h"
#include "engine/base/spare_memory.h"
#include "engine/base/thread.h"
#include "master/saved/record_file.h"
#include "proto/hashes.h"

#define MOST_MEMORY_SHARE (UINT64_C(8) << 30)
#define MOST_FOLDER_SHARE (UINT64_C(32) << 30)
enum { FREE_PARTS = 4, MAX_UNWRITTEN_BYTES = 256 << 20, NAME_DIGITS = 2 * HASH_BYTES };
enum { LEAST_GIVEN_BACK_BYTES = 16 << 20 };
static const double recount_s = 1, usual_read_s_per_byte = 1 / 500e6, read_memory = 0.9;

enum tier_id { IN_MEMORY, UNWRITTEN, IN_FOLDER, N_TIERS };

struct item {
    struct hash name; /* first, as it stands for the whole in the index */
    size_t size;
    struct record *record; /* in memory */
    bool is_in[N_TIERS];
    TAILQ_ENTRY(item) links[N_TIERS];
    int64_t used_ns, filed_ns; /* since 1970; the second is its file's time */
};

struct tier {
    TAILQ_HEAD(item_list, item) items; /* the stalest first */
    uint64_t bytes, limit_bytes;
};

struct store {
    struct store_settings settings;
    struct buffer subfolder;
    struct thread writer;
    uint64_t most_bytes; /* in memory, since any was last given back; only `shrink` uses it */

    pthread_mutex_t lock; /* for what follows */
    pthread_cond_t has_work, has_room;
    void *index; /* a tree of search.h */
    struct tier tiers[N_TIERS];
    int64_t latest_ns;
    double counted_at, read_s_per_byte;
    bool is_stopping, is_failing, has_met_damage;
};

struct path {
    char text[PATH_MAX];
};

static struct path path_of(const struct store *store, const struct hash *name) {
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%s", store->subfolder.data, hash_text(name).text);
    return path;
}

static int compare_names(const void *a, const void *b) {
    return memcmp(a, b, sizeof(struct hash));
}

static struct item *find(const struct store *store, const struct hash *name) {
    struct item *const *found = tfind(name, &store->index, compare_names);
    return found ? *found : NULL;
}

static struct item *add_item(struct store *store, const struct hash *name, size_t size) {
    struct item *item = malloc(sizeof *item);
    if (item)
        *item = (struct item){.name = *name, .size = size};
    if (item && tsearch(item, &store->index, compare_names))
        return item;
    free(item);
    return NULL;
}

static void count_bytes(struct store *store, enum tier_id id, int64_t change) {
    store->tiers[id].bytes += (uint64_t)change;
    if (id == IN_MEMORY && store->settings.memory_bytes == STORE_SHARE_OF_FREE)
        spare_memory_add(change);
}

static void enter(struct store *store, struct item *item, enum tier_id id, bool is_stalest) {
    struct tier *tier = &store->tiers[id];
    assert(!item->is_in[id]);
    item->is_in[id] = true;
    count_bytes(store, id, (int64_t)item->size);
    if (is_stalest)
        TAILQ_INSERT_HEAD(&tier->items, item, links[id]);
    else
        TAILQ_INSERT_TAIL(&tier->items, item, links[id]);
}

/* Whether it was there. */
static bool leave(struct store *store, struct item *item, enum tier_id id) {
    if (!item->is_in[id])
        return false;
    item->is_in[id] = false;
    count_bytes(store, id, -(int64_t)item->size);
    TAILQ_REMOVE(&store->tiers[id].items, item, links[id]);
    return true;
}

/* Frees what no tier needs any more. */
static void tidy(struct store *store, struct item *item) {
    if (item->is_in[IN_MEMORY] || item->is_in[UNWRITTEN])
        return;
    record_release(item->record);
    item->record = NULL;
    if (item->is_in[IN_FOLDER])
        return;
    tdelete(item, &store->index, compare_names);
    free(item);
}

static uint64_t share_of(uint64_t free_bytes, uint64_t most) {
    return free_bytes / FREE_PARTS < most ? free_bytes / FREE_PARTS : most;
}

static void recount_memory(struct store *store) {
    struct tier *memory = &store->tiers[IN_MEMORY];
    memory->limit_bytes = share_of(platform_available_bytes() + memory->bytes, MOST_MEMORY_SHARE);
}

static void recount_limits(struct store *store) {
    struct tier *folder = &store->tiers[IN_FOLDER];
    struct statvfs disk;
    if (store->counted_at > 0 && clock_seconds() < store->counted_at + recount_s)
        return;
    store->counted_at = clock_seconds();
    if (store->settings.memory_bytes == STORE_SHARE_OF_FREE)
        recount_memory(store);
    if (store->settings.folder && store->settings.folder_bytes == STORE_SHARE_OF_FREE)
        folder->limit_bytes =
            statvfs(store->subfolder.data, &disk) != 0
                ? MOST_FOLDER_SHARE
                : share_of((uint64_t)disk.f_bavail * disk.f_frsize + folder->bytes,
                           MOST_FOLDER_SHARE);
}

static void trim(struct store *store, enum tier_id id) {
    struct tier *tier = &store->tiers[id];
    recount_limits(store);
    while (tier->bytes > tier->limit_bytes) {
        struct item *item = TAILQ_FIRST(&tier->items);
        leave(store, item, id);
        if (id == IN_FOLDER)
            unlink(path_of(store, &item->name).text);
        tidy(store, item);
    }
}

static void shrink(void *context) {
    struct store *store = context;
    pthread_mutex_lock(&store->lock);
    const uint64_t before = store->tiers[IN_MEMORY].bytes;
    if (before > 0) {
        recount_memory(store);
        trim(store, IN_MEMORY);
    }
    const uint64_t bytes = store->tiers[IN_MEMORY].bytes;
    pthread_mutex_unlock(&store->lock);
    if (before > store->most_bytes)
        store->most_bytes = before;
    if (bytes + LEAST_GIVEN_BACK_BYTES <= store->most_bytes) {
        spare_memory_give_back();
        store->most_bytes = bytes;
    }
}

static int64_t ns_of(struct timespec time) {
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

/* No two uses have the same time, even on a file system that counts in tenths of microseconds. */
static void set_age(struct store *store, struct item *item, bool is_stalest) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    store->latest_ns = ns_of(now) > store->latest_ns + 100 ? ns_of(now) : store->latest_ns + 100;
    item->used_ns = is_stalest ? 0 : store->latest_ns;
    if (leave(store, item, IN_MEMORY))
        enter(store, item, IN_MEMORY, is_stalest);
    if (leave(store, item, IN_FOLDER))
        enter(store, item, IN_FOLDER, is_stalest);
}

/* A record that has just been written takes the place that its age gives it. */
static void file_item(struct store *store, struct item *item) {
    struct tier *folder = &store->tiers[IN_FOLDER];
    struct item *staler = item->used_ns ? TAILQ_LAST(&folder->items, item_list) : NULL;
    while (staler && staler->used_ns > item->used_ns)
        staler = TAILQ_PREV(staler, item_list, links[IN_FOLDER]);
    enter(store, item, IN_FOLDER, true);
    if (staler) {
        TAILQ_REMOVE(&folder->items, item, links[IN_FOLDER]);
        TAILQ_INSERT_AFTER(&folder->items, staler, item, links[IN_FOLDER]);
    }
}

static bool write_file(const struct store *store, const struct hash *name,
                       const struct record *record, struct error *err) {
    struct atomic_file file = {0};
    const bool ok = folders_make(store->subfolder.data, S_IRWXU, err) &&
                    record_file_create(&file, path_of(store, name).text, err) &&
                    record_file_write(&file, RECORD_OF_STATE, name, record, err) &&
                    atomic_file_commit(&file, err);
    atomic_file_close(&file);
    return ok;
}

/* Called under the lock, which it lets go of meanwhile. */
static void write_oldest(struct store *store) {
    struct item *item = TAILQ_FIRST(&store->tiers[UNWRITTEN].items);
    const struct hash name = item->name;
    struct record *record = record_hold(item->record);
    struct error err;
    pthread_mutex_unlock(&store->lock);
    const bool is_written = write_file(store, &name, record, &err);
    if (!is_written && !store->is_failing)
        observer_notice(&store->settings.user, "saved state will not survive a restart: %s",
                        err.message);
    store->is_failing = !is_written;
    record_release(record);
    pthread_mutex_lock(&store->lock);
    item = find(store, &name);
    if (item && leave(store, item, UNWRITTEN)) {
        if (is_written)
            file_item(store, item);
        tidy(store, item);
        trim(store, IN_FOLDER);
    } else if (is_written) { /* and erased meanwhile */
        unlink(path_of(store, &name).text);
    }
    pthread_cond_broadcast(&store->has_room);
}

static void *write_records(void *argument) {
    struct store *store = argument;
    platform_name_thread("saved state");
    pthread_mutex_lock(&store->lock);
    while (!store->is_stopping || !TAILQ_EMPTY(&store->tiers[UNWRITTEN].items)) {
        if (TAILQ_EMPTY(&store->tiers[UNWRITTEN].items))
            pthread_cond_wait(&store->has_work, &store->lock);
        else
            write_oldest(store);
    }
    pthread_mutex_unlock(&store->lock);
    return NULL;
}

static int compare_ages(const void *a, const void *b) {
    const int64_t first = (*(struct item *const *)a)->used_ns,
                  second = (*(struct item *const *)b)->used_ns;
    return (first > second) - (first < second);
}

/* NULL for a file that is not named as a record is, which is left alone. */
static struct item *item_of_file(struct store *store, const char *file) {
    struct hash name;
    struct stat status;
    if (strlen(file) != NAME_DIGITS || strspn(file, "0123456789abcdef") != NAME_DIGITS ||
        sodium_hex2bin(name.bytes, sizeof name, file, NAME_DIGITS, NULL, NULL, NULL) != 0 ||
        lstat(path_of(store, &name).text, &status) != 0 || !S_ISREG(status.st_mode) ||
        find(store, &name))
        return NULL;
    const off_t size =
        status.st_size > RECORD_HEADER_BYTES ? status.st_size - RECORD_HEADER_BYTES : 0;
    struct item *item = add_item(store, &name, (size_t)size);
    if (!item)
        return NULL;
    const time_t now = time(NULL);
    if (status.st_mtim.tv_sec < 0 || status.st_mtim.tv_sec > now + 1)
        status.st_mtim = (struct timespec){0};
    item->used_ns = item->filed_ns = ns_of(status.st_mtim);
    return item;
}

static void list_folder(struct store *store, DIR *folder) {
    struct buffer found = {0};
    for (const struct dirent *file; (file = readdir(folder));) {
        struct item *item = item_of_file(store, file->d_name);
        if (item) {
            enter(store, item, IN_FOLDER, false);
            BUFFER_PUSH(&found, struct item *, item);
        }
    }
    struct item **items = BUFFER_ITEMS(&found, struct item *);
    if (items)
        qsort(items, BUFFER_COUNT(&found, struct item *), sizeof(struct item *), compare_ages);
    for (size_t i = 0; i < BUFFER_COUNT(&found, struct item *); i++) {
        leave(store, items[i], IN_FOLDER);
        enter(store, items[i], IN_FOLDER, false);
    }
    buffer_free(&found);
}

/* Whoever can list it can test a guess of a text, and whoever can write to it can change answers.
 */
static void keep_others_out(const struct store *store, int folder) {
    struct stat status;
    if (fstat(folder, &status) != 0)
        return;
    if (status.st_uid != geteuid() ||
        (status.st_mode & (S_IRWXG | S_IRWXO) && fchmod(folder, S_IRWXU) != 0))
        observer_notice(&store->settings.user,
                        "warning: other users may be able to read and change the saved state in %s",
                        store->subfolder.data);
}

static bool open_folder(struct store *store, struct error *err) {
    buffer_printf(&store->subfolder, "%s/" STORE_SUBFOLDER, store->settings.folder);
    const char *path = store->subfolder.data;
    if (store->subfolder.failed)
        return fail_no_memory(err);
    if (store->subfolder.size + NAME_DIGITS + 2 > PATH_MAX)
        return fail(err, "the folder's name is too long");
    if (!folders_make(path, S_IRWXU, err))
        return false;
    DIR *folder = access(path, W_OK) == 0 ? opendir(path) : NULL;
    if (!folder)
        return fail(err, "cannot write to %s: %s", path, strerror(errno));
    keep_others_out(store, dirfd(folder));
    list_folder(store, folder);
    closedir(folder);
    trim(store, IN_FOLDER);
    return thread_start(&store->writer, write_records, store, err);
}

struct store *store_new(const struct store_settings *settings, struct error *err) {
    struct store *store = malloc(sizeof *store);
    if (!store) {
        error_set(err, "out of memory");
        return NULL;
    }
    *store = (struct store){.settings = *settings,
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .has_work = PTHREAD_COND_INITIALIZER,
                            .has_room = PTHREAD_COND_INITIALIZER,
                            .read_s_per_byte = usual_read_s_per_byte};
    for (enum tier_id id = 0; id < N_TIERS; id++)
        TAILQ_INIT(&store->tiers[id].items);
    store->tiers[IN_MEMORY].limit_bytes = settings->memory_bytes;
    store->tiers[IN_FOLDER].limit_bytes = settings->folder ? settings->folder_bytes : 0;
    if (settings->folder && !open_folder(store, err)) {
        store_free(store);
        return NULL;
    }
    if (settings->memory_bytes == STORE_SHARE_OF_FREE)
        spare_memory_set_holder(shrink, store);
    return store;
}

static void file_age(const struct store *store, const struct item *item) {
    const struct timespec time = {.tv_sec = item->used_ns / 1000000000,
                                  .tv_nsec = item->used_ns % 1000000000};
    utimensat(AT_FDCWD, path_of(store, &item->name).text, (struct timespec[]){time, time},
              AT_SYMLINK_NOFOLLOW);
}

void store_free(struct store *store) {
    if (!store)
        return;
    pthread_mutex_lock(&store->lock);
    store->is_stopping = true;
    pthread_mutex_unlock(&store->lock);
    pthread_cond_signal(&store->has_work);
    if (store->settings.memory_bytes == STORE_SHARE_OF_FREE)
        spare_memory_set_holder(NULL, NULL);
    thread_join(&store->writer);
    for (enum tier_id id = 0; id < N_TIERS; id++)
        for (struct item *item; (item = TAILQ_FIRST(&store->tiers[id].items));) {
            if (id == IN_FOLDER && item->used_ns != item->filed_ns)
                file_age(store, item);
            leave(store, item, id);
            tidy(store, item);
        }
    buffer_free(&store->subfolder);
    free(store);
}

const char *store_folder(const struct store *store) {
    return store->settings.folder;
}

struct store_use store_use(struct store *store) {
    const struct tier *memory = &store->tiers[IN_MEMORY], *folder = &store->tiers[IN_FOLDER];
    pthread_mutex_lock(&store->lock);
    trim(store, IN_MEMORY);
    const struct store_use use = {
        .memory_bytes = memory->bytes,
        .folder_bytes = folder->bytes,
        .capacity_bytes =
            memory->limit_bytes > folder->limit_bytes ? memory->limit_bytes : folder->limit_bytes,
        .is_backed_up = store->tiers[UNWRITTEN].bytes > MAX_UNWRITTEN_BYTES};
    pthread_mutex_unlock(&store->lock);
    return use;
}

void store_await_room(struct store *store) {
    pthread_mutex_lock(&store->lock);
    while (store->tiers[UNWRITTEN].bytes > MAX_UNWRITTEN_BYTES)
        pthread_cond_wait(&store->has_room, &store->lock);
    pthread_mutex_unlock(&store->lock);
}

bool store_has(struct store *store, const struct hash *name, double *seconds) {
    pthread_mutex_lock(&store->lock);
    const struct item *item = find(store, name);
    if (item && !item->record)
        *seconds += store->read_s_per_byte * (double)item->size;
    pthread_mutex_unlock(&store->lock);
    return item;
}

static struct record *read_file(const struct store *store, const struct hash *name,
                                struct error *err) {
    FILE *file = record_file_open(path_of(store, name).text, err);
    if (!file)
        return NULL;
    struct hash own;
    struct record *record = record_file_read(file, RECORD_OF_STATE, &own, err);
    fclose(file);
    if (!record || compare_names(&own, name) == 0)
        return record;
    record_release(record);
    error_set(err, "it holds another record than its name says");
    return NULL;
}

/* A small record's time is mostly that of opening its file. */
static void learn_read_rate(struct store *store, const struct record *record, double seconds) {
    if (record->size >= 1 << 20)
        store->read_s_per_byte = read_memory * store->read_s_per_byte +
                                 (1 - read_memory) * seconds / (double)record->size;
}

static struct record *get_from_folder(struct store *store, const struct hash *name) {
    struct error err;
    const double start = clock_seconds();
    struct record *record = read_file(store, name, &err);
    pthread_mutex_lock(&store->lock);
    if (record)
        learn_read_rate(store, record, clock_seconds() - start);
    const bool is_news = !record && find(store, name) && !store->has_met_damage;
    store->has_met_damage |= is_news;
    pthread_mutex_unlock(&store->lock);
    if (is_news)
        observer_notice(&store->settings.user,
                        "%s: %s; state that cannot be read is computed again",
                        path_of(store, name).text, err.message);
    if (!record)
        store_erase(store, name);
    return record;
}

struct record *store_get(struct store *store, const struct hash *name) {
    pthread_mutex_lock(&store->lock);
    const struct item *item = find(store, name);
    struct record *record = item && item->record ? record_hold(item->record) : NULL;
    pthread_mutex_unlock(&store->lock);
    return record || !item ? record : get_from_folder(store, name);
}

void store_put(struct store *store, const struct hash *name, struct record *record) {
    pthread_mutex_lock(&store->lock);
    struct item *item = find(store, name);
    if (!item && (item = add_item(store, name, record->size))) {
        item->record = record_hold(record);
        enter(store, item, IN_MEMORY, false);
        if (store->tiers[IN_FOLDER].limit_bytes >= record->size && store->settings.folder)
            enter(store, item, UNWRITTEN, false);
    }
    if (item)
        set_age(store, item, false);
    trim(store, IN_MEMORY);
    pthread_mutex_unlock(&store->lock);
    pthread_cond_signal(&store->has_work);
}

static void move(struct store *store, const struct hash *name, bool is_stalest) {
    pthread_mutex_lock(&store->lock);
    struct item *item = find(store, name);
    if (item)
        set_age(store, item, is_stalest);
    pthread_mutex_unlock(&store->lock);
}

void store_freshen(struct store *store, const struct hash *name) {
    move(store, name, false);
}

void store_demote(struct store *store, const struct hash *name) {
    move(store, name, true);
}

void store_erase(struct store *store, const struct hash *name) {
    pthread_mutex_lock(&store->lock);
    struct item *item = find(store, name);
    if (item) {
        leave(store, item, IN_MEMORY);
        leave(store, item, UNWRITTEN);
        if (leave(store, item, IN_FOLDER))
            unlink(path_of(store, name).text);
        tidy(store, item);
    }
    pthread_mutex_unlock(&store->lock);
}
