#include "engine/gguf/part.h"

#include <inttypes.h>
#include <stdlib.h>

#include "engine/base/units.h"
#include "engine/gguf/identify.h"
#include "engine/gguf/reader.h"
#include "kernels/numbers.h"

/* The fewest bytes that each can take in a file, which bounds what a count makes us allocate. */
enum { LEAST_STRING_BYTES = 8, LEAST_VALUE_BYTES = 13, LEAST_TENSOR_BYTES = 24 };

static const char *const removed_formats[FORMAT_ID_LIMIT] = {
    [4] = "Q4_2",      [5] = "Q4_3",        [31] = "Q4_0_4_4",   [32] = "Q4_0_4_8",
    [33] = "Q4_0_8_8", [36] = "IQ4_NL_4_4", [37] = "IQ4_NL_4_8", [38] = "IQ4_NL_8_8",
};

#define fail_damaged(err, ...)    \
    (error_set(err, __VA_ARGS__), \
     fail(err, "%s. The file is damaged; download it again", (err)->message))

static bool check_version(uint32_t version, struct error *err) {
    const uint32_t swapped = __builtin_bswap32(version);
    if (version == 2 || version == 3)
        return true;
    if (swapped >= 1 && swapped <= 3)
        return fail(err,
                    "this is a big-endian GGUF file; download the ordinary, little-endian one");
    return fail(err,
                "this is GGUF version %" PRIu32 ", and only versions 2 and 3 can be read; "
                "download a current conversion of the model",
                version);
}

static bool read_items(struct reader *reader, struct gguf_value *value, struct error *err) {
    if (value->type != GGUF_STRING) {
        value->numbers = reader_items(reader, value->count, gguf_type_bytes(value->type));
        return !reader->cut_short;
    }
    if (!reader_expect(reader, value->count, LEAST_STRING_BYTES))
        return false;
    struct gguf_string *strings = calloc(value->count + 1, sizeof *strings);
    if (!strings)
        return fail_no_memory(err);
    value->strings = strings;
    for (size_t i = 0; i < value->count; i++)
        strings[i] = reader_string(reader);
    return !reader->cut_short;
}

static bool read_value(struct reader *reader, struct gguf_value *value, struct error *err) {
    value->key = reader_string(reader);
    if (value->key.size == 0 || value->key.size > GGUF_MAX_KEY_BYTES)
        return fail_damaged(err, "a key is %zu bytes long, not 1 to %d", value->key.size,
                            GGUF_MAX_KEY_BYTES);
    uint32_t type = reader_u32(reader);
    value->count = 1;
    value->is_array = type == GGUF_ARRAY;
    if (value->is_array) {
        type = reader_u32(reader);
        value->count = reader_u64(reader);
    }
    if (type == GGUF_ARRAY)
        return fail(err, "%s is an array of arrays, which is not supported",
                    gguf_quote(value->key).text);
    if (type > GGUF_F64)
        return fail_damaged(err, "%s has the unknown value type %" PRIu32,
                            gguf_quote(value->key).text, type);
    value->type = (enum gguf_type)type;
    return read_items(reader, value, err);
}

static int compare_keys(const void *left, const void *right) {
    const struct gguf_string a = (*(const struct gguf_value *const *)left)->key;
    const struct gguf_string b = (*(const struct gguf_value *const *)right)->key;
    if (a.size != b.size)
        return a.size < b.size ? -1 : 1;
    return memcmp(a.data, b.data, a.size);
}

static bool read_values(struct reader *reader, struct part *part, size_t count, struct error *err) {
    part->values = calloc(count + 1, sizeof *part->values);
    part->values_by_key = calloc(count + 1, sizeof(struct gguf_value *));
    if (!part->values || !part->values_by_key)
        return fail_no_memory(err);
    part->n_values = count;
    const struct gguf_value **sorted = part->values_by_key;
    for (size_t i = 0; i < count; i++) {
        sorted[i] = &part->values[i];
        if (!read_value(reader, &part->values[i], err))
            return false;
    }
    qsort(sorted, count, sizeof(struct gguf_value *), compare_keys);
    for (size_t i = 1; i < count; i++)
        if (compare_keys(&sorted[i - 1], &sorted[i]) == 0)
            return fail_damaged(err, "the key %s appears twice", gguf_quote(sorted[i]->key).text);
    return true;
}

