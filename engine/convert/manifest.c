#include "engine/convert/manifest.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "engine/convert/fp8.h"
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

void manifest_fail(struct manifest *manifest, const char *format, ...) {
    if (manifest->failed)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(manifest->problem.message, sizeof manifest->problem.message, format, arguments);
    va_end(arguments);
    manifest->failed = true;
}

static bool check_type(const struct safetensor *source, enum content content, struct error *err) {
    const bool is_fp8 = fp8_is_type_of(source);
    const struct {
        bool suits;
        const char *wanted;
    } kinds[] = {
        [CONTENT_NUMBERS] = {source->format || is_fp8,
                             "F32, F16 and BF16, or F8_E4M3 with scales,"},
        [CONTENT_BYTES] = {source->item_bytes == 1 && !is_fp8, "U8, I8 and F8_E8M0"},
        [CONTENT_INTEGERS] = {source->item_bytes > 1 && !source->format, "I32 and I64"},
    };
    return kinds[content].suits ||
           fail(err, "%s has the type %s; only %s can be converted", source->name,
                gguf_quote_text(source->type).text, kinds[content].wanted);
}

static bool check_shape(const struct safetensor *source, size_t n_rows, size_t n_columns,
                        struct error *err) {
    return (source->n_rows == n_rows && source->n_columns == n_columns) ||
           fail(err, "%s is %zu x %zu, but config.json calls for %zu x %zu", source->name,
                source->n_rows, source->n_columns, n_rows, n_columns);
}

/* In spite of the first name, all of them multiply. The scales of inputs are for FP8 kernels. */
static bool find_scales(struct manifest *manifest, struct safetensor *source, struct error *err) {
    const char *name = source->name, *dot = strrchr(name, '.');
    const int module = dot ? (int)(dot - name) : 0;
    manifest_claim(manifest, tensor_name("%.*s.activation_scale", module, name).text);
    manifest_claim(manifest, tensor_name("%.*s.input_scale", module, name).text);
    const struct tensor_name names[] = {tensor_name("%s_scale_inv", name),
                                        tensor_name("%s_scale", name),
                                        tensor_name("%.*s.scale", module, name)};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const struct safetensor *scales = manifest_claim(manifest, names[i].text);
        if (scales)
            return fp8_attach_scales(source, scales, manifest->config->fp8_tile, err);
    }
    return fail(err, "the tensor %s is missing, so its FP8 weights have no scales", names[0].text);
}

const struct safetensor *manifest_need(struct manifest *manifest, const char *name, size_t n_rows,
                                       size_t n_columns, enum content content) {
    struct safetensor *source = safetensors_find(manifest->weights, name);
    if (!source)
        manifest_fail(manifest,
                      "the tensor %s is missing; check that all the .safetensors files are there",
                      name);
    if (!source || manifest->failed)
        return NULL;
    struct error *err = &manifest->problem;
    source->is_claimed = true;
    manifest->failed =
        !check_type(source, content, err) || !check_shape(source, n_rows, n_columns, err) ||
        (fp8_is_type_of(source) && !source->scales && !find_scales(manifest, source, err));
    return manifest->failed ? NULL : source;
}

void manifest_share_scales(struct manifest *manifest, const char *name, const char *scales_name) {
    struct safetensor *source = safetensors_find(manifest->weights, name);
    if (manifest->failed || !source || !fp8_is_type_of(source) || source->bytes == 0)
        return;
    const struct safetensor *scales = manifest_claim(manifest, scales_name);
    manifest->failed = scales && !fp8_attach_scales(source, scales, manifest->config->fp8_tile,
                                                    &manifest->problem);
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
    if (manifest->failed)
        return;
    const struct gguf_tensor tensor = describe(name, format, n_columns, n_rows, n_matrices);
    buffer_append(&manifest->tensors, &tensor, sizeof tensor);
    manifest->has_mxfp4 |= format == FORMAT_MXFP4;
}

void manifest_add_sheet(struct manifest *manifest, const struct sheet *sheet) {
    if (!manifest->failed)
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
