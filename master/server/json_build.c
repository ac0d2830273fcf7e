#include "master/server/json_build.h"

#include <string.h>

#include "engine/text/utf8.h"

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