/* Moves the values out of the file, whose first `bytes` hold them. */
static bool copy_values(struct part *part, size_t bytes, struct error *err) {
    const char *from = (const char *)part->mapping.data;
    char *to = malloc(bytes);
    if (!to)
        return fail_no_memory(err);
    part->metadata = memcpy(to, from, bytes);
    for (struct gguf_value *value = part->values; value < part->values + part->n_values; value++) {
        struct gguf_string *strings = (struct gguf_string *)value->strings;
        value->key.data = to + (value->key.data - from);
        if (value->numbers)
            value->numbers = part->metadata + (value->numbers - part->mapping.data);
        for (size_t i = 0; strings && i < value->count; i++)
            strings[i].data = to + (strings[i].data - from);
    }
    return true;
}

static bool refuse_format(const char *tensor, uint32_t id, struct error *err) {
    if (id < FORMAT_ID_LIMIT && removed_formats[id])
        error_set(err, "the type %s, which was removed from GGUF", removed_formats[id]);
    else
        error_set(err, "the unknown type %" PRIu32, id);
    return fail(err, "tensor %s has %s. Get the model in a supported type: %s",
                gguf_quote_text(tensor).text, err->message, format_runnable_names().text);
}

static bool measure_tensor(struct gguf_tensor *tensor, struct error *err) {
    const struct format *format = tensor->format;
    if (tensor->dims[0] % format->block_size != 0)
        return fail_damaged(err, "tensor %s has %zu columns, but %s needs a multiple of %" PRIu32,
                            gguf_quote_text(tensor->name).text, tensor->dims[0], format->name,
                            format->block_size);
    size_t n_values = 1;
    bool fits = true;
    for (size_t axis = 0; axis < COUNT_OF(tensor->dims); axis++)
        fits = fits && checked_multiply(n_values, tensor->dims[axis], &n_values);
    if (!fits || n_values == 0 ||
        !checked_multiply(n_values / format->block_size, format->block_bytes, &tensor->bytes))
        return fail_damaged(err, "tensor %s has an impossible shape",
                            gguf_quote_text(tensor->name).text);
    return true;
}

static bool read_tensor(struct reader *reader, struct gguf_tensor *tensor, struct error *err) {
    const struct gguf_string name = reader_string(reader);
    if (name.size == 0 || name.size >= sizeof tensor->name || memchr(name.data, '\0', name.size))
        return fail_damaged(err, "the tensor name \"%s\" is not 1 to %zu characters",
                            gguf_quote(name).text, sizeof tensor->name - 1);
    memcpy(tensor->name, name.data, name.size);
    tensor->rank = reader_u32(reader);
    if (tensor->rank > COUNT_OF(tensor->dims))
        return fail_damaged(err, "tensor %s has %" PRIu32 " dimensions, and the most is %zu",
                            gguf_quote(name).text, tensor->rank, COUNT_OF(tensor->dims));
    for (size_t axis = 0; axis < COUNT_OF(tensor->dims); axis++)
        tensor->dims[axis] = axis < tensor->rank ? reader_u64(reader) : 1;
    const uint32_t id = reader_u32(reader);
    tensor->format = format_get(id);
    return tensor->format ? measure_tensor(tensor, err) : refuse_format(tensor->name, id, err);
}

static bool read_alignment(const struct part *part, size_t *alignment, struct error *err) {
    *alignment = GGUF_DEFAULT_ALIGNMENT;
    if (!part_get_size(part, "general.alignment", GGUF_MAX_ALIGNMENT, alignment, err))
        return false;
    if (*alignment == 0 || (*alignment % 8 != 0 && 8 % *alignment != 0))
        return fail_damaged(err, "general.alignment is %zu, not a power of two or a multiple of 8",
                            *alignment);
    return true;
}

