#include "engine/text/tokenizer/special.h"

#include <string.h>
#include <strings.h>

/* Bounds the passes over a text, and the depth of their recursion. */
enum { MAX_SPECIAL_BYTES = 1024 };

/* The special tokens of one length. Their outer bytes rule out most places without a look-up. */
struct group {
    size_t length;
    bool is_first_byte[256], is_last_byte[256];
};

struct splitter {
    const struct specials *specials;
    const struct tokenizer_input *input;
    struct buffer *fragments;
};

bool specials_has_word(struct gguf_string text, const char *word) {
    for (size_t i = 0; i + strlen(word) <= text.size; i++)
        if (strncasecmp(text.data + i, word, strlen(word)) == 0)
            return true;
    return false;
}

bool specials_is_phi3_name(struct gguf_string name) {
    return specials_has_word(name, "phi-3") || specials_has_word(name, "phi3");
}

static bool is_phi3(const struct gguf *file) {
    const struct gguf_value *name = gguf_find_value(file, "general.name");
    return name && name->type == GGUF_STRING && !name->is_array &&
           specials_is_phi3_name(name->strings[0]);
}

static bool add_groups(struct specials *specials, size_t group_of_length[MAX_SPECIAL_BYTES + 1],
                       struct error *err) {
    const struct vocabulary *vocabulary = specials->vocabulary;
    bool is_used[MAX_SPECIAL_BYTES + 1] = {false};
    for (size_t id = 0; id < vocabulary->size; id++) {
        if (!token_is_special(vocabulary->types[id]))
            continue;
        if (vocabulary->texts[id].size > MAX_SPECIAL_BYTES)
            return fail(err, "special token %zu has %zu bytes; the limit is %d", id,
                        vocabulary->texts[id].size, MAX_SPECIAL_BYTES);
        is_used[vocabulary->texts[id].size] = true;
    }
    for (size_t length = MAX_SPECIAL_BYTES; length > 0; length--) {
        group_of_length[length] = BUFFER_COUNT(&specials->groups, struct group);
        if (is_used[length])
            BUFFER_PUSH(&specials->groups, struct group, .length = length);
    }
    return !specials->groups.failed || fail_no_memory(err);
}

bool specials_build(struct specials *specials, const struct vocabulary *vocabulary,
                    const struct gguf *file, struct error *err) {
    specials->vocabulary = vocabulary;
    specials->strip_spaces = is_phi3(file);
    size_t group_of_length[MAX_SPECIAL_BYTES + 1];
    if (!add_groups(specials, group_of_length, err))
        return false;
    struct group *groups = BUFFER_ITEMS(&specials->groups, struct group);
    for (size_t id = 0; id < vocabulary->size; id++) {
        const struct gguf_string text = vocabulary->texts[id];
        if (!token_is_special(vocabulary->types[id]) || text.size == 0)
            continue;
        struct group *group = &groups[group_of_length[text.size]];
        group->is_first_byte[(unsigned char)text.data[0]] = true;
        group->is_last_byte[(unsigned char)text.data[text.size - 1]] = true;
    }
    return true;
}

void specials_free(struct specials *specials) {
    buffer_free(&specials->groups);
}

static bool has_user_text(const struct tokenizer_input *input, size_t start, size_t length) {
    for (size_t i = 0; input->is_user_text && i < length; i++)
        if (input->is_user_text[start + i])
            return true;
    return false;
}

static int32_t token_at(const struct splitter *splitter, const struct group *group, size_t start) {
    const struct tokenizer_input *input = splitter->input;
    const struct vocabulary *vocabulary = splitter->specials->vocabulary;
    const char *text = input->text + start;
    if (!group->is_first_byte[(unsigned char)text[0]] ||
        !group->is_last_byte[(unsigned char)text[group->length - 1]])
        return TOKEN_NONE;
    const int32_t id = vocabulary_find(vocabulary, text, group->length);
    if (id == TOKEN_NONE)
        return TOKEN_NONE;
    const enum token_type type = vocabulary->types[id];
    if (!token_is_special(type) || (token_is_control(type) && !input->parse_special) ||
        (token_is_reserved(type) && has_user_text(input, start, group->length)))
        return TOKEN_NONE;
    return id;
}

static bool strips_spaces(const struct specials *specials, int32_t id) {
    const struct gguf_string text = specials->vocabulary->texts[id];
    return specials->strip_spaces && !gguf_string_is(text, "<unk>") &&
           !gguf_string_is(text, "<s>") && !gguf_string_is(text, "<|endoftext|>");
}

static size_t skip_spaces(const char *text, size_t start, size_t end) {
    while (start < end && (text[start] == ' ' || (text[start] >= '\t' && text[start] <= '\r')))
        start++;
    return start;
}

static void add_fragment(const struct splitter *splitter, int32_t id, size_t start, size_t end) {
    BUFFER_PUSH(splitter->fragments, struct fragment, id, (uint32_t)start, (uint32_t)end);
}

static void split(const struct splitter *splitter, size_t group_index, size_t start, size_t end) {
    const struct buffer *groups = &splitter->specials->groups;
    if (start == end)
        return;
    if (group_index == BUFFER_COUNT(groups, struct group)) {
        add_fragment(splitter, TOKEN_NONE, start, end);
        return;
    }
    const struct group *group = &BUFFER_ITEMS(groups, struct group)[group_index];
    for (size_t at = start; at + group->length <= end;) {
        const int32_t id = token_at(splitter, group, at);
        if (id == TOKEN_NONE) {
            at++;
            continue;
        }
        split(splitter, group_index + 1, start, at);
        add_fragment(splitter, id, at, at + group->length);
        at += group->length;
        if (strips_spaces(splitter->specials, id))
            at = skip_spaces(splitter->input->text, at, end);
        start = at;
    }
    split(splitter, group_index + 1, start, end);
}

void specials_split(const struct specials *specials, const struct tokenizer_input *input,
                    struct buffer *fragments) {
    split(&(struct splitter){specials, input, fragments}, 0, 0, input->size);
}
