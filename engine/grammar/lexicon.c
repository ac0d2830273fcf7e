#include "engine/grammar/lexicon.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/numbers.h"

bool lexicon_is_end(const struct lexicon *lexicon, int32_t id) {
    for (size_t i = 0; i < lexicon->n_end_ids; i++)
        if (lexicon->end_ids[i] == id)
            return true;
    return false;
}

static void append_text(struct buffer *text, const struct tokenizer *tokenizer, int32_t id,
                        const char *const *shown) {
    const size_t start = text->size;
    tokenizer_decode(tokenizer, id, false, text);
    if (text->size > start)
        return;
    tokenizer_decode(tokenizer, id, true, text);
    while (*shown && !strstr(*shown, buffer_text(text) + start))
        shown++;
    if (!*shown)
        buffer_truncate(text, start);
}

static uint32_t n_shared(const struct piece *a, const struct piece *b) {
    uint32_t n = 0;
    while (n < a->size && n < b->size && a->text[n] == b->text[n])
        n++;
    return n;
}

static int compare_pieces(const void *first, const void *second) {
    const struct piece *a = first, *b = second;
    const int order = memcmp(a->text, b->text, min_size(a->size, b->size));
    return order ? order : (a->size > b->size) - (a->size < b->size);
}

bool lexicon_init(struct lexicon *lexicon, const struct tokenizer *tokenizer,
                  const char *const *shown, struct error *err) {
    const size_t count = tokenizer_size(tokenizer);
    struct piece *pieces = calloc(count, sizeof *pieces);
    *lexicon = (struct lexicon){pieces, calloc(count, sizeof *lexicon->places), .count = count};
    lexicon->end_ids = tokenizer_end_ids(tokenizer, &lexicon->n_end_ids);
    if (!pieces || !lexicon->places)
        return fail_no_memory(err);
    for (int32_t id = 0; (size_t)id < count; id++) {
        const size_t start = lexicon->text.size;
        if (!lexicon_is_end(lexicon, id))
            append_text(&lexicon->text, tokenizer, id, shown);
        pieces[id] = (struct piece){.size = (uint32_t)(lexicon->text.size - start), .id = id};
        lexicon->longest = max_size(lexicon->longest, pieces[id].size);
    }
    if (lexicon->text.failed)
        return fail_no_memory(err);
    for (size_t i = 0, at = 0; i < count; at += pieces[i++].size)
        pieces[i].text = buffer_text(&lexicon->text) + at;
    qsort(pieces, count, sizeof *pieces, compare_pieces);
    for (uint32_t i = 0; i < count; i++) {
        pieces[i].n_shared = i ? n_shared(&pieces[i - 1], &pieces[i]) : 0;
        lexicon->places[pieces[i].id] = i;
    }
    return true;
}

void lexicon_clear(struct lexicon *lexicon) {
    free(lexicon->pieces);
    free(lexicon->places);
    buffer_free(&lexicon->text);
    *lexicon = (struct lexicon){0};
}
