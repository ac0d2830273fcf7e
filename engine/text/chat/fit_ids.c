/* The fits that concern the ids of calls. A new id depends on nothing that comes later, so the
 * start of a prompt stays the same from turn to turn. */
#include <ctype.h>
#include <stdint.h>

#include "engine/text/chat/fit.h"

enum { SHORT_ID_BYTES = 9 };

/* `number` counts the conversation's calls. */
typedef json_t *id_maker(const json_t *call, size_t number);

static bool is_short_id(const json_t *id) {
    for (size_t i = 0; i < json_string_length(id); i++)
        if (!isalnum((unsigned char)json_string_value(id)[i]))
            return false;
    return json_string_length(id) == SHORT_ID_BYTES;
}

static json_t *short_id(const json_t *call, size_t number) {
    static const char letters[] = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    json_t *id = json_object_get(call, "id");
    if (is_short_id(id))
        return json_incref(id);
    uint64_t hash = 0xCBF29CE484222325U + number; /* FNV-1a */
    for (size_t i = 0; i <= json_string_length(id); i++)
        hash = (hash ^ (i ? (uint8_t)json_string_value(id)[i - 1] : 0)) * 0x100000001B3U;
    char text[SHORT_ID_BYTES];
    for (size_t i = 0; i < sizeof text; i++, hash /= sizeof letters - 1)
        text[i] = letters[hash % (sizeof letters - 1)];
    return json_stringn(text, sizeof text);
}

static json_t *named_id(const json_t *call, size_t number) {
    const json_t *name = json_object_get(json_object_get(call, "function"), "name");
    return json_sprintf("functions.%s:%zu", json_string_value(name), number);
}

/* `renamed` leads from each old id to the new one, and holds null for one that is ambiguous. */
static bool rename_calls(const json_t *calls, id_maker *make, size_t *number, json_t *renamed) {
    json_object_clear(renamed);
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *call = json_array_get(calls, i), *id = make(call, (*number)++);
        const char *old = json_string_value(json_object_get(call, "id"));
        const bool ok =
            (!old || json_object_set(renamed, old,
                                     json_object_get(renamed, old) ? json_null() : id) == 0) &&
            json_object_set(call, "id", id) == 0;
        json_decref(id);
        if (!ok)
            return false;
    }
    return true;
}

/* A result goes to the call with its id, or else to the one in its own position. */
static bool rename_all(json_t *chat, id_maker *make) {
    json_t *renamed = json_object(), *message;
    const json_t *calls = NULL;
    size_t index, n_calls = 0, n_results = 0;
    bool ok = renamed;
    json_array_foreach(json_object_get(chat, "messages"), index, message) {
        if (message_calls(message)) {
            calls = message_calls(message);
            n_results = 0;
            ok = ok && rename_calls(calls, make, &n_calls, renamed);
        } else if (calls && message_has_role(message, "tool")) {
            const char *old = json_string_value(json_object_get(message, "tool_call_id"));
            json_t *own = old ? json_object_get(renamed, old) : NULL;
            const json_t *nth = json_array_get(calls, n_results++ % json_array_size(calls));
            ok = ok && json_object_set(message, "tool_call_id",
                                       json_is_string(own) ? own : json_object_get(nth, "id")) == 0;
        }
    }
    json_decref(renamed);
    return ok;
}

bool fit_short_ids(json_t *chat) {
    return rename_all(chat, short_id);
}

bool fit_named_ids(json_t *chat) {
    return rename_all(chat, named_id);
}
