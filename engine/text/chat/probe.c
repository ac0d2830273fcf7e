#include "engine/text/chat/probe.h"

#include <string.h>

#include "engine/text/chat/fit.h"
#include "kernels/numbers.h"

enum { MAX_REMEDIES = 5 };

/* These either suit every conversation that they change, or none. */
enum {
    SHAPES = FIT_UNDEFINED_TOOLS | FIT_SYSTEM_PARTS | FIT_USER_PARTS | FIT_ASSISTANT_PARTS |
             FIT_RESULT_PARTS | FIT_ONE_CALL
};

/* A conversation is spelled with one letter for each message. */
static const struct kind {
    const char *role;
    int n_calls;
    char letter;
    bool has_text;
} kinds[] = {
    {.letter = 's', .role = "system", .has_text = true},
    {.letter = 'u', .role = "user", .has_text = true},
    {.letter = 'a', .role = "assistant", .has_text = true},
    {.letter = 'e', .role = "assistant"},
    {.letter = 'c', .role = "assistant", .n_calls = 1},
    {.letter = 'C', .role = "assistant", .n_calls = 1, .has_text = true},
    {.letter = '2', .role = "assistant", .n_calls = 2},
    {.letter = 'r', .role = "tool", .has_text = true},
};

/* Each is rendered with the fits that the earlier ones needed. If it does not come through whole,
 * the template needs the first remedy with which it does. */
static const struct probe {
    const char *messages;
    unsigned remedies[MAX_REMEDIES];
    bool has_bare_tool; /* one with only a name */
} probes[] = {
    {"u", .remedies = {FIT_UNDEFINED_TOOLS, FIT_USER_PARTS, FIT_UNDEFINED_TOOLS | FIT_USER_PARTS}},
    {"uau", .remedies = {FIT_ASSISTANT_PARTS}},
    {"su", .remedies = {FIT_SYSTEM_PARTS, FIT_NO_SYSTEM}},
    {"ssu", .remedies = {FIT_ONE_SYSTEM}},
    {"suasu", .remedies = {FIT_NO_LATE_SYSTEM, FIT_NO_SYSTEM}},
    {"uuaau", .remedies = {FIT_ALTERNATE}},
    {"au", .remedies = {FIT_USER_FIRST}},
    {"ueu", .remedies = {FIT_NO_EMPTY_ANSWERS | FIT_ALTERNATE}},
    {"u", .remedies = {FIT_WHOLE_TOOLS}, .has_bare_tool = true},
    {"ucr",
     .remedies = {FIT_STRING_ARGUMENTS, FIT_NULL_CONTENT, FIT_STRING_ARGUMENTS | FIT_NULL_CONTENT,
                  FIT_RESULT_PARTS, FIT_SPELL_OUT_CALLS}},
    {"u2rr", .remedies = {FIT_ONE_CALL, FIT_SPELL_OUT_CALLS}},
    {"uCr", .remedies = {FIT_CALLS_ALONE, FIT_SPELL_OUT_CALLS}},
    {"sucr", .remedies = {FIT_NO_SYSTEM}},
    {"ucru", .remedies = {FIT_PAD_TURNS}},
    {"uaru", .remedies = {FIT_NO_LONE_RESULTS, FIT_NO_LONE_RESULTS | FIT_ALTERNATE}},
};

struct prober {
    struct renderer renderer;
    bool with_tools;
};

static json_t *make_calls(int count) {
    json_t *calls = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(calls,
                              json_pack("{so ss s{ss s{ss}}}", "id", json_sprintf("call0000%d", i),
                                        "type", "function", "function", "name", "weather",
                                        "arguments", "city", "Oslo"));
    return calls;
}

static json_t *make_messages(const char *letters) {
    json_t *messages = json_array();
    int n_results = 0;
    for (int i = 0; letters[i]; i++) {
        const struct kind *kind = kinds;
        while (kind->letter != letters[i])
            kind++;
        json_t *message = json_pack("{ss so}", "role", kind->role, "content",
                                    kind->has_text ? json_sprintf("Text %d", i) : json_string(""));
        if (kind->n_calls)
            json_object_set_new(message, "tool_calls", make_calls(kind->n_calls));
        if (letters[i] == 'r')
            json_object_set_new(message, "tool_call_id", json_sprintf("call0000%d", n_results++));
        json_array_append_new(messages, message);
    }
    return messages;
}

