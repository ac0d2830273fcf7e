/* An input is a chat template. By its length, it gets a conversation that ends with the user or
 * with an answer to continue. Its format of calls then becomes a grammar, and reads the prompt as
 * if that were an answer. */
#include "engine/text/answer/message.h"
#include "engine/text/answer/rules.h"
#include "engine/text/chat/chat.h"
#include "tests/fuzz/fuzz.h"

static const char conversation[] =
    "{'messages': [{'role': 'system', 'content': 'Be brief.'},"
    " {'role': 'user', 'content': ' \\u6c34 <s>\\n'},"
    " {'role': 'assistant', 'content': '<think>a</think>b', 'tool_calls': [{'id': 'abcdefghi',"
    "  'type': 'function', 'function': {'name': 'f', 'arguments': {'x': 1.5, 'y': null}}}]},"
    " {'role': 'tool', 'content': '7'}, {'role': 'user', 'content': 'Stra\\u00dfe'},"
    " {'role': 'assistant', 'content': 'Well, '}],"
    " 'tools': [{'type': 'function', 'function': {'name': 'f', 'parameters': {'required': []}}}],"
    " 'variables': {'word': '\\u00e9t\\u00e9', 'n': 7, 'numbers': [3, 1, 2]}}";

static json_t *read_conversation(void) {
    char text[sizeof conversation];
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = (char)(conversation[i] == '\'' ? '"' : conversation[i]);
    json_t *json = json_loads(text, 0, NULL);
    REQUIRE(json != NULL);
    return json;
}

static void use_format(const struct chat_template *chat, const struct chat_request *request) {
    struct error err;
    struct grammar grammar;
    grammar_init(&grammar);
    const struct json_rules json = json_rules_add(&grammar);
    struct answer_form form = chat_template_form(chat);
    const struct answer_demands demands = {
        .functions =
            json_pack("[O]", json_object_get(json_array_get(request->tools, 0), "function")),
        .may_repeat = true,
        .allows_text = true,
        .may_think = true};
    uint32_t root;
    require(answer_rule(&json, &form, &demands, &root, &err), &err);
    REQUIRE(grammar_finish(&grammar, root, &err) || *err.message);
    struct buffer prompt = {0};
    struct chat_message message = {.form = &form};
    if (chat_template_render(chat, request, &prompt, &err))
        chat_message_add(&message, prompt.data, prompt.size);
    chat_message_end(&message);
    chat_message_clear(&message);
    buffer_free(&prompt);
    grammar_clear(&grammar);
    json_decref(demands.functions);
    json_decref(form.tool_names);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static struct gguf *file;
    static struct tokenizer *tokenizer;
    struct error err;
    if (!file) {
        file = open_data_file("model.gguf");
        require((tokenizer = tokenizer_new(file, &err)), &err);
    }
    struct chat_template *chat = chat_template_new(file, tokenizer, (const char *)data, size, &err);
    if (!chat)
        return 0;
    json_t *json = read_conversation(), *messages = json_object_get(json, "messages");
    if (size % 2)
        json_array_remove(messages, json_array_size(messages) - 1);
    const struct chat_request request = {.messages = messages,
                                         .tools = json_object_get(json, "tools"),
                                         .variables = json_object_get(json, "variables"),
                                         .add_generation_prompt = true,
                                         .skips_thinking = size % 3 == 0};
    struct buffer ids = {0};
    REQUIRE(chat_template_encode(chat, &request, &ids, &err) || *err.message);
    use_format(chat, &request);
    buffer_free(&ids);
    json_decref(json);
    chat_template_free(chat);
    return 0;
}
