#include "kernels/packed.h"

#include <string.h>

#include "kernels/folded.h"

struct field_plan {
    size_t n_leads, lead_bytes; /* the fields narrower than a word, which are packed first */
    size_t n_words, leads_at, words_at;
};

static struct field_plan plan_fields(const struct format *format) {
    const struct block_fields fields = format->fields;
    struct field_plan plan = {.n_leads = fields.has_exponent ? 1 : fields.n_halves,
                              .lead_bytes = fields.has_exponent ? 1 : 2};
    plan.n_words = (format->block_bytes - plan.n_leads * plan.lead_bytes) / 4;
    if (fields.halves_last)
        plan.leads_at = 4 * plan.n_words;
    else
        plan.words_at = plan.n_leads * plan.lead_bytes;
    return plan;
}

/* Moves bit `n_cols * r + c` of a word to `n_rows * c + r`. With the fifth bit of weight 4q + i at
 * bit 8i + q, one shift brings four consecutive weights' bits to the same place in their bytes. */
static void transpose_bits(uint8_t *bytes, unsigned n_rows, unsigned n_cols) {
    uint32_t from, to = 0;
    memcpy(&from, bytes, sizeof from);
    for (unsigned r = 0; r < n_rows; r++)
        for (unsigned c = 0; c < n_cols; c++)
            to |= (from >> (n_cols * r + c) & 1) << (n_rows * c + r);
    memcpy(bytes, &to, sizeof to);
}

/* Field i of each of the sixteen rows goes to one run of `to`. */
static inline void interleave(uint8_t *to, const uint8_t *from, size_t row_bytes, size_t n_rows,
                              size_t n_fields, size_t field_bytes) {
    for (size_t i = 0; i < n_fields; i++)
        for (size_t row = 0; row < n_rows; row++)
            memcpy(to + (i * GROUP_ROWS + row) * field_bytes,
                   from + row * row_bytes + i * field_bytes, field_bytes);
}

void packed_write_group(const struct format *format, const void *rows, size_t n_rows, size_t n_cols,
                        void *group) {
    const struct field_plan plan = plan_fields(format);
    const size_t row_bytes = format_bytes(format, n_cols);
    if (n_rows < GROUP_ROWS)
        memset(group, 0, GROUP_ROWS * row_bytes);
    for (size_t at = 0; at < row_bytes; at += format->block_bytes) {
        const uint8_t *blocks = (const uint8_t *)rows + at;
        uint8_t *leads = (uint8_t *)group + at * GROUP_ROWS;
        uint8_t *words = leads + plan.n_leads * plan.lead_bytes * GROUP_ROWS;
        if (plan.lead_bytes == 1) /* a constant size lets the copies be inlined */
            interleave(leads, blocks, row_bytes, n_rows, 1, 1);
        else
            interleave(leads, blocks + plan.leads_at, row_bytes, n_rows, plan.n_leads, 2);
        interleave(words, blocks + plan.words_at, row_bytes, n_rows, plan.n_words, 4);
        for (size_t row = 0; format->fields.has_fifth_bits && row < GROUP_ROWS; row++)
            transpose_bits(words + 4 * row, 8, 4);
        if (format->fields.folded_bits)
            fold_block(format->fields.folded_bits, words);
    }
}

void packed_read_block(const struct format *format, const void *packed, size_t row, void *block) {
    const struct field_plan plan = plan_fields(format);
    const uint8_t *leads = packed, *words = leads + plan.n_leads * plan.lead_bytes * GROUP_ROWS;
    uint8_t *out = block;
    for (size_t i = 0; i < plan.n_leads; i++)
        memcpy(out + plan.leads_at + i * plan.lead_bytes,
               leads + (i * GROUP_ROWS + row) * plan.lead_bytes, plan.lead_bytes);
    for (size_t i = 0; i < plan.n_words; i++)
        memcpy(out + plan.words_at + 4 * i, words + i * PACKED_WORD_BYTES + 4 * row, 4);
    if (format->fields.has_fifth_bits)
        transpose_bits(out + plan.words_at, 4, 8);
    if (format->fields.folded_bits)
        unfold_block(format->fields.folded_bits, out + plan.words_at);
}