static bool read_split(struct part *part, struct error *err) {
    if (!part_get_size(part, "split.count", GGUF_MAX_PARTS, &part->n_parts, err))
        return false;
    part->n_parts = max_size(part->n_parts, 1); /* a merged model says 0 */
    return part_get_size(part, "split.no", part->n_parts - 1, &part->index, err);
}

static bool has_magic_at(struct mapping file, size_t offset) {
    return offset + 4 <= file.size && memcmp(file.data + offset, "GGUF", 4) == 0;
}

/* `end` is where the part's contents stop. Writers differ on whether padding follows. */
static bool check_end(const struct part *part, size_t end, size_t alignment, struct error *err) {
    const struct mapping file = part->mapping;
    if (end > file.size + part->absent_bytes)
        return fail(err,
                    "the file is cut short: it has %zu of its %zu bytes (%s). "
                    "Finish the download, or download it again",
                    file.size + part->absent_bytes, end, units_size(end).text);
    if (part->n_parts > 1 &&
        (has_magic_at(file, end) || has_magic_at(file, round_up(end, alignment))))
        return fail(err,
                    "this is a split model whose parts were joined into one file, as with "
                    "`cat`. Keep the %zu parts as separate files, and name the first",
                    part->n_parts);
    return true;
}

/* `offsets` count from the start of the data, which follows the header at `header_bytes`. */
static bool place_tensors(struct part *part, const size_t *offsets, size_t header_bytes,
                          struct error *err) {
    size_t alignment, end = header_bytes;
    if (!read_alignment(part, &alignment, err))
        return false;
    const size_t data_start = round_up(header_bytes, alignment);
    for (size_t i = 0; i < part->n_tensors; i++) {
        struct gguf_tensor *tensor = &part->tensors[i];
        size_t start;
        if (offsets[i] % alignment != 0 || !checked_add(data_start, offsets[i], &start) ||
            start < end || !checked_add(start, tensor->bytes, &end))
            return fail_damaged(err, "tensor %s is misplaced, at offset %zu",
                                gguf_quote_text(tensor->name).text, offsets[i]);
        tensor->file = part->mapping;
        if (end <= part->mapping.size)
            tensor->data = part->mapping.data + start;
    }
    return check_end(part, end, alignment, err);
}

static bool read_tensors(struct reader *reader, struct part *part, size_t count,
                         struct error *err) {
    part->tensors = calloc(count + 1, sizeof *part->tensors);
    part->n_tensors = count;
    size_t *offsets = calloc(count + 1, sizeof *offsets);
    bool ok = (part->tensors && offsets) || fail_no_memory(err);
    for (size_t i = 0; ok && i < count; i++) {
        ok = read_tensor(reader, &part->tensors[i], err);
        offsets[i] = reader_u64(reader);
    }
    ok = ok && !reader->cut_short && place_tensors(part, offsets, reader->position, err);
    free(offsets);
    return ok;
}

static bool read_header(struct reader *reader, struct part *part, struct error *err) {
    reader_u32(reader); /* the magic number */
    part->version = reader_u32(reader);
    if (!check_version(part->version, err))
        return false;
    const size_t n_tensors = reader_u64(reader), n_values = reader_u64(reader);
    if (n_tensors > GGUF_MAX_TENSORS || n_values > GGUF_MAX_KEYS)
        return fail_damaged(err, "it claims %zu tensors and %zu keys, and the limits are %d and %d",
                            n_tensors, n_values, GGUF_MAX_TENSORS, GGUF_MAX_KEYS);
    return reader_expect(reader, n_values, LEAST_VALUE_BYTES) &&
           read_values(reader, part, n_values, err) && !reader->cut_short &&
           copy_values(part, reader->position, err) && read_split(part, err) &&
           reader_expect(reader, n_tensors, LEAST_TENSOR_BYTES) &&
           read_tensors(reader, part, n_tensors, err);
}

