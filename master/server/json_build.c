#include "master/server/json_build.h"

#include <string.h>

#include "engine/text/utf8.h"

static const char verbatim_mark = '\xFF'; /* no UTF-8 has it */

json_t *json_build_bytes(const char *text, size_t size) {
    struct buffer valid = {0};
    utf8_append_valid(&valid, text, size);
    json_t *string = valid.failed ? NULL : json_stringn(buffer_text(&valid), valid.size);
    buffer_free(&valid);
    return string;
}

json_t *json_build_text(const char *text) {
    return text ? json_build_bytes(text, strlen(text)) : json_null();
}

json_t *json_build_append(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

json_t *json_build_set(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static int append_part(const char *text, size_t size, void *out) {
    buffer_append(out, text, size);
    return 0;
}

void json_build_dump(struct buffer *out, const json_t *value, size_t flags) {
    out->failed |=
        !value || json_dump_callback(value, append_part, out, flags | JSON_ENCODE_ANY) != 0;
}

json_t *json_build_verbatim(const char *text, size_t size) {
    struct buffer marked = {0};
    buffer_append(&marked, &verbatim_mark, 1);
    utf8_append_valid(&marked, text, size);
    json_t *string = marked.failed ? NULL : json_stringn_nocheck(marked.data, marked.size);
    buffer_free(&marked);
    return string;
}

static void dump_members(struct buffer *out, const json_t *object) {
    const char *key, *separator = "";
    const json_t *member;
    json_object_foreach((json_t *)object, key, member) {
        json_t *name = json_string(key);
        buffer_append_text(out, separator);
        json_build_dump(out, name, 0);
        buffer_append_text(out, ":");
        json_build_dump_verbatim(out, member);
        json_decref(name);
        separator = ",";
    }
}

void json_build_dump_verbatim(struct buffer *out, const json_t *value) {
    if (json_is_object(value)) {
        buffer_append_text(out, "{");
        dump_members(out, value);
        buffer_append_text(out, "}");
    } else if (json_is_array(value)) {
        buffer_append_text(out, "[");
        for (size_t i = 0; i < json_array_size(value); i++) {
            buffer_append_text(out, i ? "," : "");
            json_build_dump_verbatim(out, json_array_get(value, i));
        }
        buffer_append_text(out, "]");
    } else if (json_string_length(value) && *json_string_value(value) == verbatim_mark) {
        buffer_append(out, json_string_value(value) + 1, json_string_length(value) - 1);
    } else {
        json_build_dump(out, value, 0);
    }
}
