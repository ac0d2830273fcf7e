"""Publishers' chat templates render as in jinja2, over seeded conversations with tools."""

import json
import random

import pytest
from programs import outside_data
from templates import Failure, reference, render_all

TEXTS = [
    "Why is the sky blue?",
    "  padded \n",
    "",
    "quotes \" ' \\ & <b> {{ braces }} {% tags %}\ttab\r\nline",
    "天空为什么是蓝色的？ 👩‍🔬 Straße\u00a0",
    "<think>\nhmm\n</think>\n\nBecause of scattering.",
    "<tool_response>\n21\n</tool_response>",
]
PROPERTIES = {
    "city": {"type": "string", "description": "A name, such as 'Zürich'"},
    "unit": {"type": "string", "enum": ["°C", "°F"], "default": "°C"},
    "days": {"type": "integer", "minimum": 1, "maximum": 1e3, "default": 3},
    "ratio": {"type": ["number", "null"], "default": 0.1, "nullable": True},
    "tags": {"type": "array", "items": {"type": "string"}},
    "rows": {"type": "array", "items": {"type": "object", "properties": {"x": {"type": "number"}}}},
    "where": {"type": "object", "properties": {"lat": {"type": "number"}}, "required": ["lat"]},
    "either": {"oneOf": [{"type": "string", "description": "a word"}, {"type": "boolean"}]},
}
OPTIONS = {
    "enable_thinking": [True, False],
    "tools_in_user_message": [True, False],
    "builtin_tools": [["browser", "python"], ["brave_search", "code_interpreter"]],
    "reasoning_effort": ["high"],
    "date_string": ["01 Jan 2030"],
}


def tool(rng):
    names = rng.sample(sorted(PROPERTIES), rng.randint(0, 5))
    properties = {name: PROPERTIES[name] for name in names}
    parameters = {"type": "object", "properties": properties, "required": names[::2]}
    function = {"name": "weather", "description": rng.choice(TEXTS), "parameters": parameters}
    return {"type": "function", "function": function}


def tool_exchange(rng):
    arguments = {"city": rng.choice(TEXTS), "days": 2, "more": {"a": [1.5, None, True]}}
    function = {
        "name": rng.choice(["weather", "weather", "brave_search"]),
        "arguments": rng.choice([arguments, {"query": "sky"}, json.dumps(arguments)]),
    }
    calls = [{"id": "call12345", "type": "function", "function": function}] * rng.choice([1, 1, 2])
    yield {"role": "assistant", "content": rng.choice(["", "", None, "Wait."]), "tool_calls": calls}
    for call in calls:
        content = rng.choice([*TEXTS, {"degrees": 21.5}])
        yield {"role": "tool", "tool_call_id": call["id"], "content": content}


def conversation(rng):
    has_tools = rng.random() < 0.5
    messages = [{"role": "system", "content": rng.choice(TEXTS)}] * rng.randint(0, 1)
    for _ in range(rng.randint(1, 3)):
        messages += [{"role": "user", "content": rng.choice(TEXTS)}] * (1 + (rng.random() < 0.05))
        if has_tools and rng.random() < 0.6:
            messages += tool_exchange(rng)
        thought = rng.choice([{}, {}, {"reasoning_content": "so\n"}, {"thinking": "so"}])
        messages.append({"role": "assistant", "content": rng.choice(TEXTS), **thought})
    return {
        "messages": messages[: len(messages) - rng.randint(0, 1)],
        "tools": [tool(rng) for _ in range(rng.randint(1, 3))] if has_tools else None,
        "add_generation_prompt": rng.random() < 0.7,
        "bos_token": "<s>",
        "eos_token": "</s>",
        **{name: rng.choice(values) for name, values in OPTIONS.items() if rng.random() < 0.2},
    }


@pytest.fixture
def sources():
    paths = sorted(outside_data("templates").glob("*.jinja"))
    assert paths
    return {path.name: path.read_text() for path in paths}


def test_every_template_renders_as_in_jinja2(sources):
    conversations = [conversation(random.Random(seed)) for seed in range(300)]
    for name, source in sources.items():
        results = render_all([(source, variables) for variables in conversations])
        for variables, ours in zip(conversations, results, strict=True):
            theirs = reference(source, variables)
            if isinstance(theirs, Failure):
                assert isinstance(ours, Failure), (name, variables, theirs)
            else:
                assert ours == theirs, (name, variables)
        assert sum(isinstance(result, str) for result in results) >= 50, name


def test_a_long_conversation_stays_within_the_limits(sources):
    turns = [{"role": role, "content": "word " * 200} for role in ["user", "assistant"]]
    variables = {"messages": turns * 1000, "bos_token": "<s>", "eos_token": "</s>"}
    for name, source in sources.items():
        assert render_all([(source, variables)]) == [reference(source, variables)], name
