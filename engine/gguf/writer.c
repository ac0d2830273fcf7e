#include "engine/gguf/writer.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/atomic_file.h"
#include "engine/gguf/part.h"
#include "kernels/numbers.h"

struct gguf_writer {
    struct atomic_file file;
    struct buffer values, descriptors; /* as the file will hold them */
    struct buffer tensor_sizes;        /* of size_t */
    size_t n_values, data_bytes;
    size_t current_tensor, current_bytes; /* how far the writing has come */
};

struct gguf_writer *gguf_writer_new(const char *path, struct error *err) {
    struct gguf_writer *writer = calloc(1, sizeof *writer);
    if (writer ? atomic_file_open(&writer->file, path, err) : fail_no_memory(err))
        return writer;
    gguf_writer_free(writer);
    return NULL;
}

void gguf_writer_free(struct gguf_writer *writer) {
    if (!writer)
        return;
    atomic_file_close(&writer->file);
    buffer_free(&writer->values);
    buffer_free(&writer->descriptors);
    buffer_free(&writer->tensor_sizes);
    free(writer);
}

static struct gguf_string string_of(const char *text) {
    return (struct gguf_string){text, strlen(text)};
}

static void append_string(struct buffer *out, struct gguf_string string) {
    BUFFER_PUSH(out, uint64_t, string.size);
    buffer_append(out, string.data, string.size);
}

void gguf_writer_add_value(struct gguf_writer *writer, const struct gguf_value *value) {
    struct buffer *out = &writer->values;
    writer->n_values++;
    append_string(out, value->key);
    if (value->is_array)
        BUFFER_PUSH(out, uint32_t, GGUF_ARRAY);
    BUFFER_PUSH(out, uint32_t, value->type);
    if (value->is_array)
        BUFFER_PUSH(out, uint64_t, value->count);
    buffer_append(out, value->numbers, value->count * gguf_type_bytes(value->type));
    for (size_t i = 0; value->type == GGUF_STRING && i < value->count; i++)
        append_string(out, value->strings[i]);
}

void gguf_writer_add_array(struct gguf_writer *writer, const char *key, enum gguf_type type,
                           const void *items, size_t count) {
    gguf_writer_add_value(writer,
                          &(struct gguf_value){string_of(key), type, true, count, items, items});
}

static void add_single(struct gguf_writer *writer, const char *key, enum gguf_type type,
                       const void *item) {
    gguf_writer_add_value(writer, &(struct gguf_value){string_of(key), type, false, 1, item, item});
}

void gguf_writer_add_string(struct gguf_writer *writer, const char *key, const char *text) {
    const struct gguf_string string = string_of(text);
    add_single(writer, key, GGUF_STRING, &string);
}

void gguf_writer_add_u32(struct gguf_writer *writer, const char *key, uint32_t number) {
    add_single(writer, key, GGUF_U32, &number);
}

void gguf_writer_add_i32(struct gguf_writer *writer, const char *key, int32_t number) {
    add_single(writer, key, GGUF_I32, &number);
}

void gguf_writer_add_f32(struct gguf_writer *writer, const char *key, float number) {
    add_single(writer, key, GGUF_F32, &number);
}

void gguf_writer_add_bool(struct gguf_writer *writer, const char *key, bool flag) {
    add_single(writer, key, GGUF_BOOL, &(uint8_t){flag});
}

void gguf_writer_add_tensor(struct gguf_writer *writer, const struct gguf_tensor *tensor) {
    struct buffer *out = &writer->descriptors;
    append_string(out, string_of(tensor->name));
    BUFFER_PUSH(out, uint32_t, tensor->rank);
    buffer_append(out, tensor->dims, tensor->rank * sizeof *tensor->dims);
    BUFFER_PUSH(out, uint32_t, format_id(tensor->format));
    BUFFER_PUSH(out, uint64_t, writer->data_bytes);
    BUFFER_PUSH(&writer->tensor_sizes, size_t, tensor->bytes);
    writer->data_bytes += round_up(tensor->bytes, GGUF_DEFAULT_ALIGNMENT);
}

static bool pad_after(struct gguf_writer *writer, size_t bytes, struct error *err) {
    static const uint8_t zeros[GGUF_DEFAULT_ALIGNMENT];
    return atomic_file_write(&writer->file, zeros, round_up(bytes, sizeof zeros) - bytes, err);
}

bool gguf_writer_start(struct gguf_writer *writer, struct error *err) {
    const struct buffer *values = &writer->values, *descriptors = &writer->descriptors;
    if (values->failed || descriptors->failed || writer->tensor_sizes.failed)
        return fail_no_memory(err);
    const struct {
        char magic[4];
        uint32_t version;
        uint64_t n_tensors, n_values;
    } head = {
        {'G', 'G', 'U', 'F'}, 3, BUFFER_COUNT(&writer->tensor_sizes, size_t), writer->n_values};
    return atomic_file_write(&writer->file, &head, sizeof head, err) &&
           atomic_file_write(&writer->file, values->data, values->size, err) &&
           atomic_file_write(&writer->file, descriptors->data, descriptors->size, err) &&
           pad_after(writer, sizeof head + values->size + descriptors->size, err);
}

bool gguf_writer_write(struct gguf_writer *writer, const void *bytes, size_t size,
                       struct error *err) {
    assert(writer->current_tensor < BUFFER_COUNT(&writer->tensor_sizes, size_t));
    const size_t tensor_bytes = BUFFER_ITEMS(&writer->tensor_sizes, size_t)[writer->current_tensor];
    writer->current_bytes += size;
    assert(writer->current_bytes <= tensor_bytes);
    if (!atomic_file_write(&writer->file, bytes, size, err))
        return false;
    if (writer->current_bytes < tensor_bytes)
        return true;
    writer->current_tensor++;
    writer->current_bytes = 0;
    return pad_after(writer, tensor_bytes, err);
}

bool gguf_writer_finish(struct gguf_writer *writer, struct error *err) {
    assert(writer->current_tensor == BUFFER_COUNT(&writer->tensor_sizes, size_t));
    return atomic_file_commit(&writer->file, err);
}
