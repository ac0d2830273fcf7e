#include "master/terminal/json_output.h"

#include <string.h>

#include "engine/text/utf8.h"

json_t *json_output_bytes(const char *text, size_t size) {
    struct buffer valid = {0};
    utf8_append_valid(&valid, text, size);
    json_t *string = valid.failed ? NULL : json_stringn(buffer_text(&valid), valid.size);
    buffer_free(&valid);
    return string;
}

json_t *json_output_text(const char *text) {
    return text ? json_output_bytes(text, strlen(text)) : json_null();
}

json_t *json_output_append(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

bool json_output_print(json_t *value, struct error *err) {
    if (!value)
        return fail_no_memory(err);
    json_dumpf(value, stdout, JSON_INDENT(2));
    putchar('\n');
    json_decref(value);
    return true;
}
