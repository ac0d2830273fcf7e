/* Schemas that refer to others, or hold together with others. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "engine/grammar/schema_parts.h"
#include "kernels/numbers.h"

enum { MAX_HOPS = 16, MAX_COMPARED_DEPTH = 4 };

/* Reads one name of a JSON pointer that stands in a URI. */
static const char *read_name(const char *at, struct buffer *name) {
    for (buffer_truncate(name, 0); *at && *at != '/'; at++) {
        char byte = *at;
        if (byte == '~' && (at[1] == '0' || at[1] == '1')) {
            byte = *++at == '0' ? '~' : '/';
        } else if (byte == '%' && isxdigit((unsigned char)at[1]) &&
                   isxdigit((unsigned char)at[2])) {
            byte = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
            at += 2;
        }
        buffer_append(name, &byte, 1);
    }
    return at;
}

json_t *schema_resolve(struct compiler *c, const json_t *reference) {
    const char *at = json_string_value(reference);
    const bool is_local = at && at[0] == '#' && (at[1] == '/' || !at[1]);
    json_t *target = is_local && schema_spend(c, strlen(at) / 16) ? c->root : NULL;
    struct buffer name = {0};
    for (at = target ? at + 1 : ""; *at;) {
        at = read_name(at + 1, &name);
        target = json_is_array(target) && isdigit((unsigned char)*buffer_text(&name))
                     ? json_array_get(target, strtoul(buffer_text(&name), NULL, 10))
                     : json_object_get(target, buffer_text(&name));
    }
    buffer_free(&name);
    static const char reason[] = "must point into this schema, as \"#/$defs/name\" does";
    if (!is_local)
        schema_forgo(c, "$ref", reason);
    else if (!target)
        schema_refuse(c, "$ref", reason);
    return is_local ? target : json_true();
}

static json_t *demand_both(json_t *a, json_t *b) {
    return json_pack("{s[OO]}", "allOf", a, b);
}

static json_t *merge_properties(json_t *ours, json_t *theirs) {
    json_t *all = json_copy(ours), *schema;
    const char *name;
    json_object_foreach(theirs, name, schema) {
        json_t *own = json_object_get(ours, name);
        json_object_set_new(all, name, own ? demand_both(own, schema) : json_incref(schema));
    }
    return all;
}

static json_t *common_types(json_t *a, json_t *b) {
    json_t *list = json_array();
    for (unsigned i = 0, types = schema_types(a) & schema_types(b); types >> i; i++)
        if (types >> i & 1)
            json_array_append_new(list, json_string(schema_type_names[i]));
    return list;
}

/* The value of a keyword that both have, or NULL if there is none. */
static json_t *merge_keyword(const char *name, json_t *a, json_t *b) {
    json_t *ours = json_object_get(a, name), *theirs = json_object_get(b, name);
    if (strcmp(name, "type") == 0)
        return common_types(a, b);
    if (strcmp(name, "properties") == 0)
        return merge_properties(ours, theirs);
    if (strcmp(name, "items") == 0)
        return demand_both(ours, theirs);
    if (strcmp(name, "required") == 0 || strcmp(name, "allOf") == 0) {
        json_t *all = json_copy(ours);
        json_array_extend(all, theirs);
        return all;
    }
    if (!json_is_number(ours) || !json_is_number(theirs) || strcmp(name, "const") == 0 ||
        strcmp(name, "multipleOf") == 0)
        return json_equal(ours, theirs) ? json_incref(ours) : NULL;
    const bool is_floor = strstr(name, "min") || strstr(name, "Min");
    return json_incref((json_number_value(ours) > json_number_value(theirs)) == is_floor ? ours
                                                                                         : theirs);
}

/* What one schema says of the members or items that it does not list holds for the other's too. */
static bool would_overrule(json_t *schema, json_t *other) {
    const json_t *rest = json_object_get(schema, "additionalProperties");
    if (rest && json_object_get(other, "patternProperties"))
        return true;
    const char *name;
    json_t *member;
    json_object_foreach(json_object_get(other, "properties"), name, member) {
        if (rest && !json_is_true(rest) &&
            !json_object_get(json_object_get(schema, "properties"), name))
            return true;
    }
    return json_object_get(schema, "items") && json_object_get(other, "prefixItems") &&
           !json_object_get(schema, "prefixItems");
}

