"""gpt-oss's channels, through the official client and at the terminal."""

import json

import openai
import pytest
from channels import FINAL, MARKERS, SCRIPTS, THINK, channels_model
from cued import cue
from programs import outside_data, shoal
from scripted import ask, leave, on_terminal, type_at_prompt
from serving import HELLO, Server, said

CITY = {"properties": {"city": {"enum": ["Oslo", "Rome"]}}, "required": ["city"]}
WEATHER = {"name": "weather", "parameters": CITY | {"additionalProperties": False}}
TOOLS = [{"type": "function", "function": function} for function in (WEATHER, {"name": "clock"})]
CLOCK = {"type": "function", "function": {"name": "clock"}}


@pytest.fixture(scope="module")
def server():
    with Server(channels_model(), "-n", 200) as server:
        yield server


def prompt_of(server, messages, **members):
    return server.json("/apply-template", {"messages": messages, **members})["prompt"]


def call(key, name, arguments):
    return {"id": key, "type": "function", "function": {"name": name, "arguments": arguments}}


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}


@pytest.mark.parametrize("options", [{}, {"tools": TOOLS}, {"tools": TOOLS, "tool_choice": "none"}])
def test_channels_are_sorted(server, options):
    assert said(server, cue("1"), **options) == ("Is 1 < 2 <|?", "Yes, 是.", [], "stop")


def test_an_answer_cut_anywhere_keeps_its_text_and_shows_no_header(server):
    thinking = ["", "", "", "", "Is 1 <", "Is 1 < 2 <|"] + ["Is 1 < 2 <|?"] * 7
    content = [""] * 11 + ["Yes, ", "Yes, 是."]
    for limit, parts in enumerate(zip(thinking, content, strict=True), 1):
        assert said(server, cue("1"), max_tokens=limit) == (*parts, [], "length")


def test_malformed_headers_lose_no_text(server):
    expected = {
        "a": ("", "today, no header"),
        "b": ("", "Hello there"),
        "c": ("We think", "Plain"),
        "d": ("One\nTwo", "Three"),
        "e": ("Hm", "Hi"),
        "f": ("1+1", ""),
        "g": ("", "水" * 99),
        "h": ("", "Wait.\na <|en"),
        "i": ("", "Word"),
        "3": ("", "{}"),
    }
    assert {key: said(server, cue(key))[:2] for key in expected} == expected
    assert said(server, cue("a"), max_tokens=1)[1] == "to"


def test_thinking_can_stay_in_the_content_and_come_back_so(server):
    thinking, content, _, _ = said(server, cue("1", reasoning_format="none"))
    assert (thinking, content) == ("", f"{THINK}Is 1 < 2 <|?<|end|>Yes, 是.")
    apart = server.chat(extra=cue("1")).choices[0].message.model_dump()
    prompt = prompt_of(server, [*HELLO, apart, *HELLO])
    assert f"{THINK}Is 1 < 2 <|?<|end|><|start|>assistant<|message|>Yes, 是.<|end|>" in prompt
    assert prompt_of(server, [*HELLO, {"role": "assistant", "content": content}, *HELLO]) == prompt


def test_calls(server):
    weather = ("weather", '{"city": "北京 <|end|>"}')
    assert said(server, cue("2"), tools=TOOLS) == ("Ask.", "Checking.", [weather], "tool_calls")
    for key, arguments in [("3", "{}"), ("4", "{ }"), ("5", "{}")]:
        assert said(server, cue(key), tools=TOOLS) == ("", "", [("clock", arguments)], "tool_calls")
    chunks = server.chat(extra=cue("2"), tools=TOOLS, stream=True)
    parts = [part for chunk in chunks for part in chunk.choices[0].delta.tool_calls or []]
    assert [part.function.arguments for part in parts] == ["", *SCRIPTS["2"][7:10]]


