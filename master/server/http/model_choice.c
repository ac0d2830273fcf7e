#include "master/server/http/model_choice.h"

#include <string.h>

#include "master/server/models/residency.h"
#include "master/server/request/fields.h"

bool model_choose(struct call *call) {
    const char *key = field(call->body, "model") ? "model" : "name";
    const json_t *name = field(call->body, key);
    if (name && !json_is_string(name) && !catalogue_is_pinned(call->catalogue))
        return call_refuse(call, HTTP_BAD_REQUEST, "\"%s\" must be a string", key);
    return catalogue_choose(call, name ? json_string_value(name) : call->query.model);
}

bool query_is_on(const char *value) {
    return value && strcmp(value, "0") != 0 && strcmp(value, "false") != 0;
}

bool model_may_load(const struct call *call) {
    return call->query.autoload ? query_is_on(call->query.autoload)
                                : residency_autoloads(call->catalogue);
}