static json_t *merge(struct compiler *c, const char *keyword, json_t *a, json_t *b) {
    json_t *both = json_copy(a), *value;
    const char *name;
    json_object_del(both, "nullable");
    bool is_sound = !would_overrule(a, b) && !would_overrule(b, a);
    json_object_foreach(b, name, value) {
        json_t *own = json_object_get(a, name);
        if (!schema_spend(c, 1 + json_object_size(value) + json_object_size(own)) ||
            !schema_is_keyword(name))
            continue;
        is_sound &= json_object_set_new(both, name,
                                        own ? merge_keyword(name, a, b) : json_incref(value)) == 0;
    }
    if (!is_sound)
        schema_forgo(c, keyword, "joins schemas that cannot be enforced together");
    return both;
}

json_t *schema_merge(struct compiler *c, const char *keyword, json_t *a, json_t *b) {
    if (!schema_spend(c, json_object_size(a)) || !schema_check_keywords(c, a) ||
        !schema_check_keywords(c, b) || json_is_false(a) || json_is_false(b))
        return json_false();
    if (!schema_count_keywords(a) || !schema_count_keywords(b))
        return json_incref(schema_count_keywords(a) ? a : b);
    if (!json_object_get(a, "$ref") || !json_object_get(b, "$ref"))
        return merge(c, keyword, a, b);
    /* A schema has room for one reference, so the second waits its turn. */
    json_t *later = json_pack("{s[O]}", "allOf", b), *both = merge(c, keyword, a, later);
    json_decref(later);
    return both;
}

/* What holds of a reference's target holds of the schema that makes it. */
static json_t *look_through(struct compiler *c, json_t *schema) {
    for (int i = 0; i < MAX_HOPS && json_object_get(schema, "$ref"); i++)
        schema = schema_resolve(c, json_object_get(schema, "$ref"));
    return schema;
}

static json_t *listed_value(json_t *schema, size_t index) {
    json_t *only = json_object_get(schema, "const");
    if (only)
        return index == 0 ? only : NULL;
    return json_array_get(json_object_get(schema, "enum"), index);
}

static bool may_be_equal(const json_t *a, const json_t *b) {
    if (json_is_number(a) && json_is_number(b))
        return json_number_value(a) == json_number_value(b);
    return json_is_string(a) ? json_equal(a, b) : json_typeof(a) == json_typeof(b);
}

static bool have_other_values(struct compiler *c, json_t *a, json_t *b) {
    for (size_t i = 0; listed_value(a, i); i++)
        for (size_t j = 0; listed_value(b, j); j++)
            if (!schema_spend(c, 1) || may_be_equal(listed_value(a, i), listed_value(b, j)))
                return false;
    return listed_value(a, 0) && listed_value(b, 0);
}

static bool are_disjoint(struct compiler *c, json_t *a, json_t *b, int depth);

static json_t *member_of(json_t *schema, const char *name) {
    json_t *listed = json_object_get(json_object_get(schema, "properties"), name);
    return listed ? listed : json_object_get(schema, "additionalProperties");
}

/* Whether a member that `demander` requires can have no value that suits both. */
static bool differ_in_a_member(struct compiler *c, json_t *demander, json_t *a, json_t *b,
                               int depth) {
    const json_t *required = json_object_get(demander, "required");
    for (size_t i = 0; i < json_array_size(required) && schema_spend(c, 1); i++) {
        const char *name = json_string_value(json_array_get(required, i));
        if (are_disjoint(c, member_of(a, name), member_of(b, name), depth + 1))
            return true;
    }
    return false;
}