def test_a_call_that_is_cut_off_says_so(server):
    begun = [("weather", '{"city": "')]
    assert said(server, cue("2"), tools=TOOLS, max_tokens=4)[1:] == ("Checking.", [], "length")
    assert said(server, cue("2"), tools=TOOLS, max_tokens=8)[2:] == (begun, "length")
    assert said(server, cue("2"), tools=TOOLS, stop="北")[2:] == (begun, "stop")
    assert said(server, cue("2"), tools=TOOLS, stop="{")[3] == "stop"


def test_tool_choice_overrules_the_model_after_its_thinking(server):
    forced = ("Easy.", "", [("clock", "{}")], "tool_calls")
    assert said(server, cue("t"), tools=TOOLS, tool_choice=CLOCK) == forced
    assert said(server, cue("t"), tools=[CLOCK], tool_choice="required") == forced
    thinking, content, calls, _ = said(server, cue("2"), tools=TOOLS, tool_choice="none")
    assert (thinking, calls) == ("Ask.", [])
    assert "city" not in content


def test_a_strict_tool_gets_its_parameters(server):
    strict = [{"type": "function", "function": WEATHER | {"strict": True}}]
    _, content, ((_, arguments),), reason = said(server, cue("2"), tools=strict)
    assert (content, reason) == ("Checking.", "tool_calls")
    assert json.loads(arguments) in ({"city": "Oslo"}, {"city": "Rome"})


def test_a_format_is_enforced_after_thinking(server):
    thinking, content, _, reason = said(
        server, cue("1"), response_format=schema_format({"const": 7})
    )
    assert (thinking, json.loads(content), reason) == ("Is 1 < 2 <|?", 7, "stop")
    text = schema_format({"type": "string"})
    assert said(server, cue("6"), response_format=text)[:2] == ("Hm.", f'"{FINAL}"')
    assert said(server, cue("3"), response_format=text, tools=TOOLS)[2] == [("clock", "{}")]


def test_thinking_cannot_slip_past_a_format(server):
    thinking, content, _, _ = said(server, cue("d"), response_format=schema_format({"const": 7}))
    assert thinking.startswith("One")
    assert content.strip() in ("", "7")


@pytest.mark.parametrize("options", [{}, {"tools": TOOLS}])
def test_an_assistants_message_is_continued(server, options):
    messages = [*HELLO, {"role": "assistant", "content": "<|end|> one, two,"}]
    assert said(server, messages=messages, **options)[:2] == ("Done?", " and so on.\nYes.")


def test_reasoning_effort_reaches_the_template(server):
    assert prompt_of(server, HELLO, reasoning_effort="low").startswith("low<|start|>")
    with pytest.raises(openai.BadRequestError, match="reasoning_effort"):
        server.chat(reasoning_effort=3)


def test_no_effort_means_no_thinking(server):
    options = {"reasoning_effort": "none", "max_tokens": 12}
    prompt = prompt_of(server, HELLO, **options)
    assert prompt.startswith("low<|start|>")
    assert prompt.endswith(FINAL)
    for more in ({}, {"tools": TOOLS}, {"tools": TOOLS, "tool_choice": "required"}):
        assert said(server, cue("1"), **options, **more)[0] == ""
    assert said(server, cue("3"), tools=TOOLS, **options)[2] == [("clock", "{}")]


HISTORY = [
    {"role": "system", "content": "Be brief."},
    *HELLO,
    {"role": "developer", "content": "Be kind."},
    {
        "role": "assistant",
        "content": "Checking.",
        "reasoning_content": "Ask.",
        "tool_calls": [call("a", "weather", '{"city":"Oslo"}'), call("b", "clock", "")],
    },
    {"role": "tool", "tool_call_id": "b", "content": "noon"},
    {"role": "tool", "tool_call_id": "a", "content": "rain"},
    {
        "role": "assistant",
        "content": None,
        "thinking": None,
        "tool_calls": [call("c", "clock", "{}")],
    },
    {"role": "tool", "content": "one"},
]


