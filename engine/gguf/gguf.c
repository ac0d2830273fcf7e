#include "engine/gguf/gguf.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "engine/base/buffer.h"
#include "engine/gguf/ollama.h"
#include "engine/gguf/part.h"
#include "engine/gguf/split.h"

enum { MANY_PARTS = 16 };

struct gguf {
    struct buffer path;
    struct part *parts; /* the first has the model's metadata */
    size_t n_parts;
    struct buffer tensors; /* of struct gguf_tensor, from all parts */
    const struct gguf_tensor **tensors_by_name;
    struct buffer amendments; /* of struct amendment */
    bool has_only_headers;
};

static bool add_tensors(struct gguf *file, const struct part *part, struct error *err) {
    if (BUFFER_COUNT(&file->tensors, struct gguf_tensor) + part->n_tensors > GGUF_MAX_TENSORS)
        return fail(err, "%s: its parts hold more than %d tensors", gguf_path(file),
                    GGUF_MAX_TENSORS);
    buffer_append(&file->tensors, part->tensors, part->n_tensors * sizeof *part->tensors);
    return !(file->tensors.failed || file->path.failed) || fail_no_memory(err);
}

static bool check_place(const struct gguf *file, size_t index, const char *path,
                        struct error *err) {
    const struct part *part = &file->parts[index];
    return (part->index == index && part->n_parts == file->n_parts) ||
           fail(err,
                "%s: this should be part %zu of %zu, but it holds part %zu of %zu. Download "
                "the parts again, and keep their names",
                path, index + 1, file->n_parts, part->index + 1, part->n_parts);
}

/* `named_path` is that of the part which the user named. That one is open already. */
static bool open_part(struct gguf *file, size_t index, const char *named_path, struct error *err) {
    struct part *part = &file->parts[index];
    struct buffer path = {0};
    bool ok = true;
    if (part->mapping.data)
        buffer_append_text(&path, named_path);
    else
        ok = split_find_part(named_path, index, file->n_parts, &path, err) &&
             part_open(part, path.data, err);
    ok = ok && check_place(file, index, buffer_text(&path), err);
    if (index == 0)
        file->path = path;
    else
        buffer_free(&path);
    return ok && add_tensors(file, part, err);
}

/* Each part stays open. Some models have a part for each tensor, which is more than the usual soft
 * limit of 1,024 descriptors, and sockets need theirs too. */
