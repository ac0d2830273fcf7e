#include "master/commands/shared/role_report.h"

#include <string.h>

#include "kernels/numbers.h"
#include "master/server/json_build.h"

static json_t *make_text(const char *text) {
    char safe[512];
    if (!text)
        return json_null();
    decode_text(safe, sizeof safe, text);
    return json_build_text(safe);
}

static json_t *number_or_null(bool is_known, uint32_t number) {
    return is_known ? json_integer(number) : json_null();
}

static json_t *make_role(const Wire__Role *role) {
    json_t *links = json_array(), *bottlenecks = json_array();
    for (size_t i = 0; i < role->n_links; i++) {
        const Wire__RoleLink *link = role->links[i];
        links = json_build_append(links, json_pack("{so so sb so}", "peer", make_text(link->peer),
                                                   "kind", make_text(link->kind), "is_direct",
                                                   !link->cause, "cause", make_text(link->cause)));
    }
    for (size_t i = 0; i < role->n_bottlenecks; i++)
        bottlenecks = json_build_append(
            bottlenecks, json_pack("{so so}", "load", make_text(role->bottlenecks[i]->load), "text",
                                   make_text(role->bottlenecks[i]->text)));
    return json_pack("{so so so so so so so}", "model", make_text(role->model), "layers",
                     make_text(role->layers), "stage", number_or_null(role->has_stage, role->stage),
                     "n_stages", number_or_null(role->has_n_stages, role->n_stages), "group_size",
                     number_or_null(role->has_group_size, role->group_size), "links", links,
                     "bottlenecks", bottlenecks);
}

json_t *role_report(const Wire__Holder *holder) {
    Wire__Role *role = holder->has_role && holder->role.len <= MAX_ROLE_BYTES
                           ? wire__role__unpack(NULL, holder->role.len, holder->role.data)
                           : NULL;
    json_t *report = role ? make_role(role) : json_null();
    wire__role__free_unpacked(role, NULL);
    return report;
}

static const char *text_of(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static long long number_of(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static const char *words_for(const char *word) {
    static const struct {
        const char *word, *words;
    } rows[] = {
        {.word = "sums", .words = "sums with"},    {.word = "input", .words = "input from"},
        {.word = "output", .words = "output to"},  {.word = "prompt", .words = "a prompt"},
        {.word = "answer", .words = "one answer"}, {.word = "sequences", .words = "many answers"}};
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        if (strcmp(rows[i].word, word) == 0)
            return rows[i].words;
    return word;
}

static bool go_the_same_way(const json_t *a, const json_t *b) {
    return json_equal(json_object_get(a, "kind"), json_object_get(b, "kind")) &&
           json_equal(json_object_get(a, "cause"), json_object_get(b, "cause"));
}

static void append_links(const json_t *links, struct buffer *out) {
    for (size_t i = 0; i < json_array_size(links); i++) {
        const json_t *link = json_array_get(links, i);
        if (i > 0 && go_the_same_way(link, json_array_get(links, i - 1)))
            buffer_printf(out, ", %s", text_of(link, "peer"));
        else
            buffer_printf(out, "      %s %s", words_for(text_of(link, "kind")),
                          text_of(link, "peer"));
        if (go_the_same_way(link, json_array_get(links, i + 1)))
            continue;
        if (json_is_true(json_object_get(link, "is_direct")))
            buffer_append_text(out, ": direct\n");
        else
            buffer_printf(out, ": through the master (%s)\n", text_of(link, "cause"));
    }
}

void role_append_part(const json_t *role, struct buffer *out) {
    if (!json_is_object(role))
        return;
    const long long group_size = number_of(role, "group_size");
    buffer_printf(out, "      %s: ", text_of(role, "model"));
    if (*text_of(role, "layers"))
        buffer_printf(out, "%s%s, as stage %lld of %lld", group_size > 1 ? "a part of " : "",
                      text_of(role, "layers"), number_of(role, "stage") + 1,
                      number_of(role, "n_stages"));
    else
        buffer_append_text(out, "a spare");
    if (group_size > 1)
        buffer_printf(out, ", in a tensor group of %lld", group_size);
    buffer_append_text(out, "\n");
    append_links(json_object_get(role, "links"), out);
}

void role_append_bottlenecks(const json_t *role, struct buffer *out) {
    const json_t *bottlenecks = json_object_get(role, "bottlenecks");
    for (size_t i = 0; i < json_array_size(bottlenecks); i++)
        buffer_printf(out, "  %s: %s\n", words_for(text_of(json_array_get(bottlenecks, i), "load")),
                      text_of(json_array_get(bottlenecks, i), "text"));
}