static bool read_file(struct part *part, struct error *err) {
    struct reader reader = {.data = part->mapping.data, .size = part->mapping.size};
    const bool ok = read_header(&reader, part, err);
    mapping_release(&part->mapping, reader.data, reader.position);
    part->ends_in_header = reader.cut_short;
    /* Any other complaint is then only about the zeros that the reader gave. */
    if (reader.cut_short)
        return fail(err,
                    "the file is cut short: it ends after %zu bytes, inside its header. "
                    "Finish the download, or download it again",
                    reader.size);
    return ok;
}

/* The last one ends with the file, which a program that rewrites it gets to last. */
static bool take_samples(const struct mapping *file, uint8_t (*samples)[PART_SAMPLE_BYTES]) {
    const size_t bytes = min_size(file->size, PART_SAMPLE_BYTES);
    for (size_t i = 0; i < PART_SAMPLES; i++)
        if (!mapping_copy(file, file->data + (file->size - bytes) * i / (PART_SAMPLES - 1), bytes,
                          samples[i]))
            return false;
    return true;
}

/* Renaming another file onto this one is harmless, but to `stat` it looks just like `cp -p` of a
 * file with the same size and time, as two fine-tunes in one archive have. The samples decide. */
bool part_is_unchanged(const struct part *part) {
    const enum mapping_state state = mapping_state(&part->mapping);
    if (state != MAPPING_TOUCHED)
        return state == MAPPING_INTACT;
    uint8_t samples[PART_SAMPLES][PART_SAMPLE_BYTES] = {0};
    return take_samples(&part->mapping, samples) &&
           memcmp(samples, part->samples, sizeof samples) == 0;
}

bool part_open(struct part *part, const char *path, struct error *err) {
    *part = (struct part){0};
    return (identify_as_file(path, err) && mapping_open(&part->mapping, path, err) &&
            identify_as_gguf(part->mapping, err) && read_file(part, err) &&
            (take_samples(&part->mapping, part->samples) ||
             fail(err, "the file cannot be read"))) ||
           fail_within(err, "%s", path);
}

bool part_open_start(struct part *part, const struct file_start *start, struct error *err) {
    *part = (struct part){0};
    const bool is_open = mapping_open(&part->mapping, start->path, err);
    part->absent_bytes = start->full_bytes - min_size(part->mapping.size, start->full_bytes);
    return (is_open && identify_as_gguf(part->mapping, err) && read_file(part, err)) ||
           fail_within(err, "%s", start->name);
}

void part_close(struct part *part) {
    for (size_t i = 0; i < part->n_values; i++)
        free((void *)part->values[i].strings);
    free(part->values);
    free(part->values_by_key);
    free(part->tensors);
    free(part->metadata);
    mapping_close(&part->mapping);
    *part = (struct part){0};
}

const struct gguf_value *part_find_value(const struct part *part, const char *key) {
    const struct gguf_value wanted = {.key = {key, strlen(key)}}, *pointer = &wanted;
    const struct gguf_value **found = bsearch(&pointer, part->values_by_key, part->n_values,
                                              sizeof(struct gguf_value *), compare_keys);
    return found ? *found : NULL;
}

bool part_get_size(const struct part *part, const char *key, size_t limit, size_t *out,
                   struct error *err) {
    const struct gguf_value *value = part_find_value(part, key);
    int64_t number;
    if (!value)
        return true;
    if (value->is_array)
        return fail_damaged(err, "%s is an array, not a number", key);
    if (!gguf_integer_at(value, 0, &number, err))
        return false;
    if (number < 0 || (size_t)number > limit)
        return fail_damaged(err, "%s is %" PRId64 ", not 0 to %zu", key, number, limit);
    *out = (size_t)number;
    return true;
}
