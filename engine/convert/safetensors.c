#include "engine/convert/safetensors.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>

#include "engine/gguf/identify.h"
#include "engine/gguf/reader.h"
#include "kernels/numbers.h"

enum { MAX_HEADER_BYTES = 100 * 1000 * 1000 }; /* the format's own limit */

struct shard {
    struct mapping mapping;
    size_t full_bytes; /* more than the mapping's, if that is only the file's start */
    json_t *header;    /* holds the tensors' names */
};

struct safetensors {
    struct buffer shards;  /* of struct shard */
    struct buffer tensors; /* of struct safetensor, sorted by name */
};

/* Where the shards are: in the folder, unless there are starts of them. */
struct source {
    struct folder folder;
    const struct file_start *starts;
    size_t n_starts;
};

static const struct format *float_format(const char *type) {
    static const enum format_id ids[] = {FORMAT_F32, FORMAT_F16, FORMAT_BF16};
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        if (strcmp(type, format_get(ids[i])->name) == 0)
            return format_get(ids[i]);
    return NULL;
}

static size_t item_bytes(const struct safetensor *tensor) {
    static const struct {
        const char *type;
        size_t bytes;
    } types[] = {{"U8", 1}, {"I8", 1}, {"F8_E4M3", 1}, {"F8_E8M0", 1}, {"I32", 4}, {"I64", 8}};
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (safetensor_is(tensor, types[i].type))
            return types[i].bytes;
    return tensor->format ? tensor->format->block_bytes : 0;
}

static bool read_shape(const json_t *shape, struct safetensor *tensor) {
    tensor->rank = json_array_size(shape);
    tensor->n_rows = tensor->n_columns = tensor->n_matrix_rows = 1;
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        tensor->n_matrix_rows = tensor->n_columns;
        if (!checked_multiply(tensor->n_rows, tensor->n_columns, &tensor->n_rows) ||
            !folder_index(json_array_get(shape, axis), UINT32_MAX, &tensor->n_columns))
            return false;
    }
    tensor->item_bytes = item_bytes(tensor);
    size_t bytes;
    return !tensor->item_bytes ||
           (checked_multiply(tensor->n_rows, tensor->n_columns * tensor->item_bytes, &bytes) &&
            bytes == tensor->bytes);
}

static bool read_tensor(const json_t *entry, const struct shard *shard, size_t data_start,
                        struct safetensor *tensor, struct error *err) {
    const json_t *offsets = json_object_get(entry, "data_offsets");
    size_t start = 0, end = 0;
    const bool is_placed = folder_index(json_array_get(offsets, 1), INT64_MAX, &end) &&
                           folder_index(json_array_get(offsets, 0), end + 1, &start);
    tensor->type = folder_text(entry, "dtype");
    tensor->format = float_format(tensor->type);
    tensor->bytes = end - start;
    if (!is_placed || !read_shape(json_object_get(entry, "shape"), tensor))
        return fail(err, "the shape and offsets of %s do not agree; download the file again",
                    gguf_quote_text(tensor->name).text);
    if (end > shard->full_bytes - data_start)
        return fail(err, "the file is cut short, at %s; download it again",
                    gguf_quote_text(tensor->name).text);
    if (data_start + end <= shard->mapping.size)
        tensor->data = shard->mapping.data + data_start + start;
    return true;
}

static bool read_header(struct safetensors *weights, struct shard *shard, struct error *err) {
    struct reader reader = {.data = shard->mapping.data, .size = shard->mapping.size};
    const size_t header_bytes = reader_u64(&reader);
    if (header_bytes > MAX_HEADER_BYTES || reader.cut_short)
        return identify_as_downloaded(shard->mapping, err) &&
               fail(err, "this is not a safetensors file");
    const char *header = (const char *)reader_items(&reader, header_bytes, 1);
    if (!header)
        return fail(err, "the file is cut short, inside its header; download it again");
    shard->header = json_loadb(header, header_bytes, 0, NULL);
    mapping_release(&shard->mapping, (const uint8_t *)header, header_bytes);
    if (!json_is_object(shard->header))
        return fail(err, "its header is damaged; download it again");
    const char *name;
    const json_t *entry;
    json_object_foreach(shard->header, name, entry) {
        struct safetensor tensor = {.name = name, .file = shard->mapping};
        if (strcmp(name, "__metadata__") == 0)
            continue;
        if (!read_tensor(entry, shard, reader.position, &tensor, err))
            return false;
        buffer_append(&weights->tensors, &tensor, sizeof tensor);
    }
    return !weights->tensors.failed || fail_no_memory(err);
}

static bool add_shard(struct safetensors *weights, const struct source *source, const char *name,
                      struct error *err) {
    if (strchr(name, '/'))
        return fail(err, "%s names %s, which is not in the model's folder",
                    folder_file_names[FILE_WEIGHT_INDEX], gguf_quote_text(name).text);
    struct shard *shard = buffer_extend(&weights->shards, sizeof *shard);
    if (!shard)
        return fail_no_memory(err);
    *shard = (struct shard){0};
    struct buffer path = {0};
    const struct file_start *start = NULL;
    for (size_t i = 0; i < source->n_starts; i++)
        if (strcmp(source->starts[i].name, name) == 0)
            start = &source->starts[i];
    buffer_printf(&path, "%s/%s", source->folder.path, name);
    bool ok = mapping_open(&shard->mapping, start ? start->path : buffer_text(&path), err);
    shard->full_bytes = max_size(shard->mapping.size, start ? start->full_bytes : 0);
    ok = ok && read_header(weights, shard, err);
    buffer_free(&path);
    return ok || fail_within(err, "%s", gguf_quote_text(name).text);
}

