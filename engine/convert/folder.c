#include "engine/convert/folder.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "engine/base/units.h"
#include "engine/gguf/gguf.h"
#include "engine/gguf/identify.h"
#include "engine/text/encoding.h"
#include "kernels/numbers.h"

enum { MAX_FILE_BYTES = 256 << 20 };

const char *const folder_file_names[FILE_COUNT] = {
    [FILE_CONFIG] = "config.json",
    [FILE_GENERATION_CONFIG] = "generation_config.json",
    [FILE_TOKENIZER] = "tokenizer.json",
    [FILE_TOKENIZER_MODEL] = "tokenizer.model",
    [FILE_TIKTOKEN] = "tiktoken.model",
    [FILE_TOKENIZER_CONFIG] = "tokenizer_config.json",
    [FILE_ADDED_TOKENS] = "added_tokens.json",
    [FILE_SPECIAL_TOKENS] = "special_tokens_map.json",
    [FILE_TEMPLATE] = "chat_template.jinja",
    [FILE_TEMPLATE_JSON] = "chat_template.json",
    [FILE_WEIGHT_INDEX] = "model.safetensors.index.json",
    [FILE_MODULES] = "modules.json",
    [FILE_POOLING] = "1_Pooling/config.json",
};

/* Jansson refuses NUL in a key, and some vocabularies have it as a token. Two noncharacters stand
 * in for it. */
static const char nul_stand_in[] = "\xEF\xB7\x90\xEF\xB7\xAF";

/* What Python writes and Jansson does not read. */
static const struct rewrite {
    bool in_string;
    const char *from, *to;
} rewrites[] = {
    {true, "\\u0000", nul_stand_in},
    {false, "NaN", "null"},
    {false, "Infinity", "null"},
    {false, "-Infinity", "null"},
};

static bool map_file(const char *path, struct mapping *out, struct error *err) {
    return mapping_open(out, path, err) &&
           (out->size <= MAX_FILE_BYTES ||
            fail(err, "it is larger than %s", units_size(MAX_FILE_BYTES).text)) &&
           identify_as_downloaded(*out, err);
}

bool folder_map(struct folder folder, enum folder_file file, struct mapping *out, bool *exists,
                struct error *err) {
    struct buffer path = {0};
    *out = (struct mapping){0};
    buffer_printf(&path, "%s/%s", folder.path, folder_file_names[file]);
    if (path.failed)
        return fail_no_memory(err);
    struct stat status;
    *exists = lstat(path.data, &status) == 0 || errno != ENOENT;
    const bool ok = !*exists || map_file(path.data, out, err);
    buffer_free(&path);
    return ok || fail_within(err, "%s", folder_file_names[file]);
}

bool folder_read_text(struct folder folder, enum folder_file file, struct buffer *out,
                      struct error *err) {
    struct mapping text;
    bool exists;
    const bool ok =
        folder_map(folder, file, &text, &exists, err) &&
        (!exists ||
         encoding_decode((const char *)text.data, text.size, folder.encoding, out, err) ||
         fail_within(err, "%s", folder_file_names[file]));
    mapping_close(&text);
    return ok;
}

static const struct rewrite *find_rewrite(const char *text, bool in_string) {
    for (const struct rewrite *row = rewrites; row < rewrites + COUNT_OF(rewrites); row++)
        if (row->in_string == in_string && *text == *row->from &&
            strncmp(text, row->from, strlen(row->from)) == 0)
            return row;
    return NULL;
}

static void rewrite_for_jansson(const struct buffer *text, struct buffer *out) {
    const char *copied = text->data, *end = text->data + text->size;
    bool in_string = false;
    for (const char *at = copied; at < end;) {
        const struct rewrite *rewrite = find_rewrite(at, in_string);
        if (rewrite) {
            buffer_append(out, copied, (size_t)(at - copied));
            buffer_append_text(out, rewrite->to);
            copied = at += strlen(rewrite->from);
        } else {
            in_string ^= *at == '"';
            at += *at == '\\' && at + 1 < end ? 2 : 1;
        }
    }
    buffer_append(out, copied, (size_t)(end - copied));
}

static bool parse(const struct buffer *text, bool is_list, json_t **out, struct error *err) {
    struct buffer plain = {0};
    rewrite_for_jansson(text, &plain);
    json_error_t problem = {.text = "out of memory"};
    /* As reals, since "no limit" is often written as an integer of thirty digits. */
    if (!plain.failed)
        *out = json_loadb(plain.data, plain.size, JSON_DECODE_INT_AS_REAL, &problem);
    buffer_free(&plain);
    if (!*out)
        return fail(err, "line %d is not valid JSON: %s. Correct it, or download the file again",
                    problem.line, gguf_quote_text(problem.text).text);
    return json_is_array(*out) == is_list ||
           fail(err, "it should hold a JSON %s",
                is_list ? "list, not an object" : "object, not a list");
}

bool folder_read_json(struct folder folder, enum folder_file file, json_t **out,
                      struct error *err) {
    struct buffer text = {0};
    *out = NULL;
    const bool ok = folder_read_text(folder, file, &text, err) &&
                    (!text.data || parse(&text, file == FILE_MODULES, out, err) ||
                     fail_within(err, "%s", folder_file_names[file]));
    buffer_free(&text);
    return ok;
}

void folder_append_string(struct buffer *out, const char *string) {
    for (const char *nul = strstr(string, nul_stand_in); nul; nul = strstr(string, nul_stand_in)) {
        buffer_append(out, string, (size_t)(nul - string));
        buffer_append(out, "", 1);
        string = nul + strlen(nul_stand_in);
    }
    buffer_append_text(out, string);
}

json_t *folder_member(const json_t *object, const char *key) {
    json_t *member = json_object_get(object, key);
    return json_is_null(member) ? NULL : member;
}

const char *folder_text(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

bool folder_text_is(const json_t *object, const char *key, const char *text) {
    return strcmp(folder_text(object, key), text) == 0;
}

bool folder_index(const json_t *value, size_t limit, size_t *index) {
    const double number = json_number_value(value);
    if (!json_is_number(value) || number < 0 || number >= (double)limit)
        return false;
    *index = (size_t)number;
    return (double)*index == number;
}
