/* tiktoken has no list of merges: it joins the pair that makes the token with the lowest id.
 * Wherever that makes a token, the steps are those that it takes on the token's own bytes. So the
 * last of those steps is the token's one merge, and a list of these gives the same ids. */
#include "engine/convert/tokenizer_tiktoken.h"

#include <sodium.h>
#include <stdio.h>
#include <string.h>

#include "engine/convert/folder.h"
#include "engine/convert/tokenizer_merges.h"
#include "engine/text/tokenizer/byte_letters.h"
#include "engine/text/tokenizer/merger.h"

enum { MAX_TOKEN_BYTES = 1024 };

/* The pattern that cuts the text is in the publisher's Python code, so this stands for it. */
static const char kimi_token[] = "<|im_middle|>";

static bool is_kimi(json_t *settings) {
    const char *id;
    const json_t *entry;
    json_object_foreach(json_object_get(settings, "added_tokens_decoder"), id, entry) {
        if (folder_text_is(entry, "content", kimi_token))
            return true;
    }
    return false;
}

static bool read_line(struct gguf_string line, size_t id, struct buffer *letters) {
    char ending[32];
    const size_t ending_size = (size_t)snprintf(ending, sizeof ending, " %zu", id);
    line.size -= line.size > 0 && line.data[line.size - 1] == '\r';
    unsigned char bytes[MAX_TOKEN_BYTES];
    size_t size;
    if (line.size <= ending_size ||
        memcmp(line.data + line.size - ending_size, ending, ending_size) != 0 ||
        sodium_base642bin(bytes, sizeof bytes, line.data, line.size - ending_size, NULL, &size,
                          NULL, sodium_base64_VARIANT_ORIGINAL) != 0)
        return false;
    buffer_truncate(letters, 0);
    for (size_t i = 0; i < size; i++)
        byte_letters_append(letters, bytes[i]);
    return true;
}

static bool read_tokens(struct mapping file, struct tokens *tokens, size_t *count,
                        struct error *err) {
    struct buffer letters = {0};
    bool ok = true;
    for (size_t at = 0; ok && at < file.size; ++*count) {
        const char *start = (const char *)file.data + at,
                   *end = memchr(start, '\n', file.size - at);
        const struct gguf_string line = {.data = start,
                                         .size = end ? (size_t)(end - start) : file.size - at};
        ok = (read_line(line, *count, &letters) ||
              fail(err,
                   "line %zu should be a token in base64 and the id %zu; download the file again",
                   *count + 1, *count)) &&
             (!letters.failed || fail_no_memory(err)) &&
             tokens_set(tokens, *count,
                        (struct gguf_string){.data = letters.data, .size = letters.size},
                        TOKEN_NORMAL, err);
        at += line.size + 1;
    }
    buffer_free(&letters);
    return ok && (*count > UINT8_MAX ||
                  fail(err, "it has only %zu tokens, not even one for each byte; download it again",
                       *count));
}

/* One token, as it is merged from its bytes but for the last step. */
struct rebuild {
    struct string_index index;
    size_t size, n_parts, last_part_size;
};

static uint32_t rank_pair(void *context, const char *text, size_t left_size, size_t right_size) {
    const struct rebuild *rebuild = context;
    const size_t size = left_size + right_size;
    const int32_t id = size < rebuild->size ? string_index_find(&rebuild->index, text, size) : -1;
    return id < 0 ? MERGER_NO_RANK : (uint32_t)id;
}

static bool count_part(void *context, const char *text, size_t size, struct error *err) {
    (void)text, (void)err;
    struct rebuild *rebuild = context;
    rebuild->n_parts++;
    rebuild->last_part_size = size;
    return true;
}

static void add_merge(struct merges *merges, struct gguf_string token, size_t right_size) {
    buffer_append(&merges->bytes, token.data, token.size - right_size);
    buffer_append_text(&merges->bytes, " ");
    buffer_append(&merges->bytes, token.data + token.size - right_size, right_size);
    merges_end(merges);
}

static bool write_merges(const struct gguf_string *texts, size_t count, struct gguf_writer *writer,
                         struct error *err) {
    struct rebuild rebuild = {0};
    struct merger merger = {.rank = rank_pair, .emit = count_part, .context = &rebuild};
    struct merges merges = {0};
    bool ok = string_index_build(&rebuild.index, texts, count, err);
    for (size_t id = 0; ok && id < count; id++) {
        rebuild.size = texts[id].size;
        rebuild.n_parts = 0;
        ok = merger_run(&merger, texts[id].data, texts[id].size, err);
        if (rebuild.n_parts == 2)
            add_merge(&merges, texts[id], rebuild.last_part_size);
    }
    ok = ok && merges_write(&merges, writer, err);
    merges_free(&merges);
    merger_free(&merger);
    string_index_free(&rebuild.index);
    return ok;
}

bool tokenizer_tiktoken_read(struct mapping file, json_t *settings, struct scheme *scheme,
                             struct tokens *tokens, struct gguf_writer *writer, struct error *err) {
    if (!is_kimi(settings))
        return fail(err,
                    "it does not say how text is cut, and only Kimi's way is known, whose "
                    "tokenizer_config.json has %s; add that file, or a tokenizer.json",
                    kimi_token);
    *scheme = (struct scheme){.kind = SCHEME_BYTE_LEVEL,
                              .pre_tokenizer = "kimi-k2",
                              .ids = {NO_TOKEN, NO_TOKEN, NO_TOKEN, NO_TOKEN}};
    size_t count = 0;
    return read_tokens(file, tokens, &count, err) &&
           write_merges(tokens_texts(tokens), count, writer, err);
}
