#include "master/server/request/fields.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

json_t *field(const json_t *object, const char *name) {
    json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

bool field_is(const json_t *object, const char *name, const char *text) {
    const json_t *value = field(object, name);
    return json_is_string(value) && json_string_length(value) == strlen(text) &&
           strcmp(json_string_value(value), text) == 0;
}

void field_drop_nulls(json_t *object) {
    const char *name;
    json_t *value;
    void *next;
    json_object_foreach_safe(object, next, name, value) {
        if (json_is_null(value))
            json_object_del(object, name);
    }
}

bool field_flag(const json_t *object, const char *name, bool *flag, struct error *err) {
    const json_t *value = field(object, name);
    if (value && !json_is_boolean(value))
        return fail(err, "\"%s\" must be true or false", name);
    *flag = value ? json_is_true(value) : *flag;
    return true;
}

bool field_whole(const json_t *object, const char *name, int64_t least, int64_t most,
                 int64_t *number, struct error *err) {
    const json_t *value = field(object, name);
    if (!value)
        return true;
    const double real = json_real_value(value);
    const bool is_round = json_is_real(value) && real == floor(real) && fabs(real) < 0x1p63;
    *number = is_round ? (int64_t)real : json_integer_value(value);
    return ((is_round || json_is_integer(value)) && *number >= least && *number <= most) ||
           fail(err, "\"%s\" must be a whole number from %" PRId64 " to %" PRId64, name, least,
                most);
}

bool field_float(const json_t *object, const char *name, double least, double most, float *number,
                 struct error *err) {
    const json_t *value = field(object, name);
    if (!value)
        return true;
    if (!json_is_number(value) || json_number_value(value) < least ||
        json_number_value(value) > most)
        return fail(err, "\"%s\" must be a number from %g to %g", name, least, most);
    *number = (float)json_number_value(value);
    return true;
}

bool field_check(const json_t *object, const char *name, json_type type, struct error *err) {
    const json_t *value = field(object, name);
    return !value || json_typeof(value) == type ||
           fail(err, "\"%s\" must be %s", name,
                type == JSON_OBJECT  ? "an object"
                : type == JSON_ARRAY ? "an array"
                                     : "a string");
}

bool field_require(const json_t *object, const char *name, json_type type, struct error *err) {
    return field(object, name) ? field_check(object, name, type, err)
                               : fail(err, "\"%s\" is missing", name);
}
