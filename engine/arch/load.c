#include "engine/arch/load.h"

#include <stdlib.h>
#include <string.h>

#include "engine/arch/architectures.h"
#include "engine/arch/builder.h"
#include "engine/arch/nextn.h"
#include "engine/arch/subgraph.h"
#include "kernels/delta.h"
#include "kernels/numbers.h"

static bool read_embedding(struct model *model, struct error *err) {
    static const char name[] = "token_embd.weight";
    const struct gguf_value *tokens = gguf_find_value(model->file, "tokenizer.ggml.tokens");
    const struct gguf_tensor *tensor = gguf_find_tensor(model->file, name);
    const size_t n_vocab = tokens ? tokens->count : tensor ? tensor->dims[1] : 1;
    if (n_vocab < 1 || n_vocab > MAX_WIDTH)
        return fail(err, "it has %zu tokens, but must have from 1 to %d", n_vocab, MAX_WIDTH);
    model->info.n_vocab = model->info.axis_sizes[AXIS_VOCABULARY] = (uint32_t)n_vocab;
    model->embedding =
        model_tensor(model->file, name, model->info.width, model->info.n_vocab, 1, err);
    return model->embedding;
}

/* The model's own logits do not need these, and nextn.c checks them if they are to draft. */
static bool is_of_nextn_layer(const struct model *model, const char *name) {
    static const char prefix[] = "blk.";
    if (strncmp(name, prefix, strlen(prefix)) != 0)
        return false;
    const unsigned long block = strtoul(name + strlen(prefix), NULL, 10);
    return block >= model->info.n_layers && block < model->n_blocks;
}

static bool is_table(const struct model *model, const struct gguf_tensor *tensor) {
    for (uint32_t i = 0; i < model->info.n_layers; i++)
        if (model->layers[i].table == tensor)
            return true;
    return false;
}

static bool may_go_unused(const struct model *model, const struct gguf_tensor *tensor) {
    return tensor == model->embedding || model_is_rope_tensor(model, tensor->name) ||
           is_of_nextn_layer(model, tensor->name) || builder_ignores_tensor(model, tensor->name) ||
           model_is_vision_tensor(model, tensor) || is_table(model, tensor);
}

/* A tensor that the graph does not read would be a part of the model that is silently left out. */
static bool check_all_used(const struct model *model, const struct buffer *weights,
                           struct error *err) {
    size_t n_tensors, i = 0;
    const struct gguf_tensor *tensors = gguf_tensors(model->file, &n_tensors);
    bool *is_used = calloc(n_tensors, sizeof *is_used);
    if (!is_used)
        return fail_no_memory(err);
    for (size_t j = 0; j < BUFFER_COUNT(weights, struct weight_source); j++)
        is_used[BUFFER_ITEMS(weights, struct weight_source)[j].tensor - tensors] = true;
    while (i < n_tensors && (is_used[i] || may_go_unused(model, &tensors[i])))
        i++;
    free(is_used);
    return i == n_tensors || fail(err, "tensor %s has no place in a %s model",
                                  gguf_quote_text(tensors[i].name).text, model->info.architecture);
}

/* Building the whole graph looks up and checks every tensor that the architecture needs. */
static bool check_graph(struct model *model, struct error *err) {
    const struct share whole = {.layers = {0, model->info.n_layers}, .has_output = true};
    struct subgraph subgraph;
    const bool ok =
        subgraph_init(&subgraph, model, &whole, &SMALLEST_LIMITS, CACHE_OF(FORMAT_F16), err) &&
        check_all_used(model, &subgraph.weights, err);
    for (size_t axis = 0; axis < AXIS_COUNT; axis++)
        model->info.is_recurrent |= subgraph.costs[axis].block_bytes[STATE_RECURRENT] > 0;
    subgraph_clear(&subgraph);
    return ok;
}

static bool count_tensors(struct model *model, struct error *err) {
    size_t n_tensors, bytes[FORMAT_ID_LIMIT] = {0};
    const struct gguf_tensor *tensors = gguf_tensors(model->file, &n_tensors);
    for (size_t i = 0; i < n_tensors; i++) {
        if (model_is_vision_tensor(model, &tensors[i]))
            continue;
        const struct format *format = tensors[i].format;
        model->info.weight_bytes += tensors[i].bytes;
        const size_t n_cols = max_size(tensors[i].dims[0], format->block_size);
        /* A convolution's few taps become a vector, which is not padded. */
        const size_t n_padded = n_cols > MAX_TAPS ? round_up(n_cols, MAX_BLOCK_SIZE) : n_cols;
        model->info.padded_bytes +=
            tensors[i].bytes / format_bytes(format, n_cols) * format_bytes(format, n_padded);
        model->info.n_parameters += gguf_tensor_n_values(&tensors[i]);
        if (patterns_match(model->architecture->tables, tensors[i].name)) {
            model->info.table_bytes += tensors[i].bytes;
            continue;
        }
        model->info.is_quantised |= format_is_quantised(format);
        bytes[format_id(format)] += tensors[i].bytes;
        if (bytes[format_id(format)] > bytes[model->info.main_format])
            model->info.main_format = format_id(format);
    }
    return n_tensors > 0 || fail(err, "it has no tensors, only metadata such as a vocabulary");
}

/* Where all heads share a latent cache, the axis of KV heads is already as fine as it can be. */
static uint32_t count_queries_each(const struct model *model) {
    const struct attention_spec *spec = model_first_attention(model);
    return spec && !spec->latent.kv_rank && !spec->latent.output_rank
               ? spec->n_heads / spec->n_kv_heads
               : 1;
}

static bool read_model(struct model *model, struct error *err) {
    if (nextn_is_alone_in(model->file))
        return fail(err, "it holds only a nextn head, which drafts for a model; give the model's "
                         "own file, and this one with -md");
    struct gguf_string name = {0};
    if (!gguf_get_string(model->file, "general.architecture", &name, err))
        return false;
    if (!name.data)
        return fail(err, "the key general.architecture is missing");
    model->architecture = architecture_find(name, err);
    if (!model->architecture)
        return false;
    model->info.architecture = model->architecture->name;
    model->info.is_encoder = model_has_trait(model, IS_ENCODER);
    if (!count_tensors(model, err) || !model_read_settings(model, err) ||
        !model_check_keys(model, err) || !model_read_window(model, err) ||
        !model_read_rope(model, err))
        return false;
    if (!read_embedding(model, err) ||
        (model->architecture->adjust && !model->architecture->adjust(model, err)))
        return false;
    model->info.n_queries_each = count_queries_each(model);
    model->info.input_width = model_entry_width(model, 0);
    model->info.nextn_state_width =
        model_residual_width(model, model_has_trait(model, HAS_STREAMED_NEXTN));
    return check_graph(model, err);
}

struct model *model_new(const struct gguf *file, struct error *err) {
    struct model *model = calloc(1, sizeof *model);
    if (!model) {
        error_set(err, "out of memory");
        return NULL;
    }
    model->file = file;
    if (read_model(model, err))
        return model;
    error_prefix(err, "%s", gguf_path(file));
    free(model);
    return NULL;
}

void model_free(struct model *model) {
    if (model)
        free(model->assistant);
    free(model);
}
