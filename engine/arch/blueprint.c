#include "engine/arch/blueprint.h"

#include <stdlib.h>

#include "engine/arch/blocks.h"
#include "engine/graph/layout.h"
#include "kernels/numbers.h"

/* Both kinds of source start with their handle. */
static int compare_handles(const void *a, const void *b) {
    const uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
    return (first > second) - (first < second);
}

void weight_sources_sort(struct buffer *sources) {
    if (sources->size)
        qsort(sources->data, BUFFER_COUNT(sources, struct weight_source),
              sizeof(struct weight_source), compare_handles);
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
    for (uint32_t i = 0; i < blueprint->segment.n_ops; i++)
        if (blueprint->segment.ops[i].kind == OP_REDUCE)
            BUFFER_PUSH(&blueprint->reduces, struct reduce, layout.values[i + 1].is_picked,
                        blueprint->segment.ops[i].resource & REDUCE_SILENT, i + 1);
    layout_clear(&layout);
    return !blueprint->reduces.failed || fail_no_memory(err);
}

uint32_t blueprint_ring_pages(const struct model *model, uint32_t max_step_rows) {
    const size_t window = model->info.window;
    return window ? (uint32_t)divide_up(window - 1 + max_step_rows, PAGE_TOKENS) : 0;
}

bool blueprint_init(struct blueprint *blueprint, const struct model *model,
                    const struct share *share, const struct segment_limits *limits,
                    uint32_t cache_format, struct error *err) {
    const bool has_logits = share->has_output && !share->ends_in_hidden;
    *blueprint = (struct blueprint){
        .segment = {.limits = *limits,
                    .input_width = model->info.width,
                    .input_is_picked = share->layers.first == model->info.n_layers,
                    .ends_in_logits = has_logits,
                    .first_token = has_logits && share->is_partial ? share->vocabulary.first : 0,
                    .allows_prompt_kernels = !model->info.is_quantised},
    };
    struct builder builder = {.model = model,
                              .given = share,
                              .blueprint = blueprint,
                              .cache_format = cache_format,
                              .err = err};
    uint32_t x = 0;
    for (uint32_t i = 0; i < share->layers.count; i++) {
        builder_start_layer(&builder, share->layers.first + i);
        x = model->architecture->layer(&builder, x);
        BUFFER_PUSH(&blueprint->layer_ends, uint32_t, x);
    }
    if (share->has_output) {
        builder_start_layer(&builder, model->info.n_layers);
        x = build_norm(&builder, x, "output_norm", model->info.width);
    }
    if (has_logits)
        block_output(&builder, x);
    blueprint->segment.ops = BUFFER_ITEMS(&builder.ops, struct op);
    blueprint->segment.n_ops = (uint32_t)BUFFER_COUNT(&builder.ops, struct op);
    if (builder.ops.failed || blueprint->weights.failed || blueprint->caches.failed ||
        blueprint->layer_ends.failed)
        return fail_no_memory(err);
    return !builder.failed && measure(blueprint, err);
}

void blueprint_clear(struct blueprint *blueprint) {
    free(blueprint->segment.ops);
    buffer_free(&blueprint->weights);
    buffer_free(&blueprint->caches);
    buffer_free(&blueprint->reduces);
    buffer_free(&blueprint->layer_ends);
    *blueprint = (struct blueprint){0};
}

uint32_t blueprint_layers_before(const struct blueprint *blueprint, uint32_t value) {
    uint32_t count = 0;
    while (count < BUFFER_COUNT(&blueprint->layer_ends, uint32_t) &&
           BUFFER_ITEMS(&blueprint->layer_ends, uint32_t)[count] < value)
        count++;
    return count;
}

const void *weight_source_read(const struct weight_source *source, const struct weight_part *part,
                               struct buffer *scratch, struct error *err) {
    const struct format *format = source->tensor->format;
    const size_t stride = format_bytes(format, source->tensor->dims[0]);
    const size_t start = (source->first_row + part->first_row) * stride +
                         format_bytes(format, source->first_col + part->first_col);
    const size_t row_bytes = format_bytes(format, part->n_cols);
    const size_t float_bytes =
        source->shape.kind == WEIGHT_VECTOR ? part->n_cols * sizeof(float) : 0;
    buffer_truncate(scratch, 0);
    char *out = buffer_extend(scratch, float_bytes + part->n_rows * row_bytes);
    if (!out) {
        error_set(err, "out of memory");
        return NULL;
    }
    char *stored = out + float_bytes;
    const size_t n_at_once = row_bytes == stride ? part->n_rows : 1;
    for (size_t i = 0; i < part->n_rows; i += n_at_once)
        if (!gguf_read_tensor(source->tensor, start + i * stride, n_at_once * row_bytes,
                              stored + i * row_bytes, err))
            return NULL;
    if (float_bytes)
        format->decode(stored, part->n_cols / format->block_size, (float *)out);
    return out;
}
