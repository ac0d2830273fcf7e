/* The small files of a model folder, read however they were saved. */
#pragma once

#include <jansson.h>

#include "engine/base/buffer.h"
#include "engine/base/mapping.h"

struct folder {
    const char *path;
    const char *encoding; /* optional: of those text files that are not UTF-8 */
};

enum folder_file {
    FILE_CONFIG,
    FILE_GENERATION_CONFIG,
    FILE_TOKENIZER,
    FILE_TOKENIZER_MODEL,
    FILE_TIKTOKEN,
    FILE_TOKENIZER_CONFIG,
    FILE_ADDED_TOKENS,
    FILE_SPECIAL_TOKENS,
    FILE_TEMPLATE,
    FILE_TEMPLATE_JSON,
    FILE_WEIGHT_INDEX,
    FILE_MODULES, /* a list; the other JSON files are objects */
    FILE_POOLING, /* where modules.json usually points */
    FILE_COUNT,
};
extern const char *const folder_file_names[FILE_COUNT];

/* A file that is absent is no error: it leaves `out` empty, or NULL. Messages name the file. */
MUST_CHECK bool folder_map(struct folder folder, enum folder_file file, struct mapping *out,
                           bool *exists, struct error *err); /* close it in any case */
MUST_CHECK bool folder_read_text(struct folder folder, enum folder_file file, struct buffer *out,
                                 struct error *err);
MUST_CHECK bool folder_read_json(struct folder folder, enum folder_file file, json_t **out,
                                 struct error *err);

/* What follows is for the objects of folder_read_json, in which all numbers are reals. */

/* Appends a key or a string. Use this for tokens, which may hold NUL. */
void folder_append_string(struct buffer *out, const char *string);

/* `object` may be NULL. A null member counts as absent, and gives NULL or "". */
json_t *folder_member(const json_t *object, const char *key);
const char *folder_text(const json_t *object, const char *key);
bool folder_text_is(const json_t *object, const char *key, const char *text);

/* False unless `value` is a whole number below `limit`. */
bool folder_index(const json_t *value, size_t limit, size_t *index);
