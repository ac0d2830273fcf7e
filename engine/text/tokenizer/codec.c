#include "engine/text/tokenizer/codec.h"

#include <string.h>

bool codec_emit_whole(const struct codec_job *job, const struct vocabulary *vocabulary,
                      const char *text, size_t size) {
    const int32_t id = vocabulary_find(vocabulary, text, size);
    if (id == TOKEN_NONE || (job->avoid_reserved && token_is_reserved(vocabulary->types[id])))
        return false;
    BUFFER_PUSH(job->ids, int32_t, id);
    return true;
}

bool codec_emit_fragments(const struct codec_job *job, text_sink *encode_text, void *context,
                          struct error *err) {
    for (size_t i = 0; i < job->n_fragments; i++) {
        const struct fragment fragment = job->fragments[i];
        if (fragment.id != TOKEN_NONE)
            BUFFER_PUSH(job->ids, int32_t, fragment.id);
        else if (!encode_text(context, job->text + fragment.start, fragment.end - fragment.start,
                              err))
            return false;
    }
    return true;
}

void codec_unmark_spaces(struct gguf_string stored, struct buffer *text) {
    for (size_t i = 0; i < stored.size;) {
        const bool is_space = stored.size - i >= SPACE_MARK_SIZE &&
                              memcmp(stored.data + i, SPACE_MARK, SPACE_MARK_SIZE) == 0;
        buffer_append(text, is_space ? " " : stored.data + i, 1);
        i += is_space ? SPACE_MARK_SIZE : 1;
    }
}
