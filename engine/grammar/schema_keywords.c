/* The keywords that restrict a value. Any other is an annotation, as the standard has it. */
#include <math.h>
#include <string.h>

#include "engine/grammar/schema_parts.h"
#include "kernels/numbers.h"

struct form {
    bool (*fits)(const json_t *value);
    const char *complaint;
};

unsigned schema_type_of(const json_t *value) {
    static const unsigned types[] = {
        [JSON_OBJECT] = TYPE_OBJECT,   [JSON_ARRAY] = TYPE_ARRAY,   [JSON_STRING] = TYPE_STRING,
        [JSON_INTEGER] = TYPE_INTEGER, [JSON_REAL] = TYPE_FRACTION, [JSON_TRUE] = TYPE_BOOLEAN,
        [JSON_FALSE] = TYPE_BOOLEAN,   [JSON_NULL] = TYPE_NULL};
    const bool is_whole =
        json_is_real(value) && floor(json_real_value(value)) == json_real_value(value);
    return is_whole ? TYPE_INTEGER : types[json_typeof(value)];
}

const char *const schema_type_names[] = {"null",   "boolean", "integer", "number",
                                         "string", "array",   "object"};

static unsigned type_named(const json_t *name) {
    for (unsigned i = 0; json_is_string(name) && i < COUNT_OF(schema_type_names); i++)
        if (strcmp(json_string_value(name), schema_type_names[i]) == 0)
            return 1U << i == TYPE_FRACTION ? TYPE_NUMBER : 1U << i;
    return 0;
}

static bool are_all(const json_t *array, bool (*fits)(const json_t *value)) {
    for (size_t i = 0; i < json_array_size(array); i++)
        if (!fits(json_array_get(array, i)))
            return false;
    return json_is_array(array);
}

#define PREDICATE(name, condition)          \
    static bool name(const json_t *value) { \
        return value && (condition);        \
    }
PREDICATE(is_anything, true)
PREDICATE(is_flag, json_is_boolean(value))
PREDICATE(is_positive, json_number_value(value) > 0)
PREDICATE(is_text, json_is_string(value))
PREDICATE(is_name, is_text(value) && strlen(json_string_value(value)) == json_string_length(value))
PREDICATE(is_names, are_all(value, is_name))
PREDICATE(is_number, json_is_number(value))
PREDICATE(is_bound, is_number(value) || is_flag(value))
PREDICATE(is_count, schema_type_of(value) == TYPE_INTEGER && json_number_value(value) >= 0)
PREDICATE(is_array, json_is_array(value))
PREDICATE(is_object, json_is_object(value))
PREDICATE(is_schema, json_is_object(value) || json_is_boolean(value))
PREDICATE(is_schemas, are_all(value, is_schema) && json_array_size(value) > 0)
PREDICATE(is_schema_or_list, is_schema(value) || are_all(value, is_schema))
PREDICATE(is_type, type_named(value) != 0)
PREDICATE(is_types, is_type(value) || are_all(value, is_type))

static const struct form anything = {is_anything, ""};
static const struct form unenforced = {is_anything, "cannot be enforced"};
static const struct form flag = {is_flag, "must be true or false"};
static const struct form positive = {is_positive, "must be a number above 0"};
static const struct form text = {is_text, "must be a string"};
static const struct form names = {is_names, "must be an array of names"};
static const struct form number = {is_number, "must be a number"};
static const struct form bound = {is_bound, "must be a number"};
static const struct form count = {is_count, "must be a whole number, 0 or more"};
static const struct form array = {is_array, "must be an array"};
static const struct form object = {is_object, "must be an object"};
static const struct form one_schema = {is_schema, "must be a schema"};
static const struct form schema_or_list = {is_schema_or_list, "must be a schema"};
static const struct form schemas = {is_schemas, "must be an array of schemas"};
static const struct form type_names = {
    is_types, "must name object, array, string, number, integer, boolean or null"};

