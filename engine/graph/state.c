#include "engine/graph/state.h"

#include "engine/graph/segment.h"
#include "kernels/format.h"

static bool check_pages(const struct state_shape *shape, struct error *err) {
    const uint32_t head_size = shape->key_size;
    if (shape->format != FORMAT_F16 && shape->format != FORMAT_F32 && shape->format != FORMAT_Q8_0)
        return fail(err, "a KV cache is F16, F32 or Q8_0, not type %u", shape->format);
    if (!head_size || head_size > MAX_HEAD_SIZE || head_size % HEAD_SIZE_MULTIPLE)
        return fail(err, "the head size is %u, but it must be a multiple of %d, at most %d",
                    head_size, HEAD_SIZE_MULTIPLE, MAX_HEAD_SIZE);
    if (shape->value_size != head_size)
        return fail(err, "keys of length %u with values of length %u are not supported", head_size,
                    shape->value_size);
    const struct format *format = format_get(shape->format);
    if (head_size % format->block_size)
        return fail(err,
                    "the head size is %u, but a %s KV cache needs a multiple of %u; use -ctk f16",
                    head_size, format->name, format->block_size);
    if (shape->n_heads < 1 || shape->n_heads > MAX_WIDTH / head_size)
        return fail(err, "a KV cache cannot have %u heads", shape->n_heads);
    return (shape->n_blocks >= 1 && shape->n_blocks <= MAX_PAGES) ||
           fail(err, "a KV cache has from 1 to %d pages, not %u", MAX_PAGES, shape->n_blocks);
}

static bool check_slots(const struct state_shape *shape, struct error *err) {
    if (shape->format != FORMAT_F32)
        return fail(err, "recurrent state is F32, not type %u", shape->format);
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
    const size_t per_head = shape->kind == STATE_RECURRENT
                                ? (size_t)shape->key_size * shape->value_size
                                : (size_t)PAGE_TOKENS * (shape->key_size + shape->value_size);
    return format_bytes(format_get(shape->format), shape->n_heads * per_head);
}

uint64_t state_shape_bytes(const struct state_shape *shape) {
    return state_block_bytes(shape) * shape->n_blocks;
}
