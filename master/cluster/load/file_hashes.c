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
    struct buffer known; /* of struct record, sorted */
    pthread_mutex_t lock;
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

static void save(struct file_hashes *hashes) {
    struct buffer *all = &hashes->added, now = {0};
    if (BUFFER_COUNT(&hashes->known, struct record) < MAX_RECORDS)
        buffer_append(all, hashes->known.data, hashes->known.size);
    identify(hashes->file, &now);
    if (!all->failed && now.data && hashes->identity.data && now.size == hashes->identity.size &&
        memcmp(now.data, hashes->identity.data, now.size) == 0) {
        qsort(all->data, BUFFER_COUNT(all, struct record), sizeof(struct record), compare_places);
        cache_file_write(HASH_FOLDER, &hashes->identity, all->data, all->size);
    }
    buffer_free(&now);
}

void file_hashes_free(struct file_hashes *hashes) {
    if (!hashes)
        return;
    if (hashes->is_settled && hashes->added.size > 0)
        save(hashes);
    pthread_mutex_destroy(&hashes->lock);
    buffer_free(&hashes->identity);
    buffer_free(&hashes->known);
    buffer_free(&hashes->added);
    free(hashes);
}

/* The few tensors of a nextn head's own file are hashed each time. */
static bool is_of_file(const struct file_hashes *hashes, const struct weight_source *source) {
    return gguf_find_tensor(hashes->file, source->tensor->name) == source->tensor;
}

static struct place place_of(const struct file_hashes *hashes, const struct weight_source *source,
                             const struct weight_part *part) {
    return (struct place){.tensor =
                              (uint32_t)(source->tensor - gguf_tensors(hashes->file, &(size_t){0})),
                          .kind = source->shape.kind,
                          .part = {source->first_row + part->first_row, part->n_rows,
                                   source->first_col + part->first_col, part->n_cols}};
}

bool file_hashes_find(const struct file_hashes *hashes, const struct weight_source *source,
                      const struct weight_part *part, struct hash *hash) {
    if (!is_of_file(hashes, source))
        return false;
    const struct place place = place_of(hashes, source, part);
    const size_t count = BUFFER_COUNT(&hashes->known, struct record);
    const struct record *found =
        count ? bsearch(&place, hashes->known.data, count, sizeof *found, compare_places) : NULL;
    if (found)
        *hash = found->hash;
    return found;
}

void file_hashes_add(struct file_hashes *hashes, const struct weight_source *source,
                     const struct weight_part *part, const struct hash *hash) {
    if (!is_of_file(hashes, source))
        return;
    pthread_mutex_lock(&hashes->lock);
    BUFFER_PUSH(&hashes->added, struct record, place_of(hashes, source, part), *hash);
    pthread_mutex_unlock(&hashes->lock);
}
