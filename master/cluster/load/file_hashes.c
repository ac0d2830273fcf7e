#include "master/cluster/load/file_hashes.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "master/cluster/store/cache_file.h"

#define HASH_FOLDER "hashes-v1"
/* A file could change again within one tick of its clock, and then keep its times. */
enum { SETTLED_S = 3, MAX_RECORDS = 1 << 20 };
enum { TALL_ROWS = 512 * STRIP_LENGTH };

struct place {
    uint32_t tensor, kind;
    struct weight_part part; /* of the tensor */
};

struct record {
    struct place place;
    struct hash hash;
};

struct file_hashes {
    const struct gguf *file;
    struct buffer identity;
    bool is_settled;
    struct buffer known;  /* of struct record, sorted */
    pthread_mutex_t lock; /* for `added`, and for writing the tall tensors' files */
    struct buffer added;
};

/* Returns whether the files have been as they are for a while. */
static bool identify(const struct gguf *file, struct buffer *identity) {
    size_t n_tensors;
    const struct gguf_tensor *tensors = gguf_tensors(file, &n_tensors);
    bool is_settled = true;
    for (size_t i = 0; i < n_tensors; i++) {
        struct stat status;
        if (i > 0 && tensors[i].file.descriptor == tensors[i - 1].file.descriptor)
            continue;
        if (fstat(tensors[i].file.descriptor, &status) != 0) {
            identity->failed = true;
            return false;
        }
        const int64_t facts[] = {(int64_t)status.st_dev, (int64_t)status.st_ino,
                                 status.st_size,         status.st_mtim.tv_sec,
                                 status.st_mtim.tv_nsec, status.st_ctim.tv_sec,
                                 status.st_ctim.tv_nsec};
        buffer_append(identity, facts, sizeof facts);
        is_settled &= llabs(time(NULL) - status.st_ctime) >= SETTLED_S;
    }
    return is_settled;
}

struct file_hashes *file_hashes_new(const struct gguf *file, struct error *err) {
    struct file_hashes *hashes = calloc(1, sizeof *hashes);
    if (!hashes) {
        error_set(err, "out of memory");
        return NULL;
    }
    hashes->file = file;
    pthread_mutex_init(&hashes->lock, NULL);
    hashes->is_settled = identify(file, &hashes->identity);
    cache_file_read(HASH_FOLDER, &hashes->identity, &hashes->known);
    return hashes;
}

static int compare_places(const void *a, const void *b) {
    return memcmp(a, b, sizeof(struct place));
}

/* Writes `added` together with `known`, unless the model's files have changed meanwhile. */
static void save(const struct file_hashes *hashes, const struct buffer *key, struct buffer *added,
                 const struct buffer *known) {
    struct buffer now = {0};
    if (BUFFER_COUNT(known, struct record) < MAX_RECORDS)
        buffer_append(added, known->data, known->size);
    identify(hashes->file, &now);
    if (!added->failed && now.data && hashes->identity.data && now.size == hashes->identity.size &&
        memcmp(now.data, hashes->identity.data, now.size) == 0) {
        qsort(added->data, BUFFER_COUNT(added, struct record), sizeof(struct record),
              compare_places);
        cache_file_write(HASH_FOLDER, key, added->data, added->size);
    }
    buffer_free(&now);
}

void file_hashes_free(struct file_hashes *hashes) {
    if (!hashes)
        return;
    if (hashes->added.size > 0)
        save(hashes, &hashes->identity, &hashes->added, &hashes->known);
    pthread_mutex_destroy(&hashes->lock);
    buffer_free(&hashes->identity);
    buffer_free(&hashes->known);
    buffer_free(&hashes->added);
    free(hashes);
}

/* The few tensors of a nextn head's own file are hashed each time. */
static bool is_of_file(const struct weight_hashes *hashes) {
    const struct gguf_tensor *tensor = hashes->source->tensor;
    return gguf_find_tensor(hashes->all->file, tensor->name) == tensor;
}

static bool has_own_file(const struct weight_hashes *hashes) {
    const size_t *dims = hashes->source->tensor->dims;
    return dims[1] * dims[2] >= TALL_ROWS && is_of_file(hashes);
}

static uint32_t tensor_index(const struct weight_hashes *hashes) {
    return (uint32_t)(hashes->source->tensor - gguf_tensors(hashes->all->file, &(size_t){0}));
}

static struct buffer own_key(const struct weight_hashes *hashes) {
    const struct buffer *identity = &hashes->all->identity;
    struct buffer key = {0};
    buffer_append(&key, identity->data, identity->size);
    BUFFER_PUSH(&key, uint32_t, tensor_index(hashes));
    key.failed |= identity->failed;
    return key;
}

void weight_hashes_open(struct weight_hashes *hashes, struct file_hashes *all,
                        const struct weight_source *source) {
    *hashes = (struct weight_hashes){.all = all, .source = source};
    if (!has_own_file(hashes))
        return;
    struct buffer key = own_key(hashes);
    cache_file_read(HASH_FOLDER, &key, &hashes->known);
    buffer_free(&key);
}

/* It is read again, since in a tensor split other threads add their parts to it. */
static void update_own_file(struct weight_hashes *hashes) {
    struct buffer key = own_key(hashes);
    buffer_truncate(&hashes->known, 0);
    cache_file_read(HASH_FOLDER, &key, &hashes->known);
    save(hashes->all, &key, &hashes->added, &hashes->known);
    buffer_free(&key);
}

void weight_hashes_close(struct weight_hashes *hashes) {
    if (hashes->added.size > 0) {
        pthread_mutex_lock(&hashes->all->lock);
        if (has_own_file(hashes))
            update_own_file(hashes);
        else
            buffer_append(&hashes->all->added, hashes->added.data, hashes->added.size);
        pthread_mutex_unlock(&hashes->all->lock);
    }
    buffer_free(&hashes->known);
    buffer_free(&hashes->added);
    *hashes = (struct weight_hashes){0};
}

static struct place place_of(const struct weight_hashes *hashes, const struct weight_part *part) {
    const struct weight_source *source = hashes->source;
    return (struct place){.tensor = tensor_index(hashes),
                          .kind = weight_source_kind(source),
                          .part = {source->first_row + part->first_row, part->n_rows,
                                   source->first_col + part->first_col, part->n_cols}};
}

static bool find_in(const struct buffer *records, const struct place *place, struct hash *hash) {
    const size_t count = BUFFER_COUNT(records, struct record);
    const struct record *found =
        count ? bsearch(place, records->data, count, sizeof *found, compare_places) : NULL;
    if (found)
        *hash = found->hash;
    return found;
}

/* Version 0.1 put tall tensors in the shared file too. */
bool weight_hashes_find(const struct weight_hashes *hashes, const struct weight_part *part,
                        struct hash *hash) {
    if (!is_of_file(hashes))
        return false;
    const struct place place = place_of(hashes, part);
    return find_in(&hashes->known, &place, hash) || find_in(&hashes->all->known, &place, hash);
}

void weight_hashes_add(struct weight_hashes *hashes, const struct weight_part *part,
                       const struct hash *hash) {
    if (hashes->all->is_settled && is_of_file(hashes))
        BUFFER_PUSH(&hashes->added, struct record, place_of(hashes, part), *hash);
}
