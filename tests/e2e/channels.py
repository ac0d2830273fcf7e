"""A model that answers in gpt-oss's channels, as a `cue` or the question's last character asks."""

from make_model import TokenType
from scripted import cued_model

MARKERS = ["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"]

# It has the published one's demands. The question "?" makes it tell the answer before.
TEMPLATE = (
    "{% if messages[-1].content == '?' %}{{ raise_exception('[' + messages[-2].content + ']') }}"
    "{% endif %}{{ reasoning_effort }}"
    "{% for tool in tools or [] %}{{ tool.function.name + tool.function.description }}{% endfor %}"
    "{% for m in messages %}"
    "{% if m.role == 'assistant' and 'final<|message|>' in m.content"
    "   or m.tool_calls and m.content and m.thinking %}{{ raise_exception('refused') }}{% endif %}"
    "{% if 'thinking' in m %}"
    "<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}<|end|>{% endif %}"
    "{% if m.tool_calls %}{% set call = m.tool_calls[0].function %}"
    "<|start|>assistant to={{ call.name }}<|message|>{{ call.arguments | tojson }}<|call|>"
    "{% else %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endif %}"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant"
    "{{ cue if cue is defined else messages[-1].content[-1] }}{% endif %}"
)

THINK, FINAL = "<|channel|>analysis<|message|>", "<|channel|>final<|message|>"
NEXT = "<|end|><|start|>assistant"

# A marker that stands alone is the vocabulary's own token.
SCRIPTS = {
    "1": ["<|channel|>", "anal", "ysis", "<|message|>", "Is 1 <", " 2 <|", "?", "<|end|>",
          "<|start|>", "assistant<|chan", "nel|>final<|mess", "age|>Yes, ", "是.", "<|return|>",
          "never"],
    "2": [THINK + "Ask." + NEXT, "<|channel|>commentary<|message|>Checking.", NEXT,
          "<|channel|>commentary to=func", "tions.weather ", "<|constrain|>", "json<|message|>",
          '{"city": "', "北京 <|end|>", '"}', "<|call|>", "never"],
    "3": [" to", "=functions.clock<|channel|>commentary json<|message|>", "{}"],
    "4": [" to=functions.clock<|channel|>analysis<|message|>{ }"],
    "5": ["<|channel|>commentary to=functions.clock<|constrain|>json<|message|>{}"],
    "6": [THINK + "Hm." + NEXT, "<|channel|>final <|constrain|>json<|message|>", '"', FINAL, '"'],
    "a": ["to", "day, no header"],
    "b": ["<|channel|>final Hello", " there"],
    "c": ["<|channel|>analysis We think<|end|>", "Plain"],
    "d": [THINK + "One", "<|start|>assistant" + THINK + "Two", FINAL + "Three"],
    "e": ["<|channel|>commentary to=assistant" + THINK + "Hm" + NEXT,
          "<|channel|>odd<|message|>Hi"],
    "f": ["<|channel|>analysis to=python code<|message|>1+1"],
    "g": ["<|channel|>" + "水" * 99],
    "h": ["<|channel|>commentary<|message|>Wait." + NEXT, FINAL + "a <|en"],
    "i": ["<|channel|>finalWord"],
    "t": [THINK + "Easy." + NEXT, FINAL + "Four."],  # the published template ends in "assistant"
    ",": [" and so on.", NEXT + THINK + "Done?" + NEXT, FINAL + "Yes."],
}  # fmt: skip


def channels_model():
    special = dict.fromkeys([*MARKERS, "<|return|>", "<|call|>"], TokenType.CONTROL)
    return cued_model(SCRIPTS, TEMPLATE, special)
