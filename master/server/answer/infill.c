#include "master/server/answer/infill.h"

#include <string.h>

#include "master/server/request/fields.h"

static int32_t marker(const struct served *served, enum fill_role role) {
    return tokenizer_fill_id(served->tokenizer, role);
}

bool infill_is_supported(const struct served *served) {
    return marker(served, FILL_PREFIX) != TOKEN_NONE && marker(served, FILL_SUFFIX) != TOKEN_NONE &&
           marker(served, FILL_MIDDLE) != TOKEN_NONE;
}

bool infill_check(struct call *call) {
    return infill_is_supported(call->served) ||
           call_refuse(call, HTTP_NOT_SUPPORTED,
                       "this model cannot fill in the middle of a text, as it has no tokens for "
                       "that; use a code model such as Qwen2.5-Coder");
}

static void add_id(struct translation *t, int32_t id) {
    t->failed |= json_array_append_new(field(t->body, "prompt"), json_integer(id)) != 0;
}

/* It takes the string over. Code may spell out a control token, which must stay text. */
static void add_text(struct translation *t, json_t *string) {
    t->failed |=
        json_array_append_new(field(t->body, "prompt"), json_pack("{so}", "text", string)) != 0;
}

static void add_member(struct translation *t, const json_t *object, const char *name) {
    if (field(object, name))
        add_text(t, json_incref(field(object, name)));
}

static void start_prompt(struct translation *t) {
    translation_set(t, "prompt", json_array());
    if (tokenizer_adds_bos(t->served->tokenizer))
        add_id(t, tokenizer_bos(t->served->tokenizer));
}

/* The client's `prompt` ends the prefix, as editors send the cursor's line in it. */
static void add_gap(struct translation *t, const char *prefix_name, const char *suffix_name) {
    for (int half = 0; half < 2; half++) {
        const bool is_suffix = (half == 0) == t->served->puts_suffix_first;
        const char *name = is_suffix ? suffix_name : prefix_name;
        add_id(t, marker(t->served, is_suffix ? FILL_SUFFIX : FILL_PREFIX));
        if (name)
            add_member(t, t->from, name);
        if (!is_suffix)
            add_member(t, t->from, "prompt");
    }
    add_id(t, marker(t->served, FILL_MIDDLE));
}

/* Models that were trained on whole repositories have tokens to name one and to start a file. The
 * names and the line between other models' files are llama-server's. */
static bool add_other_files(struct translation *t, struct error *err) {
    const json_t *files = field(t->from, "input_extra");
    const int32_t repository = marker(t->served, FILL_REPOSITORY),
                  separator = marker(t->served, FILL_FILE);
    if (repository != TOKEN_NONE) {
        add_id(t, repository);
        add_text(t, json_string("myproject\n"));
    }
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *file = json_array_get(files, i);
        if (!field_require(file, "text", JSON_STRING, err) ||
            !field_check(file, "filename", JSON_STRING, err))
            return fail_within(err, "input_extra[%zu]", i);
        const char *name = json_string_value(field(file, "filename"));
        if (separator != TOKEN_NONE)
            add_id(t, separator);
        add_text(t, separator != TOKEN_NONE ? json_sprintf("%s\n", name ? name : "tmp")
                                            : json_string("\n\n--- snippet ---\n\n"));
        add_member(t, file, "text");
    }
    if (separator != TOKEN_NONE) {
        add_id(t, separator);
        add_text(t, json_string("filename\n"));
    }
    return true;
}

/* llama.cpp's plug-ins for editors end their list with its sampler "infill", which Shoal lacks.
 * They have no setting for that, so a refusal would leave them without any suggestions. */
static void drop_infill_sampler(struct translation *t) {
    json_t *names = field(t->body, "samplers");
    const size_t last = json_array_size(names) - 1;
    const char *name = json_string_value(json_array_get(names, last));
    if (name && strcmp(name, "infill") == 0)
        json_array_remove(names, last);
}

bool infill_translate(struct translation *t, struct error *err) {
    if (!field_require(t->from, "input_prefix", JSON_STRING, err) ||
        !field_require(t->from, "input_suffix", JSON_STRING, err) ||
        !field_check(t->from, "prompt", JSON_STRING, err) ||
        !field_check(t->from, "input_extra", JSON_ARRAY, err))
        return false;
    drop_infill_sampler(t);
    start_prompt(t);
    if (!add_other_files(t, err))
        return false;
    add_gap(t, "input_prefix", "input_suffix");
    return true;
}

bool infill_translate_suffix(struct translation *t, struct error *err) {
    if (!field_require(t->from, "suffix", JSON_STRING, err))
        return false;
    if (!field_check(t->from, "prompt", JSON_STRING, err))
        return fail(err, "with a \"suffix\", \"prompt\" must be one string");
    json_object_del(t->body, "suffix");
    start_prompt(t);
    add_gap(t, NULL, "suffix");
    return true;
}
