#include "engine/arch/blueprint.h"

#include <stdlib.h>

#include "engine/arch/builder.h"
#include "engine/graph/layout.h"

/* Both kinds of source start with their handle. */
static int compare_handles(const void *a, const void *b) {
    const uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
    return (first > second) - (first < second);
}

static const void *find_source(const struct buffer *sources, size_t size, uint32_t handle) {
    return sources->size
               ? bsearch(&handle, sources->data, sources->size / size, size, compare_handles)
               : NULL;
}

static const struct weight_shape *find_weight(const void *blueprint, uint32_t handle) {
    const struct weight_source *source =
        find_source(&((const struct blueprint *)blueprint)->weights, sizeof *source, handle);
    return source ? &source->shape : NULL;
}

static const struct cache_shape *find_cache(const void *blueprint, uint32_t handle) {
    const struct cache_source *source =
        find_source(&((const struct blueprint *)blueprint)->caches, sizeof *source, handle);
    return source ? &source->shape : NULL;
}

static bool measure(struct blueprint *blueprint, struct error *err) {
    struct layout layout;
    if (!layout_init(&layout, &blueprint->segment,
                     &(struct shape_source){find_weight, find_cache, blueprint}, err))
        return false;
    blueprint->output_width = layout.values[blueprint->segment.n_ops].width;
    blueprint->output_is_picked = layout.values[blueprint->segment.n_ops].is_picked;
    blueprint->work_bytes = layout.work_bytes;
    layout_clear(&layout);
    return true;
}

bool blueprint_init(struct blueprint *blueprint, const struct model *model,
                    const struct share *share, const struct segment_limits *limits,
                    uint32_t cache_format, struct error *err) {
    *blueprint = (struct blueprint){
        .segment = {.limits = *limits,
                    .input_width = model->info.width,
                    .input_is_picked = share->layers.first == model->info.n_layers,
                    .ends_in_logits = share->has_output,
                    .first_token =
                        share->has_output && share->is_partial ? share->vocabulary.first : 0,
                    .allows_blas = !model->info.is_quantised},
    };
    struct builder builder = {.model = model,
                              .share = *share,
                              .blueprint = blueprint,
                              .cache_format = cache_format,
                              .err = err};
    uint32_t x = 0;
    for (uint32_t i = 0; i < share->layers.count; i++) {
        builder_start_layer(&builder, share->layers.first + i);
        x = model->architecture->layer(&builder, x);
    }
    if (share->has_output) {
        builder_start_layer(&builder, model->info.n_layers);
        model->architecture->output(&builder, x);
    }
    blueprint->segment.ops = BUFFER_ITEMS(&builder.ops, struct op);
    blueprint->segment.n_ops = (uint32_t)BUFFER_COUNT(&builder.ops, struct op);
    if (builder.ops.failed || blueprint->weights.failed || blueprint->caches.failed)
        return fail_no_memory(err);
    return !builder.failed && measure(blueprint, err);
}

void blueprint_clear(struct blueprint *blueprint) {
    free(blueprint->segment.ops);
    buffer_free(&blueprint->weights);
    buffer_free(&blueprint->caches);
    *blueprint = (struct blueprint){0};
}

static size_t file_row_bytes(const struct weight_source *source) {
    return format_bytes(source->tensor->format, source->tensor->dims[0]);
}

static const uint8_t *file_row(const struct weight_source *source, uint32_t row) {
    return source->tensor->data + (source->first_row + row) * file_row_bytes(source);
}

const void *weight_source_rows(const struct weight_source *source, uint32_t first_row,
                               uint32_t n_rows, struct buffer *scratch) {
    const struct format *format = source->tensor->format;
    const size_t n_cols = source->shape.n_cols, skipped = format_bytes(format, source->first_col);
    if (source->shape.kind == WEIGHT_MATRIX && n_cols == source->tensor->dims[0])
        return file_row(source, first_row);
    buffer_truncate(scratch, 0);
    if (source->shape.kind == WEIGHT_VECTOR) {
        float *floats = buffer_extend(scratch, n_cols * sizeof *floats);
        if (floats)
            format->decode(file_row(source, 0) + skipped, n_cols / format->block_size, floats);
        return floats;
    }
    for (uint32_t row = first_row; row < first_row + n_rows; row++)
        buffer_append(scratch, file_row(source, row) + skipped, format_bytes(format, n_cols));
    return scratch->failed ? NULL : scratch->data;
}

void weight_source_release(const struct weight_source *source, uint32_t first_row,
                           uint32_t n_rows) {
    mapping_release(&source->tensor->file, file_row(source, first_row),
                    n_rows * file_row_bytes(source));
}
