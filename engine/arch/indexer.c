#include "engine/arch/indexer.h"

#define TOP_K "attention.indexer.top_k"

static bool check_ratio(uint32_t ratio, struct error *err) {
    return !(ratio & (ratio - 1)) ||
           fail(err, "blocks of %u positions are not supported: it must be a power of two", ratio);
}

bool indexer_read(const struct model *model, uint32_t layer, uint32_t ratio, bool counts_blocks,
                  struct attention_spec *spec, struct error *err) {
    const uint32_t n_each = counts_blocks ? 1 : ratio;
    struct indexer_spec indexer = {.ratio = ratio};
    if (!check_ratio(ratio, err) ||
        !model_get_count(model, "attention.indexer.head_count", MAX_SHARING_HEADS, &indexer.n_heads,
                         err) ||
        !model_get_count(model, "attention.indexer.key_length", MAX_WIDTH, &indexer.head_size,
                         err) ||
        !model_check_head_size(indexer.head_size, err) ||
        !model_get_count(model, TOP_K, MAX_SELECTED * n_each, &indexer.top_k, err))
        return false;
    if (indexer.top_k % n_each != 0)
        return fail(err, "%s is %u, which is not whole blocks of %u", model_key(model, TOP_K).text,
                    indexer.top_k, ratio);
    indexer.top_k /= n_each;
    if (layer >= model->info.n_layers && ratio > 1)
        spec->window = (indexer.top_k + 1) * ratio - 1;
    else
        spec->indexer = indexer;
    return true;
}

bool indexer_read_ratio(const struct model *model, uint32_t layer, uint32_t *ratio,
                        struct error *err) {
    int64_t item;
    if (!model_get_item(model, "attention.compress_ratios", layer, MAX_RATIO, &item, err))
        return false;
    *ratio = (uint32_t)item;
    return check_ratio(*ratio, err);
}

bool indexer_read_borrowing(const struct model *model, uint32_t layer, bool indexes,
                            struct attention_spec *spec, struct error *err) {
    const struct model_key key = model_key(model, INDEXING_LAYERS);
    const struct gguf_value *types = gguf_find_value(model->file, key.text);
    if (!(types && types->is_array
              ? model_get_layer_flag(model, INDEXING_LAYERS, layer, &indexes, err)
              : gguf_get_bool(model->file, key.text, &indexes, err)))
        return false;
    spec->is_borrowed = !indexes && layer < model->info.n_layers;
    return true;
}

bool indexer_add_lanes(struct model *model, struct error *err) {
    struct attention_spec *owner = NULL;
    for (uint32_t layer = 0, owners_layer = 0; layer < model->info.n_layers; layer++) {
        struct attention_spec *spec = &model->layers[layer].attention;
        if (!spec->indexer.top_k)
            continue;
        if (spec->window)
            return fail(err, "layer %u has both a window and an indexer, which is not supported",
                        layer);
        if (!spec->is_borrowed) {
            owner = spec;
            owners_layer = layer;
            continue;
        }
        if (!owner)
            return fail(err, "layer %u reuses a selection, but no earlier layer makes one", layer);
        if (!owner->lane)
            owner->lane = model_add_lane(model, (struct lane){.width = owner->indexer.top_k,
                                                              .first_layer = owners_layer + 1});
        spec->lane = owner->lane;
        model->lanes[spec->lane].last_layer = layer;
    }
    return true;
}
