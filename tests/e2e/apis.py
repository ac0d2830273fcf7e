"""What the tests of Anthropic's, OpenAI's Responses and Ollama's APIs share.

The last character of a conversation picks the model's answer from `SCRIPTS`.
"""

import json

import pydantic
from scripted import cued_model
from serving import Server

TEMPLATE = (
    "{% if tools %}<|system|>{{ tools | tojson }}<|over|>{% endif %}"
    "{% if reasoning_effort is defined %}<|system|>{{ reasoning_effort }}<|over|>{% endif %}"
    "{% for m in messages %}<|user|>{{ m.role }}:"
    "{% if m.tool_call_id %}{{ m.tool_call_id }}:{% endif %}"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content }}{% for call in m.tool_calls %}<tool_call>\n"
    '{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}'
    "\n</tool_call>{% endfor %}<|over|>{% endfor %}"
    "{% if add_generation_prompt %}<|bot|>"
    "{% if enable_thinking is false %}<think></think>{% endif %}"
    "{{ messages[-1].content[-1] }}{% endif %}"
)
CALLS = [("weather", {"city": "北京", "at": 39.904211234567}), ("clock", {})]
NUMBERS = "[123456789012345678901234, 0.1, 1.0, 1e400]"
PATCH = '*** Begin Patch\n+"a"\n'


def call(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {json.dumps(arguments)}}}\n</tool_call>'


SCRIPTS = {
    "1": ["<think>", "Look ", "it up.", "</think>", "Checking.", "\n<tool", "_call>\n",
          '{"name": "weather", ', '"arguments": {"ci', 'ty": "', "北京".encode(),
          '", "at": 39.904211234567}', "}\n</tool_call>\n", call(*CALLS[1])],
    "2": ["It is ", "sunny", " EN", "D", " there."],
    "3": [call("patch", {"input": PATCH})],
    "4": [call("files__read", {"path": "a"})],
    "5": [call("local_shell", {"command": ["ls"]})],
    "6": [call("tool_search", {"query": "read"})],
    "7": [call("shell", {"commands": ["ls"]})],
    "8": [call("apply_patch", {"type": "update_file", "path": "a", "diff": "+b"})],
    "9": [call("weather", {"at": "N"}).replace(' "N"', f"\n{NUMBERS}")],
}  # fmt: skip
ANSWER = "".join(SCRIPTS["2"])
N_BEFORE_CITY = 10  # tokens of the first script, which end within its first call

# Its members are not in the alphabet's order, which a prompt must keep.
WEATHER = {"type": "object", "properties": {"city": {"type": "string"}, "at": {"type": "number"}}}
CLOCK = {"type": "object", "properties": {}}
CHOICE = {"type": "object", "properties": {"a": {"const": 7}}, "required": ["a"]}
CHOICE["additionalProperties"] = False
FUNCTIONS = [
    {"name": "weather", "description": "Looks outside.", "parameters": WEATHER},
    {"name": "clock", "description": "Tells the time.", "parameters": CLOCK},
]
CONTEXT = 4096
LEFT_OUT = "[Left out, since this model reads only text: {}]"


def api_model():
    return cued_model(SCRIPTS, TEMPLATE)


def api_server(*flags):
    return Server(api_model(), "-c", CONTEXT, "--temp", 0, *flags)


def chat_tools(functions=FUNCTIONS):
    return [{"type": "function", "function": function} for function in functions]


def chat_call(name, arguments, id="c1"):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": id, "type": "function", "function": function}


def assert_last_prompt_was(server, n_tokens, chat):
    """The cache tells: of the same prompt again, only the last token is computed."""
    usage = server.json("/v1/chat/completions", chat | {"max_tokens": 1})["usage"]
    assert usage["prompt_tokens"] == n_tokens, server.json("/apply-template", chat)
    assert usage["prompt_tokens_details"]["cached_tokens"] == n_tokens - 1


def strictly(adapter, value):
    """As the client's own type, with nothing converted, missing or unknown."""
    parsed = adapter.validate_json(json.dumps(value), strict=True)

    def check(item):
        if isinstance(item, pydantic.BaseModel):
            assert not item.model_extra, (type(item), item.model_extra)
            item = list(vars(item).values())
        for part in item if isinstance(item, list) else []:
            check(part)

    check(parsed)
    return parsed


def named_events(content):
    """Of a stream whose events have their type as their name."""
    *parts, rest = content.decode().split("\n\n")
    assert rest == ""
    events = []
    for part in parts:
        name, data = part.split("\n")
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {events[-1]['type']}"
    return events
