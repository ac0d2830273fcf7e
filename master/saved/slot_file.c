#include "master/saved/slot_file.h"

#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "engine/base/units.h"
#include "master/saved/record_file.h"

enum { MAX_NAME_BYTES = 255, SPARE_DISK_BYTES = 1 << 30 };

/* The first record, whose name is the text's root. Its tokens follow this. */
struct contents {
    struct hash owner;
    uint64_t n_records;
};

bool slot_file_check_name(const char *name, size_t size, struct error *err) {
    bool is_plain =
        *name && *name != '.' && size <= MAX_NAME_BYTES && strcmp(name, STORE_SUBFOLDER) != 0;
    for (const char *at = name; at < name + size; at++)
        is_plain &= (unsigned char)*at >= ' ' && *at != '\x7f' && !strchr("/\\", *at);
    return is_plain || fail(err,
                            "filename must be a plain name of up to %d bytes, without a slash or a "
                            "dot at its start",
                            MAX_NAME_BYTES);
}

struct path {
    char text[PATH_MAX + MAX_NAME_BYTES + 2];
};

static struct path path_of(const struct store *store, const char *name) {
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%s", store_folder(store), name);
    return path;
}

static bool is_same(const struct hash *a, const struct hash *b) {
    return memcmp(a, b, sizeof *a) == 0;
}

/* The record has the tokens too. */
static struct record *read_contents(FILE *file, struct hash *root, struct contents *contents,
                                    struct error *err) {
    struct record *record = record_file_read(file, RECORD_OF_SLOT, root, err);
    if (record && record->size >= sizeof *contents && record->size % sizeof(int32_t) == 0) {
        memcpy(contents, record->bytes, sizeof *contents);
        return record;
    }
    if (record)
        error_set(err, "it is damaged");
    record_release(record);
    return NULL;
}

static bool check_replaceable(const char *path, const struct saved_text *text, struct error *err) {
    struct stat status;
    if (lstat(path, &status) != 0)
        return true;
    struct contents contents;
    FILE *file = record_file_open(path, err);
    struct record *record = file ? read_contents(file, &(struct hash){0}, &contents, err) : NULL;
    const bool is_own = record && is_same(&contents.owner, &text->owner);
    record_release(record);
    if (file)
        fclose(file);
    return is_own ||
           fail(err, "it exists, and was not saved by Shoal for this API key; choose another name");
}

static bool check_room(const struct store *store, const struct saved_text *text,
                       const struct buffer *records, struct error *err) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < BUFFER_COUNT(records, struct found_record); i++)
        bytes += text->form->bytes[BUFFER_ITEMS(records, struct found_record)[i].key.kind];
    struct statvfs disk;
    return statvfs(store_folder(store), &disk) != 0 ||
           (uint64_t)disk.f_bavail * disk.f_frsize >= bytes + SPARE_DISK_BYTES ||
           fail(err, "it takes %s, which would leave less than %s of the disk free",
                units_size(bytes).text, units_size(SPARE_DISK_BYTES).text);
}

/* Releases the record. */
static bool write_record(struct atomic_file *file, enum record_type type, const struct hash *name,
                         struct record *record, struct slot_file_totals *totals,
                         struct error *err) {
    const bool ok = record_file_write(file, type, name, record, err);
    totals->bytes += RECORD_HEADER_BYTES + record->size;
    record_release(record);
    return ok;
}

static bool write_contents(struct atomic_file *file, const struct saved_text *text,
                           size_t n_records, struct slot_file_totals *totals, struct error *err) {
    const struct contents contents = {.owner = text->owner, .n_records = n_records};
    const size_t token_bytes = text->n_tokens * sizeof *text->tokens;
    struct record *record = record_allocate(sizeof contents + token_bytes);
    if (!record)
        return fail_no_memory(err);
    memcpy(record->bytes, &contents, sizeof contents);
    if (token_bytes)
        memcpy(record->bytes + sizeof contents, text->tokens, token_bytes);
    return write_record(file, RECORD_OF_SLOT, &text->root, record, totals, err);
}

bool slot_file_write(struct store *store, const char *name, struct saved_text *text,
                     struct slot_file_totals *totals, struct error *err) {
    struct resumption resumption = saved_text_resume(text, store, 0, 0, text->n_tokens);
    const struct found_record *found = BUFFER_ITEMS(&resumption.records, struct found_record);
    const size_t count = BUFFER_COUNT(&resumption.records, struct found_record);
    const struct path path = path_of(store, name);
    struct atomic_file file = {0};
    *totals = (struct slot_file_totals){.n_tokens = resumption.position};
    bool ok = (resumption.position > 0 || fail(err, "the slot has no state to save")) &&
              check_replaceable(path.text, text, err) &&
              check_room(store, text, &resumption.records, err) &&
              record_file_create(&file, path.text, err) &&
              write_contents(&file, text, count, totals, err);
    for (size_t i = 0; ok && i < count; i++) {
        struct record *record = store_get(store, &found[i].name);
        ok = record ? write_record(&file, RECORD_OF_STATE, &found[i].name, record, totals, err)
                    : fail(err, "a part of its state left the store meanwhile; try again");
    }
    ok = ok && atomic_file_commit(&file, err);
    atomic_file_close(&file);
    buffer_free(&resumption.records);
    return ok || fail_within(err, "cannot save %s", name);
}

/* The folder's writer must keep up, or all of a large file would wait in memory. */
static bool read_records(FILE *file, struct store *store, uint64_t count, struct error *err) {
    for (uint64_t i = 0; i < count; i++) {
        struct hash name;
        struct record *record = record_file_read(file, RECORD_OF_STATE, &name, err);
        if (!record)
            return false;
        store_await_room(store);
        store_put(store, &name, record);
        record_release(record);
    }
    return true;
}

static bool read_file(FILE *file, struct store *store, struct saved_text *texts, size_t n_texts,
                      struct buffer *tokens, struct slot_file_totals *totals, struct error *err) {
    struct hash root;
    struct contents contents;
    struct record *record = read_contents(file, &root, &contents, err);
    if (!record)
        return false;
    buffer_append(tokens, record->bytes + sizeof contents, record->size - sizeof contents);
    record_release(record);
    struct saved_text *text = texts;
    while (text < texts + n_texts && !is_same(&text->root, &root))
        text++;
    if (text == texts + n_texts)
        return fail(err, "it was saved with another API key, model file or kind of cache");
    if ((tokens->failed && !fail_no_memory(err)) ||
        !read_records(file, store, contents.n_records, err))
        return false;
    text->tokens = BUFFER_ITEMS(tokens, int32_t);
    text->n_tokens = BUFFER_COUNT(tokens, int32_t);
    struct resumption resumption = saved_text_resume(text, store, 0, 0, text->n_tokens);
    saved_text_freshen(text, store, resumption.position);
    buffer_free(&resumption.records);
    *totals =
        (struct slot_file_totals){.n_tokens = resumption.position, .bytes = (uint64_t)ftello(file)};
    return resumption.position > 0 ||
           fail(err, "the store is too small for it, or it is from a tensor split or a GPU and "
                     "this server runs a layer split on CPUs");
}

bool slot_file_read(struct store *store, const char *name, struct saved_text *texts, size_t n_texts,
                    struct buffer *tokens, struct slot_file_totals *totals, struct error *err) {
    FILE *file = record_file_open(path_of(store, name).text, err);
    const bool ok = file && read_file(file, store, texts, n_texts, tokens, totals, err);
    if (file)
        fclose(file);
    return ok || fail_within(err, "cannot restore %s", name);
}
