#include "engine/text/tokenizer/merge_list.h"

#include <string.h>

#include "engine/text/tokenizer/merger.h"
#include "engine/text/tokenizer/vocabulary.h"

bool merge_list_load(struct string_index *merges, const struct gguf *file, struct error *err) {
    const struct gguf_value *list = vocabulary_strings(file, TOKENIZER_KEY("merges"), err);
    return list && (string_index_build(merges, list->strings, list->count, err) ||
                    fail_within(err, TOKENIZER_KEY("merges")));
}

bool merge_list_make_room(struct buffer *scratch, size_t size, struct error *err) {
    buffer_truncate(scratch, 0);
    return buffer_extend(scratch, size + 1) || fail_no_memory(err);
}

uint32_t merge_list_rank(const struct string_index *merges, struct buffer *scratch,
                         const char *text, size_t left_size, size_t right_size) {
    char *merge = scratch->data;
    memcpy(merge, text, left_size);
    merge[left_size] = ' ';
    memcpy(merge + left_size + 1, text + left_size, right_size);
    const int32_t position = string_index_find(merges, merge, left_size + 1 + right_size);
    return position < 0 ? MERGER_NO_RANK : (uint32_t)position;
}