static const struct keyword {
    const char *name;
    const struct form *form;
    unsigned about;
} keywords[] = {
    {"type", &type_names, 0},
    {"enum", &array, 0},
    {"const", &anything, 0},
    {"$ref", &text, 0},
    {"allOf", &schemas, 0},
    {"anyOf", &schemas, 0},
    {"oneOf", &schemas, 0},
    {"properties", &object, TYPE_OBJECT},
    {"required", &names, TYPE_OBJECT},
    {"additionalProperties", &one_schema, TYPE_OBJECT},
    {"patternProperties", &object, TYPE_OBJECT},
    {"propertyNames", &one_schema, TYPE_OBJECT},
    {"minProperties", &count, TYPE_OBJECT},
    {"maxProperties", &count, TYPE_OBJECT},
    {"items", &schema_or_list, TYPE_ARRAY},
    {"additionalItems", &one_schema, TYPE_ARRAY},
    {"prefixItems", &schemas, TYPE_ARRAY},
    {"minItems", &count, TYPE_ARRAY},
    {"maxItems", &count, TYPE_ARRAY},
    {"uniqueItems", &flag, TYPE_ARRAY},
    {"minLength", &count, TYPE_STRING},
    {"maxLength", &count, TYPE_STRING},
    {"pattern", &text, TYPE_STRING},
    {"format", &text, TYPE_STRING},
    {"minimum", &number, TYPE_NUMBER},
    {"maximum", &number, TYPE_NUMBER},
    {"exclusiveMinimum", &bound, TYPE_NUMBER},
    {"exclusiveMaximum", &bound, TYPE_NUMBER},
    {"multipleOf", &positive, TYPE_NUMBER},
    {"not", &unenforced, 0},
    {"if", &unenforced, 0},
    {"contains", &unenforced, 0},
    {"dependencies", &unenforced, 0},
    {"dependentRequired", &unenforced, 0},
    {"dependentSchemas", &unenforced, 0},
    {"unevaluatedItems", &unenforced, 0},
    {"unevaluatedProperties", &unenforced, 0},
    {"$dynamicRef", &unenforced, 0},
    {"$recursiveRef", &unenforced, 0},
};

bool schema_check_keywords(struct compiler *c, json_t *schema) {
    if (!c->failed && !is_schema(schema)) {
        error_set(c->err, "the schema at #%.400s must be an object", buffer_text(&c->place));
        c->failed = true;
    }
    for (const struct keyword *k = keywords; k < keywords + COUNT_OF(keywords); k++) {
        const json_t *value = json_object_get(schema, k->name);
        if (value && schema_spend(c, json_array_size(value)) && !k->form->fits(value))
            schema_refuse(c, k->name, k->form->complaint);
        else if (value && k->form == &unenforced)
            schema_forgo(c, k->name, k->form->complaint);
    }
    return !c->failed;
}

bool schema_is_keyword(const char *name) {
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        if (strcmp(name, keywords[i].name) == 0)
            return true;
    return false;
}

size_t schema_count_keywords(json_t *schema) {
    size_t n = 0;
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        n += json_object_get(schema, keywords[i].name) != NULL;
    return n;
}

unsigned schema_types(json_t *schema) {
    const json_t *type = json_object_get(schema, "type");
    unsigned types = type ? type_named(type) : TYPE_ANY;
    for (size_t i = 0; i < json_array_size(type); i++)
        types |= type_named(json_array_get(type, i));
    return types;
}

unsigned schema_implied_types(json_t *schema) {
    unsigned types = 0;
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        types |= json_object_get(schema, keywords[i].name) ? keywords[i].about : 0;
    return types;
}

uint32_t schema_count(json_t *schema, const char *keyword, uint32_t if_absent) {
    const json_t *value = json_object_get(schema, keyword);
    return value ? (uint32_t)fmin(json_number_value(value), UNBOUNDED - 1) : if_absent;
}

static bool is_among(const char *name, const char *const *list) {
    while (*list && strcmp(name, *list) != 0)
        list++;
    return *list;
}

void schema_drop_nulls(json_t *schema) {
    static const char *const values[] = {"const", "enum", NULL};
    static const char *const maps[] = {"properties", "patternProperties", "$defs", "definitions",
                                       NULL};
    for (size_t i = 0; i < json_array_size(schema); i++)
        schema_drop_nulls(json_array_get(schema, i));
    const char *name, *key;
    json_t *value, *member;
    void *next;
    json_object_foreach_safe(schema, next, name, value) {
        if (json_is_null(value) && strcmp(name, "const") != 0 && strcmp(name, "default") != 0) {
            json_object_del(schema, name);
        } else if (is_among(name, maps)) {
            json_object_foreach(value, key, member) {
                schema_drop_nulls(member);
            }
        } else if (schema_is_keyword(name) && !is_among(name, values)) {
            schema_drop_nulls(value);
        }
    }
}