static bool are_disjoint(struct compiler *c, json_t *a, json_t *b, int depth) {
    enum { N_ALL = 4 };
    json_t *const all[N_ALL] = {a, b, look_through(c, a), look_through(c, b)};
    unsigned types = TYPE_ANY;
    for (size_t i = 0; i < N_ALL; i++)
        types &= json_is_false(all[i]) ? 0 : schema_types(all[i]);
    bool are = !types || have_other_values(c, all[2], all[3]);
    for (size_t i = 0; i < N_ALL && types == TYPE_OBJECT && depth < MAX_COMPARED_DEPTH; i++)
        are = are || differ_in_a_member(c, all[i], all[2], all[3], depth);
    return are;
}

bool schema_are_disjoint(struct compiler *c, json_t *a, json_t *b) {
    return schema_spend(c, 1) && are_disjoint(c, a, b, 0);
}

static const char *const alternatives[] = {"anyOf", "oneOf"};

static unsigned listed_types(const json_t *schema) {
    const json_t *only = json_object_get(schema, "const"), *list = json_object_get(schema, "enum");
    unsigned types = only ? schema_type_of(only) : json_array_size(list) ? 0 : TYPE_ANY;
    for (size_t i = 0; i < json_array_size(list); i++)
        types |= schema_type_of(json_array_get(list, i));
    return types;
}

static unsigned possible_types(struct compiler *c, json_t *schema, int n_hops) {
    if (!json_is_object(schema) || n_hops > MAX_HOPS || !schema_spend(c, 1))
        return TYPE_ANY;
    const unsigned implied = json_object_get(schema, "type") ? 0 : schema_implied_types(schema);
    unsigned types = (implied ? implied : schema_types(schema)) & listed_types(schema);
    const json_t *reference = json_object_get(schema, "$ref"),
                 *all = json_object_get(schema, "allOf");
    if (reference)
        types &= possible_types(c, schema_resolve(c, reference), n_hops + 1);
    for (size_t i = 0; i < json_array_size(all); i++)
        types &= possible_types(c, json_array_get(all, i), n_hops + 1);
    for (size_t k = 0; k < COUNT_OF(alternatives); k++) {
        const json_t *choices = json_object_get(schema, alternatives[k]);
        unsigned any = choices ? 0 : TYPE_ANY;
        for (size_t i = 0; i < json_array_size(choices); i++)
            any |= possible_types(c, json_array_get(choices, i), n_hops + 1);
        types &= any;
    }
    return json_is_true(json_object_get(schema, "nullable")) ? types | TYPE_NULL : types;
}

static bool note_types(struct compiler *c, json_t *members, const char *name, json_t *schema) {
    const json_int_t types =
        json_integer_value(json_object_get(members, name)) | possible_types(c, schema, 0);
    c->failed = false; /* one bad reference says nothing of the other members */
    return json_object_set_new(members, name, json_integer(types)) == 0;
}

static bool note_members(struct compiler *c, json_t *members, json_t *schema, int n_hops) {
    static const char *const lists[] = {"allOf", "anyOf", "oneOf"};
    if (!json_is_object(schema) || n_hops > MAX_HOPS || !schema_spend(c, 1))
        return true;
    json_t *others = json_object_get(schema, "additionalProperties"), *inner;
    const json_t *reference = json_object_get(schema, "$ref");
    bool ok = (!json_is_object(others) || note_types(c, members, "", others)) &&
              (!reference || note_members(c, members, schema_resolve(c, reference), n_hops + 1));
    const char *name;
    json_object_foreach(json_object_get(schema, "properties"), name, inner) {
        ok = ok && note_types(c, members, name, inner);
    }
    for (size_t k = 0; k < COUNT_OF(lists); k++) {
        size_t index;
        json_array_foreach(json_object_get(schema, lists[k]), index, inner) {
            ok = ok && note_members(c, members, inner, n_hops + 1);
        }
    }
    return ok;
}

json_t *schema_member_types(struct grammar *grammar, json_t *schema) {
    struct error ignored;
    struct compiler c = {.grammar = grammar, .root = schema, .err = &ignored};
    json_t *members = json_object();
    if (members && note_members(&c, members, schema, 0))
        return members;
    json_decref(members);
    return NULL;
}
