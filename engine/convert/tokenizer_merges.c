#include "engine/convert/tokenizer_merges.h"

#include "engine/text/tokenizer/vocabulary.h"

void merges_end(struct merges *merges) {
    BUFFER_PUSH(&merges->ends, size_t, merges->bytes.size);
}

bool merges_write(const struct merges *merges, struct gguf_writer *writer, struct error *err) {
    struct buffer list = {0};
    const size_t count = BUFFER_COUNT(&merges->ends, size_t);
    for (size_t i = 0, start = 0; i < count; i++) {
        const size_t end = BUFFER_ITEMS(&merges->ends, size_t)[i];
        BUFFER_PUSH(&list, struct gguf_string, .data = buffer_text(&merges->bytes) + start,
                    .size = end - start);
        start = end;
    }
    const bool ok = !(merges->bytes.failed || merges->ends.failed || list.failed);
    if (ok)
        gguf_writer_add_array(writer, TOKENIZER_KEY("merges"), GGUF_STRING, list.data, count);
    buffer_free(&list);
    return ok || fail_no_memory(err);
}

void merges_free(struct merges *merges) {
    buffer_free(&merges->bytes);
    buffer_free(&merges->ends);
}
