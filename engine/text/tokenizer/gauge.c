#include "engine/text/tokenizer/gauge.h"

#include "kernels/numbers.h"

enum { SLICE_BYTES = 256 << 10, NEARBY_TOKENS = 64 };

/* A text that cannot be tokenized counts as nothing, and fails later with its cause. */
static void count_slice(struct gauge *gauge) {
    const struct tokenizer_input input = {
        .text = gauge->slice.data, .size = gauge->slice.size, .parse_special = true};
    /* A cut may break a token into its bytes and change those near it, unlike the whole text. */
    const size_t n_spare = tokenizer_longest_token(gauge->tokenizer) + NEARBY_TOKENS;
    struct buffer ids = {0};
    if (tokenizer_encode(gauge->tokenizer, &input, &ids, &(struct error){""}))
        gauge->n_tokens += max_size(BUFFER_COUNT(&ids, int32_t), n_spare) - n_spare;
    buffer_free(&ids);
    buffer_truncate(&gauge->slice, 0);
}

bool gauge_add(struct gauge *gauge, const char *text, size_t size, struct error *err) {
    for (size_t at = 0, length; at < size && gauge->n_tokens <= gauge->n_context; at += length) {
        length = min_size(size - at, SLICE_BYTES - gauge->slice.size);
        buffer_append(&gauge->slice, text + at, length);
        if (gauge->slice.size == SLICE_BYTES)
            count_slice(gauge);
    }
    return gauge->n_tokens <= gauge->n_context ||
           fail(err,
                "the prompt has at least %zu tokens, but the context holds %zu at most, so it "
                "exceeds the available context size; shorten it",
                gauge->n_tokens, gauge->n_context);
}

void gauge_clear(struct gauge *gauge) {
    buffer_free(&gauge->slice);
    gauge->n_tokens = 0;
}
