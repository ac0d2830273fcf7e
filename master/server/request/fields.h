/* The members of a request. One that is absent or null leaves its variable as it is. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "engine/base/error.h"

json_t *field(const json_t *object, const char *name); /* or NULL */
bool field_is(const json_t *object, const char *name, const char *text);
void field_drop_nulls(json_t *object); /* for one that a template will read */

MUST_CHECK bool field_flag(const json_t *object, const char *name, bool *flag, struct error *err);
MUST_CHECK bool field_whole(const json_t *object, const char *name, int64_t least, int64_t most,
                            int64_t *number, struct error *err);
MUST_CHECK bool field_float(const json_t *object, const char *name, double least, double most,
                            float *number, struct error *err);
/* Checks that it is of this type, if it is there. */
MUST_CHECK bool field_check(const json_t *object, const char *name, json_type type,
                            struct error *err);
/* Checks that it is there too. */
MUST_CHECK bool field_require(const json_t *object, const char *name, json_type type,
                              struct error *err);
