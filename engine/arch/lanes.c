#include "engine/arch/lanes.h"

#include <assert.h>

/* Streams are copied even if they are all of it, since OP_EXPAND takes value 0 for none. */
static uint32_t slice_input(struct builder *b, struct range columns) {
    const uint32_t width = b->subgraph->segment.input_width;
    return columns.count == width && b->model->streams.count == 1
               ? 0
               : build_slice(b, 0, width, columns);
}

static struct range place_in_input(const struct builder *b, uint32_t lane) {
    const struct model *model = b->model;
    const uint32_t layer = b->share->layers.first;
    assert(lane_enters(&model->lanes[lane], layer));
    struct range place = {model_residual_width(model, layer), model->lanes[lane].width};
    for (uint32_t i = 1; i < lane; i++)
        place.first += lane_enters(&model->lanes[i], layer) ? model->lanes[i].width : 0;
    return place;
}

uint32_t lanes_enter(struct builder *b) {
    const uint32_t layer = b->share->layers.first;
    const uint32_t x = slice_input(b, (struct range){0, model_residual_width(b->model, layer)});
    uint32_t streams = x;
    for (uint32_t i = 1; layer == 0 && i < b->model->streams.count; i++)
        streams = build_join(b, streams, x);
    return streams;
}

uint32_t lanes_read(struct builder *b, uint32_t lane) {
    return b->lanes[lane] ? b->lanes[lane] : slice_input(b, place_in_input(b, lane));
}

static uint32_t pass_on(struct builder *b, uint32_t x, struct range columns) {
    return columns.count ? build_join(b, x, slice_input(b, columns)) : x;
}

/* Neighbours in the input are handed on together. */
uint32_t lanes_leave(struct builder *b, uint32_t x) {
    const uint32_t next = b->share->layers.first + b->share->layers.count;
    struct range passing = {0};
    for (uint32_t lane = 1; lane <= b->model->n_lanes; lane++) {
        if (!lane_enters(&b->model->lanes[lane], next) || b->model->lanes[lane].width == 0)
            continue;
        const struct range place = b->lanes[lane] ? (struct range){0} : place_in_input(b, lane);
        if (place.count && place.first == passing.first + passing.count) {
            passing.count += place.count;
            continue;
        }
        x = pass_on(b, x, passing);
        x = b->lanes[lane] ? build_join(b, x, b->lanes[lane]) : x;
        passing = place;
    }
    return pass_on(b, x, passing);
}

bool lanes_must_make_whole(const struct builder *b) {
    const struct attention_spec *spec = &b->spec.attention;
    const uint32_t next = b->share->layers.first + b->share->layers.count;
    return b->share->is_partial && !b->share->has_output && spec->lane && !spec->is_borrowed &&
           lane_enters(&b->model->lanes[spec->lane], next);
}
