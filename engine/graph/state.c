#include "engine/graph/state.h"

#include "engine/graph/segment.h"
#include "kernels/numbers.h"
#include "kernels/row_cache.h"

/* Checks the keys or the values, whose type is set by `flag`. */
static bool check_side(uint32_t id, uint32_t head_size, const char *flag, struct error *err) {
    if (id != FORMAT_F16 && id != FORMAT_F32 && id != FORMAT_Q8_0 && id != FORMAT_Q4_0)
        return fail(err, "a KV cache is F16, F32, Q8_0 or Q4_0, not type %u", id);
    if (!head_size || head_size > MAX_HEAD_SIZE || head_size % HEAD_SIZE_MULTIPLE)
        return fail(err, "the head size is %u, but it must be a multiple of %d, at most %d",
                    head_size, HEAD_SIZE_MULTIPLE, MAX_HEAD_SIZE);
    const struct format *format = format_get(id);
    return head_size % format->block_size == 0 ||
           fail(err, "the head size is %u, but a %s KV cache needs a multiple of %u; use %s f16",
                head_size, format->name, format->block_size, flag);
}

static bool check_pages(const struct state_shape *shape, struct error *err) {
    if (shape->ratio && (shape->value_size || shape->formats.values != shape->formats.keys))
        return fail(err, "a cache of plain rows has one type, and no values");
    if (!check_side(shape->formats.keys, shape->key_size, "-ctk", err) ||
        (!shape->ratio && !check_side(shape->formats.values, shape->value_size, "-ctv", err)))
        return false;
    if (shape->ratio > MAX_RATIO || shape->ratio & (shape->ratio - 1))
        return fail(err, "a cached row stands for %u positions, not a power of two up to %d",
                    shape->ratio, MAX_RATIO);
    if (shape->n_heads < 1 ||
        shape->n_heads * max_size(shape->key_size, shape->value_size) > MAX_WIDTH)
        return fail(err, "a KV cache cannot have %u heads", shape->n_heads);
    return (shape->n_blocks >= 1 && shape->n_blocks <= MAX_PAGES) ||
           fail(err, "a KV cache has from 1 to %d pages, not %u", MAX_PAGES, shape->n_blocks);
}

static bool check_slots(const struct state_shape *shape, struct error *err) {
    if (shape->formats.keys != FORMAT_F32 || shape->formats.values != FORMAT_F32)
        return fail(err, "recurrent state is F32, not of the types %u and %u", shape->formats.keys,
                    shape->formats.values);
    if (shape->ratio)
        return fail(err, "recurrent state has no rows that stand for %u positions", shape->ratio);
    if (!shape->key_size || shape->key_size > MAX_HEAD_SIZE || !shape->value_size ||
        shape->value_size % HEAD_SIZE_MULTIPLE || !shape->n_heads ||
        shape->n_heads > MAX_WIDTH / shape->value_size)
        return fail(err, "recurrent state cannot have %u heads of %u by %u", shape->n_heads,
                    shape->key_size, shape->value_size);
    return (shape->n_blocks >= 1 && shape->n_blocks <= MAX_SLOTS) ||
           fail(err, "recurrent state has from 1 to %d slots, not %u", MAX_SLOTS, shape->n_blocks);
}

bool state_shape_check(const struct state_shape *shape, struct error *err) {
    if (shape->kind >= STATE_KIND_COUNT)
        return fail(err, "there is no kind of state %u", shape->kind);
    return (shape->kind == STATE_RECURRENT ? check_slots : check_pages)(shape, err);
}

uint64_t state_block_bytes(const struct state_shape *shape) {
    if (shape->kind == STATE_RECURRENT)
        return sizeof(float) * shape->n_heads * shape->key_size * shape->value_size;
    if (shape->ratio)
        return (uint64_t)state_page_rows(shape) * shape->n_heads *
               row_bytes_of(format_get(shape->formats.keys), shape->key_size);
    return (uint64_t)PAGE_TOKENS * shape->n_heads *
           (format_bytes(format_get(shape->formats.keys), shape->key_size) +
            format_bytes(format_get(shape->formats.values), shape->value_size));
}

uint64_t state_shape_bytes(const struct state_shape *shape) {
    return state_block_bytes(shape) * shape->n_blocks;
}
