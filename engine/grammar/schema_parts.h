/* What the schema files share. After a failure, each of these does nothing. */
#pragma once

#include "engine/grammar/schema.h"

extern const char *const schema_type_names[]; /* by the number of the bit */

struct compiler {
    const struct json_rules *json;
    struct grammar *grammar;
    json_t *root;
    json_t *known;       /* from references and formats to their rules */
    struct buffer place; /* of the schema at hand, such as "/properties/name" */
    int depth;
    bool is_strict, failed;
    struct error *err;
};

/* schema.c. The first is for a keyword that is malformed, and returns RULE_NOTHING. The second is
 * for one that cannot be enforced: it refuses only a strict schema, and the caller goes on without
 * it. */
uint32_t schema_refuse(struct compiler *c, const char *keyword, const char *reason);
void schema_forgo(struct compiler *c, const char *keyword, const char *reason);
bool schema_spend(struct compiler *c, size_t work);
uint32_t schema_compile(struct compiler *c, const char *keyword, const char *name, json_t *schema);
/* The same, in another dialect; with NULL, in the one at hand. */
uint32_t schema_compile_in(struct compiler *c, const struct json_rules *json, const char *keyword,
                           const char *name, json_t *schema);

/* schema_keywords.c. The first checks that each keyword is well-formed, and is of use. */
bool schema_check_keywords(struct compiler *c, json_t *schema);
bool schema_is_keyword(const char *name); /* of those that restrict a value */
size_t schema_count_keywords(json_t *schema);
unsigned schema_types(json_t *schema);         /* that its "type" allows */
unsigned schema_implied_types(json_t *schema); /* that its other keywords are about */
unsigned schema_type_of(const json_t *value);
uint32_t schema_count(json_t *schema, const char *keyword, uint32_t if_absent);

/* schema_combine.c. The first borrows, and the second makes a schema that demands both. */
json_t *schema_resolve(struct compiler *c, const json_t *reference);
json_t *schema_merge(struct compiler *c, const char *keyword, json_t *a, json_t *b);
bool schema_are_disjoint(struct compiler *c, json_t *a, json_t *b);

/* schema_types.c and schema_strings.c, for a schema without references and alternatives. */
uint32_t schema_values(struct compiler *c, json_t *schema);
uint32_t schema_strings(struct compiler *c, json_t *schema);
