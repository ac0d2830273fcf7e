"""Models that write what a request's `cue` asks for, with templates in the two tool formats."""

from scripted import cued_model

TURNS = (
    "{% for m in messages %}<|user|>{{ m.role }}:{{ m.content }}"
    "{% for call in m.tool_calls %}OPEN{{ call.function.arguments | tojson }}{% endfor %}"
    "<|over|>{% endfor %}<|bot|>{{ cue if cue is defined else messages[-1].content[-1] }}"
)
TOOLS = "{% if tools %}{{ tools | tojson }}{% endif %}"
HERMES = TOOLS + TURNS.replace("OPEN", "<tool_call>") + "{# </think> #}"
LLAMA = TOOLS + TURNS.replace("OPEN", "") + "{# <|start_header_id|>ipython #}"

WEATHER = (
    '{"name": "',
    'weather", ',
    '"arguments": {"ci',
    'ty": "',
    "北京",
    ' }\\"", "days',
    '": [2]}}',
)
SCRIPTS = {
    "1": ["one EN", "D", " two", " ", "水🙂".encode(), " E", "N"],
    "2": ["\n<th", "ink>\n", "Let me <b>", " see </", "thin", "\n</think", ">\n\n", "It is 4.\n"],
    "3": ["Checking.", "\n<tool", "_call>\n", *WEATHER, "\n</tool_call>", "\n<tool_call>",
          '\n{"name": "clock", "arguments": {}}\n', "</tool_call>"],
    "4": ["<think>", "Use <tool_call> now", "</think>",
          '<tool_call>{"name":"clock","arguments":{}}</tool_call>'],
    "5": ['{"name": ', '"weather", "parameters": ', '{"city": ', '"Oslo"}', "}"],
    "6": ['{"type": "function", "name": "clock", "parameters": {', " }}"],
    "7": ['{"nam', 'es": ["a"]}'],
    "8": ["a < b, <tool", " and more"],
    "9": ["<think>", "Now", '<tool_call>{"name":"clock","arguments":{}}</tool_call> '],
    "0": [' {"name":"clock","parameters":{"a":', " tru}}"],
    ">": ["hm", "m</think>", "Yes"],
}  # fmt: skip


def hermes_model():
    return cued_model(SCRIPTS, HERMES)


def llama_model():
    return cued_model(SCRIPTS, LLAMA)


def cue(text, **extra):
    return {"chat_template_kwargs": {"cue": text}, **extra}
