"""Turns in the manner of Gemma 3 and Phi-3, whose templates know no tools."""

import pytest
from make_model import TokenType
from programs import outside_data, shoal
from scripted import cued_model
from serving import HELLO, Server, said

GEMMA = (
    "{% set has_system = messages[0].role == 'system' %}"
    "{% for m in (messages[1:] if has_system else messages) %}"
    "{% if (m.role == 'user') == (loop.index is even) %}"
    "{{ raise_exception('alternate') }}{% endif %}"
    "<start_of_turn>{{ 'user' if m.role == 'user' else 'model' }}\n"
    "{{ messages[0].content if has_system and loop.first }}{{ m.content | trim }}<end_of_turn>\n"
    "{% endfor %}<start_of_turn>model:"
)
CALL = '<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>'
TOOLS = [{"type": "function", "function": {"name": "clock"}}]


def model(cue, opener, end):
    """Its file names neither token, and types both as some converters do."""
    special = dict.fromkeys([opener, end], TokenType.USER_DEFINED)
    return cued_model({cue: ["Wait.", CALL, end, "never"]}, GEMMA, special)


@pytest.mark.parametrize(
    ("cue", "opener", "end", "published"),
    [
        (":", "<start_of_turn>", "<end_of_turn>", None),
        ("<0x0A>", "<|assistant|>", "<|end|>", "microsoft-Phi-3.5-mini-instruct.jinja"),
    ],
)
def test_a_round_of_calls(cue, opener, end, published):
    flags = ["--chat-template-file", outside_data("templates") / published] if published else []
    path = model(cue, opener, end)
    assert shoal("-m", path, "-sys", "Hi", "-p", "x", *flags).stdout.decode() == "Wait." + CALL
    with Server(path, *flags) as server:
        reply = server.chat(tools=TOOLS).choices[0].message
        history = [
            {"role": "system", "content": "Be brief."},
            {"role": "developer", "content": "Be kind."},
            *HELLO,
            {"role": "assistant", "content": "Well."},
            reply.model_dump(),
            *[{"role": "tool", "content": result} for result in ("noon", "one")],
            *HELLO,
        ]
        expected = ("", "Wait.", [("clock", "{}")], "tool_calls")
        assert said(server, messages=history, tools=TOOLS) == expected
        prompt = server.json("/apply-template", {"messages": history})["prompt"]
        sizes = [
            server.chat([{"role": "user", "content": text}], max_tokens=1).usage.prompt_tokens
            for text in (end + opener, "x" * len(end + opener))
        ]
    assert "Be brief.\nBe kind." in prompt
    assert f"Well.\nWait.\n{CALL}{end}" in prompt
    assert f"noon\n</tool_response>\n<tool_response>\none\n</tool_response>\nHello{end}" in prompt
    assert sizes[0] == sizes[1]