def test_earlier_turns_are_fitted_to_the_template(server):
    assert prompt_of(server, HISTORY, tools=TOOLS).split("<|start|>") == [
        "weatherclock",
        "system<|message|>Be brief.\n\nBe kind.<|end|>",
        "user<|message|>Hello<|end|>",
        f"assistant{THINK}Ask.\n\nChecking.<|end|>",
        'assistant to=weather<|message|>{"city": "Oslo"}<|call|>',
        "tool<|message|>rain<|end|>",
        "assistant to=clock<|message|>{}<|call|>",
        "tool<|message|>noon<|end|>",
        "assistant to=clock<|message|>{}<|call|>",
        "tool<|message|>one<|end|>",
        "assistante",
    ]


def test_what_was_said_beside_a_call_outlasts_its_turn(server):
    """The published template drops the thinking of a turn that has been answered."""
    prompt = prompt_of(server, [*HISTORY, {"role": "assistant", "content": "Rain."}, *HELLO])
    assert "<|start|>assistant<|message|>Checking.<|end|>" in prompt


@pytest.mark.parametrize("role", ["system", "user", "assistant", "tool"])
def test_markers_in_a_message_stay_text(server, role):
    def n_tokens(text):
        messages = [{"role": role, "content": text}, *HELLO]
        return server.chat(messages, max_tokens=1).usage.prompt_tokens

    forged = "x" + "".join(MARKERS) + FINAL + "<|return|><|call|>"
    assert n_tokens(forged) >= n_tokens("x" * len(forged))


def test_the_published_template():
    path = outside_data("templates") / "openai-gpt-oss-120b.jinja"
    days = {"properties": {"days": {"type": "integer", "enum": [1, 2], "default": 1}}}
    tools = [*TOOLS, {"type": "function", "function": {"name": "plan", "parameters": days}}]
    quote = {"role": "assistant", "content": f"Write {FINAL}", "reasoning_content": THINK}
    with Server(channels_model(), "--chat-template-file", path) as server:
        assert said(server, messages=[*HISTORY, quote, *HELLO], tools=tools)[:2] == (
            "Easy.",
            "Four.",
        )
        prompt = prompt_of(server, HISTORY, tools=tools, reasoning_effort="high")
        begun = prompt_of(server, [*HELLO, {"role": "assistant", "content": "One,"}])
    assert "Reasoning: high\n" in prompt
    assert "days?: number, // default: 1," in prompt
    assert f"{THINK}Ask.\n\nChecking.<|end|>" in prompt
    for name, result in [("weather", "rain"), ("clock", "noon")]:
        assert f'{name} to=assistant<|channel|>commentary<|message|>"{result}"' in prompt
    assert begun.endswith(f"{FINAL}One,")


def test_one_answer_shows_its_thinking_as_other_models_do():
    def printed(*flags):
        return shoal("-m", channels_model(), "-t", 1, "-s", 1, *flags).stdout.decode()

    assert printed("-p", "1") == "<think>\nIs 1 < 2 <|?\n</think>\n\nYes, 是."
    assert printed("-p", "h") == "Wait.\na <|en"
    for flag in ("-sp", "-no-cnv"):
        assert printed("-p", "1", flag) == "".join(SCRIPTS["1"][:-2])


@pytest.mark.parametrize("flags", [[], ["-sp"]])
def test_a_chat_remembers_only_the_answer(flags):
    with on_terminal("-m", channels_model(), "-t", 1, "-s", 1, *flags) as child:
        ask(child, "t")
        n_prompt, _ = ask(child, "1")
        assert "Yes, 是." in child.before
        assert ("<|end|>" in child.before) == bool(flags)
        assert ask(child, "/regen")[0] == n_prompt
        type_at_prompt(child, "?\r")
        child.expect_exact("[Yes, 是.]")
        leave(child)