/* The file names are the keys of `names`. */
static bool list_indexed(struct folder folder, json_t *names, struct error *err) {
    json_t *index;
    const bool ok = folder_read_json(folder, FILE_WEIGHT_INDEX, &index, err);
    json_t *map = json_object_get(index, "weight_map");
    for (void *entry = json_object_iter(map); entry; entry = json_object_iter_next(map, entry))
        json_object_set_new(names, json_string_value(json_object_iter_value(entry)), json_null());
    json_decref(index);
    return ok;
}

static void list_matching(const struct source *source, const char *pattern, json_t *names) {
    for (size_t i = 0; i < source->n_starts; i++)
        if (fnmatch(pattern, source->starts[i].name, FNM_PERIOD) == 0)
            json_object_set_new(names, source->starts[i].name, json_null());
    DIR *listing = opendir(source->folder.path);
    if (!listing)
        return;
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing))
        if (fnmatch(pattern, entry->d_name, FNM_PERIOD) == 0)
            json_object_set_new(names, entry->d_name, json_null());
    closedir(listing);
}

/* In the order in which transformers looks, since a folder may hold the weights twice. */
static bool list_shards(const struct source *source, json_t *names, struct error *err) {
    list_matching(source, "model.safetensors", names);
    if (!json_object_size(names) && !list_indexed(source->folder, names, err))
        return false;
    if (!json_object_size(names))
        list_matching(source, "*.safetensors", names);
    return json_object_size(names) ||
           fail(err, "there are no .safetensors files. PyTorch .bin files cannot be converted: "
                     "save the model as safetensors first");
}

static int compare_names(const void *left, const void *right) {
    return strcmp(((const struct safetensor *)left)->name,
                  ((const struct safetensor *)right)->name);
}

static bool sort_tensors(struct safetensors *weights, struct error *err) {
    size_t count;
    struct safetensor *tensors = safetensors_all(weights, &count);
    if (count == 0)
        return fail(err, "the .safetensors files hold no tensors");
    qsort(tensors, count, sizeof *tensors, compare_names);
    for (size_t i = 1; i < count; i++)
        if (compare_names(&tensors[i - 1], &tensors[i]) == 0)
            return fail(err, "two .safetensors files hold %s; keep one copy of the weights",
                        gguf_quote_text(tensors[i].name).text);
    return true;
}

bool safetensors_start_is_too_short(const struct file_start *start) {
    struct mapping file;
    struct error ignored;
    if (!mapping_open(&file, start->path, &ignored))
        return false;
    struct reader reader = {.data = file.data, .size = file.size};
    const size_t header_bytes = reader_u64(&reader);
    const bool is_short =
        header_bytes <= MAX_HEADER_BYTES && !reader_expect(&reader, header_bytes, 1);
    mapping_close(&file);
    return is_short;
}

struct safetensors *safetensors_open(struct folder folder, const struct file_start *starts,
                                     size_t n_starts, struct error *err) {
    const struct source source = {.folder = folder, .starts = starts, .n_starts = n_starts};
    struct safetensors *weights = calloc(1, sizeof *weights);
    json_t *names = json_object();
    bool ok = weights && names ? list_shards(&source, names, err) : fail_no_memory(err);
    for (void *name = json_object_iter(names); ok && name;
         name = json_object_iter_next(names, name))
        ok = add_shard(weights, &source, json_object_iter_key(name), err);
    json_decref(names);
    if (ok && sort_tensors(weights, err))
        return weights;
    safetensors_free(weights);
    return NULL;
}

void safetensors_free(struct safetensors *weights) {
    if (!weights)
        return;
    struct shard *shards = BUFFER_ITEMS(&weights->shards, struct shard);
    for (size_t i = 0; i < BUFFER_COUNT(&weights->shards, struct shard); i++) {
        json_decref(shards[i].header);
        mapping_close(&shards[i].mapping);
    }
    buffer_free(&weights->shards);
    buffer_free(&weights->tensors);
    free(weights);
}

struct safetensor *safetensors_all(struct safetensors *weights, size_t *count) {
    *count = BUFFER_COUNT(&weights->tensors, struct safetensor);
    return BUFFER_ITEMS(&weights->tensors, struct safetensor);
}

struct safetensor *safetensors_find(struct safetensors *weights, const char *name) {
    size_t count;
    struct safetensor *tensors = safetensors_all(weights, &count);
    return bsearch(&(struct safetensor){.name = name}, tensors, count, sizeof *tensors,
                   compare_names);
}

struct safetensor *safetensors_with_prefix(struct safetensors *weights, const char *prefix,
                                           size_t *count) {
    size_t n_tensors, first = 0;
    struct safetensor *tensors = safetensors_all(weights, &n_tensors);
    for (size_t end = n_tensors; first < end;) {
        const size_t middle = first + (end - first) / 2;
        if (strcmp(tensors[middle].name, prefix) < 0)
            first = middle + 1;
        else
            end = middle;
    }
    const size_t length = strlen(prefix);
    *count = 0;
    while (first + *count < n_tensors && strncmp(tensors[first + *count].name, prefix, length) == 0)
        ++*count;
    return *count ? tensors + first : NULL;
}

int64_t safetensor_integer(const struct safetensor *tensor, size_t index) {
    const uint8_t *item = tensor->data + index * tensor->item_bytes;
    int32_t narrow;
    int64_t wide;
    if (tensor->item_bytes == sizeof wide) {
        memcpy(&wide, item, sizeof wide);
        return wide;
    }
    memcpy(&narrow, item, sizeof narrow);
    return narrow;
}