static void allow_descriptors(size_t n_parts) {
    struct rlimit limit;
    if (n_parts > MANY_PARTS && getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static bool open_parts(struct gguf *file, const char *path, struct error *err) {
    struct part named;
    if (part_open(&named, path, err)) {
        file->parts = calloc(named.n_parts, sizeof *file->parts);
        if (!file->parts)
            error_set(err, "out of memory");
    }
    if (!file->parts) {
        part_close(&named);
        return false;
    }
    file->n_parts = named.n_parts;
    file->parts[named.index] = named;
    allow_descriptors(file->n_parts);
    for (size_t index = 0; index < file->n_parts; index++)
        if (!open_part(file, index, path, err))
            return false;
    return true;
}

static bool check_tensor_count(const struct gguf *file, struct error *err) {
    const size_t count = BUFFER_COUNT(&file->tensors, struct gguf_tensor);
    size_t expected = count;
    if (file->n_parts > 1 &&
        !part_get_size(file->parts, "split.tensors.count", GGUF_MAX_TENSORS, &expected, err))
        return false;
    return count == expected ||
           fail(err,
                "the parts hold %zu tensors, not %zu, so they are from different models. "
                "Download them again",
                count, expected);
}

static int compare_name(const void *name, const void *tensor) {
    return strcmp(name, (*(const struct gguf_tensor *const *)tensor)->name);
}

static int compare_tensors(const void *left, const void *right) {
    return compare_name((*(const struct gguf_tensor *const *)left)->name, right);
}

static bool index_tensors(struct gguf *file, struct error *err) {
    size_t count;
    const struct gguf_tensor *tensors = gguf_tensors(file, &count);
    const struct gguf_tensor **sorted = calloc(count + 1, sizeof(struct gguf_tensor *));
    if (!sorted)
        return fail_no_memory(err);
    file->tensors_by_name = sorted;
    for (size_t i = 0; i < count; i++)
        sorted[i] = &tensors[i];
    qsort(sorted, count, sizeof(struct gguf_tensor *), compare_tensors);
    for (size_t i = 1; i < count; i++)
        if (compare_tensors(&sorted[i - 1], &sorted[i]) == 0)
            return fail(err, "the tensor %s appears twice; download the model again",
                        gguf_quote_text(sorted[i]->name).text);
    return true;
}

static bool amend(struct gguf *file, struct error *err) {
    struct buffer amendments = {0};
    const bool ok = ollama_find_amendments(file, &amendments, err);
    file->amendments = amendments;
    return ok;
}

/* Takes the file, whether or not its parts opened. */
static struct gguf *finish_opening(struct gguf *file, bool has_parts, struct error *err) {
    if (has_parts &&
        ((check_tensor_count(file, err) && index_tensors(file, err) && amend(file, err)) ||
         fail_within(err, "%s", gguf_path(file))))
        return file;
    gguf_free(file);
    return NULL;
}

struct gguf *gguf_open(const char *path, struct error *err) {
    struct gguf *file = calloc(1, sizeof *file);
    return finish_opening(file, file ? open_parts(file, path, err) : fail_no_memory(err), err);
}

bool gguf_start_is_too_short(const struct file_start *start) {
    struct part part;
    struct error ignored;
    const bool is_short = !part_open_start(&part, start, &ignored) && part.ends_in_header;
    part_close(&part);
    return is_short;
}

static bool open_starts(struct gguf *file, const struct file_start *starts, size_t n_parts,
                        struct error *err) {
    file->parts = calloc(n_parts, sizeof *file->parts);
    if (!file->parts)
        return fail_no_memory(err);
    file->n_parts = n_parts;
    file->has_only_headers = true;
    allow_descriptors(n_parts);
    buffer_append_text(&file->path, starts->name);
    for (size_t i = 0; i < n_parts; i++)
        if (!part_open_start(&file->parts[i], &starts[i], err) ||
            !check_place(file, i, starts[i].name, err) || !add_tensors(file, &file->parts[i], err))
            return false;
    return true;
}

struct gguf *gguf_open_starts(const struct file_start *starts, size_t n_parts, struct error *err) {
    struct gguf *file = calloc(1, sizeof *file);
    return finish_opening(
        file, file ? open_starts(file, starts, n_parts, err) : fail_no_memory(err), err);
}

bool gguf_has_weights(const struct gguf *file) {
    return !file->has_only_headers;
}

void gguf_free(struct gguf *file) {
    if (!file)
        return;
    for (size_t i = 0; i < file->n_parts; i++)
        part_close(&file->parts[i]);
    for (size_t i = 0; i < BUFFER_COUNT(&file->amendments, struct amendment); i++)
        free(BUFFER_ITEMS(&file->amendments, struct amendment)[i].memory);
    buffer_free(&file->amendments);
    free(file->parts);
    free(file->tensors_by_name);
    buffer_free(&file->tensors);
    buffer_free(&file->path);
    free(file);
}

bool gguf_check_unchanged(const struct gguf *file, struct error *err) {
    for (size_t i = 0; !file->has_only_headers && i < file->n_parts; i++)
        if (!part_is_unchanged(&file->parts[i]))
            return fail(err,
                        "%s: the model's file changed while it was in use; start Shoal again to "
                        "load it as it is now",
                        gguf_path(file));
    return true;
}

bool gguf_read_tensor(const struct gguf_tensor *tensor, size_t offset, size_t bytes, void *out,
                      struct error *err) {
    return (tensor->data && mapping_copy(&tensor->file, tensor->data + offset, bytes, out)) ||
           fail(err, "tensor %s cannot be read from the model's file",
                gguf_quote_text(tensor->name).text);
}

const char *gguf_path(const struct gguf *file) {
    return buffer_text(&file->path);
}

uint32_t gguf_version(const struct gguf *file) {
    return file->parts->version;
}

size_t gguf_part_count(const struct gguf *file) {
    return file->n_parts;
}

const struct gguf_value *gguf_values(const struct gguf *file, size_t *count) {
    *count = file->parts->n_values;
    return file->parts->values;
}

static const struct amendment *find_amendment(const struct gguf *file, struct gguf_string key) {
    const struct amendment *items = BUFFER_ITEMS(&file->amendments, struct amendment);
    for (size_t i = 0; i < BUFFER_COUNT(&file->amendments, struct amendment); i++)
        if (items[i].value.key.size == key.size &&
            memcmp(items[i].value.key.data, key.data, key.size) == 0)
            return &items[i];
    return NULL;
}

bool gguf_is_amended(const struct gguf *file, struct gguf_string key) {
    return find_amendment(file, key);
}

const struct gguf_value *gguf_find_value(const struct gguf *file, const char *key) {
    const struct amendment *amendment =
        find_amendment(file, (struct gguf_string){.data = key, .size = strlen(key)});
    if (amendment)
        return amendment->is_removal ? NULL : &amendment->value;
    return part_find_value(file->parts, key);
}

const struct gguf_tensor *gguf_tensors(const struct gguf *file, size_t *count) {
    *count = BUFFER_COUNT(&file->tensors, struct gguf_tensor);
    return BUFFER_ITEMS(&file->tensors, struct gguf_tensor);
}

const struct gguf_tensor *gguf_find_tensor(const struct gguf *file, const char *name) {
    const struct gguf_tensor **found =
        bsearch(name, file->tensors_by_name, BUFFER_COUNT(&file->tensors, struct gguf_tensor),
                sizeof(struct gguf_tensor *), compare_name);
    return found ? *found : NULL;
}
