#include "master/cluster/transfers/soundness.h"

#include <math.h>
#include <string.h>

#include "kernels/row_cache.h"

enum { HALF_EXPONENT = 0x7c00 };

/* Each of these looks at `count` numbers, `stride` bytes apart and at any alignment. A float may
 * well be infinite, as the largest of an empty pool is. */
static inline bool are_sound_floats(const char *at, size_t count, size_t stride) {
    int has_nan = 0;
    for (size_t i = 0; i < count; i++) {
        float x;
        memcpy(&x, at + i * stride, sizeof x);
        has_nan |= isnan(x) != 0;
    }
    return !has_nan;
}

static inline bool are_sound_halves(const char *at, size_t count, size_t stride) {
    uint16_t is_bad = 0;
    for (size_t i = 0; i < count; i++) {
        uint16_t bits;
        memcpy(&bits, at + i * stride, sizeof bits);
        is_bad |= (bits & HALF_EXPONENT) == HALF_EXPONENT;
    }
    return !is_bad;
}

/* One head's keys or values, whose scales come last (kernels/page.h). Moves `at` past them. */
static bool is_sound_side(const char **at, uint32_t id, size_t size) {
    const struct format *format = format_get(id);
    const size_t n_blocks = PAGE_TOKENS * size / format->block_size;
    const char *start = *at;
    *at += n_blocks * format->block_bytes;
    return id == FORMAT_F32
               ? are_sound_floats(start, n_blocks, sizeof(float))
               : are_sound_halves(*at - n_blocks * sizeof(uint16_t), n_blocks, sizeof(uint16_t));
}

/* A row of short integers starts with its scale, and so does each quantised block. */
static bool are_sound_rows(const struct state_shape *shape, const char *at, size_t bytes) {
    const struct format *format = format_get(shape->formats.keys);
    if (format_is_quantised(format))
        return are_sound_halves(at, bytes / format->block_bytes, format->block_bytes);
    const size_t stride = short_row_bytes(shape->key_size);
    return are_sound_floats(at, bytes / stride, stride);
}

static bool is_sound_block(const struct state_shape *shape, const char *at, size_t bytes) {
    if (shape->formats.keys == FORMAT_F32 && shape->formats.values == FORMAT_F32)
        return are_sound_floats(at, bytes / sizeof(float), sizeof(float));
    if (shape->ratio)
        return are_sound_rows(shape, at, bytes);
    bool is_sound = true;
    for (uint32_t head = 0; is_sound && head < shape->n_heads; head++)
        is_sound = is_sound_side(&at, shape->formats.keys, shape->key_size) &&
                   is_sound_side(&at, shape->formats.values, shape->value_size);
    return is_sound;
}

bool record_is_sound(const struct record_layout *layout, const char *bytes) {
    for (size_t i = 0; i < BUFFER_COUNT(&layout->pieces, struct record_piece); i++) {
        const struct record_piece *piece = BUFFER_ITEMS(&layout->pieces, struct record_piece) + i;
        if (piece->is_exported && piece->offset < layout->model_bytes &&
            !is_sound_block(&piece->shape, bytes + piece->offset, piece->bytes))
            return false;
    }
    return true;
}
