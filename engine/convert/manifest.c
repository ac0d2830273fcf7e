#include "engine/convert/manifest.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "kernels/numbers.h"

struct tensor_name tensor_name(const char *format, ...) {
    struct tensor_name name;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name.text, sizeof name.text, format, arguments);
    va_end(arguments);
    return name;
}

const struct safetensor *manifest_claim(struct manifest *manifest, const char *name) {
    struct safetensor *source = safetensors_find(manifest->weights, name);
    if (source)
        source->is_claimed = true;
    return source;
}

static bool check_source(const struct safetensor *source, size_t n_rows, size_t n_columns,
                         bool is_bytes, struct error *err) {
    if (is_bytes ? strcmp(source->type, "U8") != 0 : !source->format)
        return fail(err, "%s has the type %s; only %s can be converted", source->name,
                    gguf_quote_text(source->type).text, is_bytes ? "U8" : "F32, F16 and BF16");
    return (source->n_rows == n_rows && source->n_columns == n_columns) ||
           fail(err, "%s is %zu x %zu, but config.json calls for %zu x %zu", source->name,
                source->n_rows, source->n_columns, n_rows, n_columns);
}

const struct safetensor *manifest_need(struct manifest *manifest, const char *name, size_t n_rows,
                                       size_t n_columns, bool is_bytes, struct error *err) {
    const struct safetensor *source = manifest_claim(manifest, name);
    if (!source)
        error_set(err, "the tensor %s is missing; check that all the .safetensors files are there",
                  name);
    return source && check_source(source, n_rows, n_columns, is_bytes, err) ? source : NULL;
}

enum format_id manifest_format(const struct manifest *manifest, size_t n_columns) {
    const enum format_id format = convert_type_format(manifest->type);
    return n_columns % format_get(format)->block_size == 0 ? format : FORMAT_F16;
}

static struct gguf_tensor describe(const char *name, enum format_id format, size_t n_columns,
                                   size_t n_rows, size_t n_matrices) {
    struct gguf_tensor tensor = {
        .format = format_get(format),
        .rank = 1U + (n_rows > 0) + (n_matrices > 0),
        .dims = {n_columns, max_size(n_rows, 1), max_size(n_matrices, 1), 1},
    };
    snprintf(tensor.name, sizeof tensor.name, "%s", name);
    tensor.bytes = format_bytes(tensor.format, n_columns) * tensor.dims[1] * tensor.dims[2];
    return tensor;
}

void manifest_add_tensor(struct manifest *manifest, const char *name, enum format_id format,
                         size_t n_columns, size_t n_rows, size_t n_matrices) {
    const struct gguf_tensor tensor = describe(name, format, n_columns, n_rows, n_matrices);
    buffer_append(&manifest->tensors, &tensor, sizeof tensor);
    manifest->has_mxfp4 |= format == FORMAT_MXFP4;
}

void manifest_add_sheet(struct manifest *manifest, const struct sheet *sheet) {
    buffer_append(&manifest->sheets, sheet, sizeof *sheet);
}

void manifest_free(struct manifest *manifest) {
    buffer_free(&manifest->tensors);
    buffer_free(&manifest->sheets);
}

bool manifest_write(const struct manifest *manifest, struct gguf_writer *writer,
                    const struct observer *observer, struct error *err) {
    const struct rope_settings *rope = &manifest->config->rope;
    if (manifest->tensors.failed || manifest->sheets.failed)
        return fail_no_memory(err);
    size_t n_divisors = 0;
    for (; n_divisors < COUNT_OF(rope->divisors) && rope->divisors[n_divisors].name; n_divisors++) {
        const struct gguf_tensor tensor =
            describe(rope->divisors[n_divisors].name, FORMAT_F32, rope->n_pairs, 0, 0);
        gguf_writer_add_tensor(writer, &tensor);
    }
    for (size_t i = 0; i < BUFFER_COUNT(&manifest->tensors, struct gguf_tensor); i++)
        gguf_writer_add_tensor(writer, &BUFFER_ITEMS(&manifest->tensors, struct gguf_tensor)[i]);
    bool ok = gguf_writer_start(writer, err);
    for (size_t i = 0; ok && i < n_divisors; i++)
        ok =
            gguf_writer_write(writer, rope->divisors[i].values, rope->n_pairs * sizeof(float), err);
    return ok && sheets_write(BUFFER_ITEMS(&manifest->sheets, struct sheet),
                              BUFFER_COUNT(&manifest->sheets, struct sheet), writer, observer, err);
}