static json_t *make_tools(bool is_bare) {
    if (is_bare)
        return json_pack("[{s{ss}}]", "function", "name", "weather");
    return json_pack("[{ss s{ss ss s{ss s{s{ss ss}} s[s]}}}]", "type", "function", "function",
                     "name", "weather", "description", "The weather.", "parameters", "type",
                     "object", "properties", "city", "type", "string", "description", "A city.",
                     "required", "city");
}

/* The prompt, which the caller frees. It is empty unless the conversation came through whole. */
static struct buffer try_probe(const struct prober *prober, const struct probe *probe,
                               unsigned fits) {
    json_t *messages = make_messages(probe->messages);
    json_t *tools = prober->with_tools ? make_tools(probe->has_bare_tool) : NULL;
    const struct chat_request request = {
        .messages = messages, .tools = tools, .add_generation_prompt = true};
    struct jinja_output prompt = {0};
    struct error ignored;
    if (!render_whole(&prober->renderer, &request, fits, &prompt, &ignored))
        buffer_free(&prompt.text);
    buffer_free(&prompt.is_user_text);
    json_decref(messages);
    json_decref(tools);
    return prompt.text;
}

static bool passes(const struct prober *prober, const struct probe *probe, unsigned fits) {
    struct buffer prompt = try_probe(prober, probe, fits);
    const bool does = prompt.size > 0;
    buffer_free(&prompt);
    return does;
}

static bool find_remedy(const struct prober *prober, const struct probe *probe, unsigned *fits) {
    if (passes(prober, probe, *fits))
        return true;
    for (size_t i = 0; i < MAX_REMEDIES && probe->remedies[i]; i++)
        if (passes(prober, probe, *fits | probe->remedies[i])) {
            *fits |= probe->remedies[i];
            return true;
        }
    return false;
}

static bool render_alike(const struct prober *prober, unsigned fits, const char *a, const char *b) {
    struct buffer first = try_probe(prober, &(struct probe){.messages = a}, fits);
    struct buffer second = try_probe(prober, &(struct probe){.messages = b}, fits);
    const bool do_so = first.size && strcmp(buffer_text(&first), buffer_text(&second)) == 0;
    buffer_free(&first);
    buffer_free(&second);
    return do_so;
}

/* Faults that lose no text, and so would pass unnoticed in a request: a system message that is
 * written as the model's own words, and arguments that are written in Python's notation. */
static unsigned find_distortions(const struct prober *prober, unsigned fits) {
    unsigned remedies = 0;
    if (render_alike(prober, fits, "su", "au") && !render_alike(prober, fits, "su", "uu"))
        remedies |= FIT_NO_SYSTEM;
    if (render_alike(prober, fits, "usu", "uau") && !render_alike(prober, fits, "usu", "uuu"))
        remedies |= FIT_NO_LATE_SYSTEM | FIT_ONE_SYSTEM;
    const struct probe call = {.messages = "ucr"};
    struct buffer prompt = try_probe(prober, &call, fits);
    if (strstr(buffer_text(&prompt), "{'city': 'Oslo'}") &&
        passes(prober, &call, fits | FIT_STRING_ARGUMENTS))
        remedies |= FIT_STRING_ARGUMENTS;
    buffer_free(&prompt);
    return remedies;
}

struct template_needs probe_template(struct renderer renderer, bool with_tools) {
    renderer.is_probe = true;
    const struct prober prober = {.renderer = renderer, .with_tools = with_tools};
    struct template_needs needs = {0};
    for (size_t i = 0; i < COUNT_OF(probes); i++)
        needs.takes_any |= find_remedy(&prober, &probes[i], &needs.on_failure);
    needs.always = needs.on_failure & SHAPES;
    needs.always |= find_distortions(&prober, needs.always);
    return needs;
}
