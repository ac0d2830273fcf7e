#include "engine/convert/scope.h"

#include <string.h>

#include "kernels/numbers.h"

static struct tensor_name choose_spelling(const struct scope *at, const char *source,
                                          const char *suffix, bool is_prefix) {
    struct safetensors *weights = at->manifest->weights;
    struct tensor_name first = {""};
    for (const char *spelling = source;; spelling++) {
        const int length = (int)strcspn(spelling, "|");
        const struct tensor_name name =
            tensor_name("%s%.*s%s", at->source.text, length, spelling, suffix);
        size_t count;
        if (is_prefix ? safetensors_with_prefix(weights, name.text, &count)
                      : safetensors_find(weights, name.text))
            return name;
        if (spelling == source)
            first = name;
        spelling += length;
        if (!*spelling)
            return first;
    }
}

struct tensor_name scope_name(const struct scope *at, const char *source, const char *suffix) {
    return choose_spelling(at, source, suffix, false);
}

bool scope_has(const struct scope *at, const char *source, const char *suffix) {
    return safetensors_find(at->manifest->weights, scope_name(at, source, suffix).text);
}

struct scope scope_within(const struct scope *at, const char *source, const char *target) {
    return (struct scope){.manifest = at->manifest,
                          .config = at->config,
                          .source = choose_spelling(at, source, "", true),
                          .target = tensor_name("%s%s", at->target.text, target)};
}

static enum format_id choose_format(const struct scope *at, const struct transfer *transfer) {
    if (transfer->n_rows == 0 || transfer->precision == PRECISION_F32)
        return FORMAT_F32;
    const enum format_id format = manifest_format(at->manifest, transfer->n_columns);
    return transfer->precision == PRECISION_FLOAT && format_is_quantised(format_get(format))
               ? FORMAT_F16
               : format;
}

static void add(const struct scope *at, struct transfer transfer, const char *suffix) {
    const bool is_vector = transfer.n_rows == 0;
    const size_t n_source_rows = is_vector ? 1 : transfer.n_rows, n_columns = transfer.n_columns;
    struct sheet sheet = {.source = manifest_need(at->manifest,
                                                  scope_name(at, transfer.source, suffix).text,
                                                  n_source_rows, n_columns, CONTENT_NUMBERS),
                          .format = choose_format(at, &transfer),
                          .n_columns = n_columns,
                          .row_stride = n_columns,
                          .column_stride = 1,
                          .column_order = transfer.column_order,
                          .paired_rows = transfer.paired_rows,
                          .offset = transfer.offset,
                          .gain = transfer.gain,
                          .is_log_of_negative = transfer.is_log_of_negative};
    if (transfer.parts[0].count == 0)
        transfer.parts[0].count = n_source_rows;
    size_t n_rows = 0;
    for (size_t i = 0; i < TRANSFER_MAX_PARTS && transfer.parts[i].count; i++) {
        sheet.first = transfer.parts[i].first * n_columns;
        sheet.n_rows = transfer.parts[i].count;
        sheet.row_order = transfer.parts[i].order;
        manifest_add_sheet(at->manifest, &sheet);
        n_rows += sheet.n_rows;
    }
    manifest_add_tensor(
        at->manifest, tensor_name("%s%s%s", at->target.text, transfer.target, suffix).text,
        sheet.format, n_columns, is_vector ? 0 : n_rows / max_size(transfer.n_matrices, 1),
        transfer.n_matrices);
}

void scope_transfer(const struct scope *at, struct transfer transfer) {
    add(at, transfer, "");
}

void scope_vector(const struct scope *at, const char *source, const char *target, size_t size) {
    add(at, (struct transfer){.source = source, .target = target, .n_columns = size}, "");
}

void scope_matrix(const struct scope *at, const char *source, const char *target, size_t n_rows,
                  size_t n_columns) {
    const struct transfer transfer = {
        .source = source, .target = target, .n_rows = n_rows, .n_columns = n_columns};
    add(at, transfer, ".weight");
}

void scope_f32_matrix(const struct scope *at, const char *source, const char *target, size_t n_rows,
                      size_t n_columns) {
    const struct transfer transfer = {.source = source,
                                      .target = target,
                                      .n_rows = n_rows,
                                      .n_columns = n_columns,
                                      .precision = PRECISION_F32};
    add(at, transfer, ".weight");
}

void scope_norm(const struct scope *at, const char *source, const char *target, size_t size) {
    const float offset = at->config->family->norm_offset;
    const struct transfer transfer = {.source = source,
                                      .target = target,
                                      .n_columns = size,
                                      .offset = offset,
                                      .gain = offset != 0 ? 1 : 0};
    add(at, transfer, ".weight");
}

void scope_joined_matrix(const struct scope *at, const char *left, const char *right,
                         const char *target, size_t size) {
    struct manifest *manifest = at->manifest;
    struct sheet sheet = {.format = manifest_format(manifest, 2 * size),
                          .n_rows = size,
                          .n_columns = 2 * size,
                          .row_stride = size,
                          .column_stride = 1};
    sheet.source =
        manifest_need(manifest, scope_name(at, left, ".weight").text, size, size, CONTENT_NUMBERS);
    sheet.right_half =
        manifest_need(manifest, scope_name(at, right, ".weight").text, size, size, CONTENT_NUMBERS);
    manifest_add_tensor(manifest, tensor_name("%s%s.weight", at->target.text, target).text,
                        sheet.format, sheet.n_columns, size, 0);
    manifest_add_sheet(manifest, &sheet);
}

void scope_bias(const struct scope *at, const char *source, const char *target, size_t size,
                size_t paired_rows) {
    /* As a column, so that it is reordered like its matrix. */
    const struct sheet sheet = {.source = manifest_need(at->manifest,
                                                        scope_name(at, source, ".bias").text, 1,
                                                        size, CONTENT_NUMBERS),
                                .format = FORMAT_F32,
                                .n_rows = size,
                                .n_columns = 1,
                                .row_stride = 1,
                                .column_stride = 1,
                                .paired_rows = paired_rows};
    manifest_add_tensor(at->manifest, tensor_name("%s%s.bias", at->target.text, target).text,
                        FORMAT_F32, size, 0, 0);
    manifest_add_sheet(at->manifest, &sheet);
}

void scope_skip(const struct scope *at, const char *source) {
    size_t count;
    struct safetensor *tensors = safetensors_with_prefix(
        at->manifest->weights, choose_spelling(at, source, "", true).text, &count);
    for (size_t i = 0; i < count; i++)
        tensors[i].is_claimed = true;
}

void scope_try_nextn(const struct scope *at, const char *source,
                     void (*plan)(const struct scope *at)) {
    struct manifest *manifest = at->manifest;
    const struct scope layer =
        scope_within(at, source, tensor_name("blk.%zu.", at->config->n_layers).text);
    size_t count;
    if (manifest->failed || !safetensors_with_prefix(manifest->weights, layer.source.text, &count))
        return;
    const size_t tensor_bytes = manifest->tensors.size, sheet_bytes = manifest->sheets.size;
    scope_skip(&layer, "");
    plan(&layer);
    manifest->has_nextn_layer = !manifest->failed;
    if (manifest->has_nextn_layer)
        return;
    manifest->nextn_problem = manifest->problem;
    manifest->failed = false;
    buffer_truncate(&manifest->tensors, tensor_bytes);
    buffer_truncate(&manifest->sheets, sheet_bytes);
}
