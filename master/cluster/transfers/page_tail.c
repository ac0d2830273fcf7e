#include "master/cluster/transfers/page_tail.h"

#include <string.h>

#include "kernels/page.h"

static void clear_piece(const struct record_piece *piece, char *at, size_t n_tokens) {
    const struct state_shape *shape = &piece->shape;
    const size_t head_bytes = piece->bytes / shape->n_heads;
    for (uint32_t head = 0; head < shape->n_heads; head++, at += head_bytes) {
        if (shape->ratio) {
            const size_t row_bytes = head_bytes / state_page_rows(shape);
            const size_t kept_bytes = n_tokens / shape->ratio * row_bytes;
            memset(at + kept_bytes, 0, head_bytes - kept_bytes);
            continue;
        }
        page_clear_from(
            (struct page_side){.format = format_get(shape->formats.keys), .size = shape->key_size},
            (struct page_side){.format = format_get(shape->formats.values),
                               .size = shape->value_size},
            at, n_tokens);
    }
}

void record_clear_tail(const struct record_layout *layout, char *bytes, size_t n_tokens) {
    for (size_t i = 0; i < BUFFER_COUNT(&layout->pieces, struct record_piece); i++) {
        const struct record_piece *piece = BUFFER_ITEMS(&layout->pieces, struct record_piece) + i;
        if (piece->is_exported)
            clear_piece(piece, bytes + piece->offset, n_tokens);
    }
}
