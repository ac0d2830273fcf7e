"""Stop strings, thinking, tool calls and enforced JSON, through the official client."""

import json
from decimal import Decimal
from pathlib import Path
from typing import Literal

import cued
import jsonschema
import make_model
import openai
import pydantic
import pytest
from cued import cue
from gguf import TokenType
from models import tiny_model
from programs import outside_data
from scripted import TOKENS, chat_model, cued_model
from serving import CHINESE, HELLO, Server, said, serving

PLACE = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "maxLength": 8},
        "days": {"type": "integer", "minimum": 1, "maximum": 7},
    },
    "required": ["city", "days"],
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": PLACE}},
    {"type": "function", "function": {"name": "clock"}},
]
# Random weights would never close a string, a list or a run of calls.
CLOSING = {str(TOKENS.index(token)): 5 for token in ['"', "}", "]", "</s>"]}


@pytest.fixture(scope="module")
def hermes():
    with serving(cued.hermes_model()) as server:
        yield server


@pytest.fixture(scope="module")
def llama():
    with serving(cued.llama_model()) as server:
        yield server


@pytest.fixture(scope="module")
def unruly():
    """Random weights, and a template that knows no tools."""
    with serving() as server:
        yield server


@pytest.mark.parametrize(
    ("stop", "text"),
    [
        ("END", "one "),
        (["two", "D t"], "one EN"),
        ("🙂", "one END two 水"),
        (["ENDING", "EN!", ""], "one END two 水🙂 EN"),
        ("one", ""),
    ],
)
def test_stop_strings(hermes, stop, text):
    assert said(hermes, cue("1"), stop=stop) == ("", text, [], "stop")


def test_the_native_route_names_the_stop_string(hermes):
    result = hermes.json("/completion", {"prompt": "1", "stop": ["x", "END"]})
    assert (result["stop_type"], result["stopping_word"], result["tokens_predicted"]) == (
        "word",
        "END",
        2,
    )


def test_a_limit_sends_held_text_and_marks_a_broken_character(hermes):
    assert said(hermes, cue("1"), stop="END", max_tokens=1)[1:] == ("one EN", [], "length")
    assert said(hermes, cue("1"), max_tokens=5)[1] == "one END two \ufffd"


def test_thinking_is_set_apart(hermes):
    assert said(hermes, cue("2")) == ("Let me <b> see </thin", "It is 4.\n", [], "stop")
    assert said(hermes, cue("2"), max_tokens=4)[:2] == ("Let me <b> see </", "")
    assert said(hermes, cue("<think>"))[:2] == ("hmm", "Yes")
    whole = "".join(cued.SCRIPTS["2"])
    assert said(hermes, cue("2", reasoning_format="none"))[:2] == ("", whole)


@pytest.mark.parametrize(
    ("start", "rest", "end"),
    [("<|channel>", "thought\n", "<channel|>"), ("[THINK]", "", "[/THINK]")],
)
def test_thinking_in_a_templates_own_markers_is_set_apart(start, rest, end):
    """The markers are control tokens, and the template cuts an answer at the first, as Gemma's."""
    turns = cued.TURNS.replace(
        "m.content }}", f"m.content.split('{end}')[-1].split('<|channel>')[0] }}}}"
    )
    script = [start, f"{rest}Rain?", end, "No."]
    model = cued_model({"1": script}, turns, dict.fromkeys((start, end), TokenType.CONTROL))
    with serving(model) as server:
        assert said(server, cue("1")) == ("Rain?", "No.", [], "stop")
        assert said(server, cue("1", reasoning_format="none"))[:2] == ("", "".join(script))
        form = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"const": 1}}}
        assert said(server, cue("1"), response_format=form)[:2] == ("Rain?", "1")
        cut_off = {"role": "assistant", "content": f"{start}{rest}Rai"}
        reply = server.json("/apply-template", {"messages": [*HELLO, cut_off, *HELLO]})
        assert cut_off["content"] in reply["prompt"]


def test_a_template_with_glms_tags_is_not_held_to_json_unexplained():
    template = cued.HERMES.replace("<tool_call>", "<tool_call><arg_key>")
    with serving(chat_model(template)) as server:
        prompt = server.json("/apply-template", {"messages": HELLO, "tools": TOOLS})["prompt"]
    assert '{"name":' in prompt.split("<tool_call>")[-1]


def test_a_files_suppressed_tokens_are_never_picked():
    bias = {"logit_bias": {str(TOKENS.index("a")): 100, str(TOKENS.index("b")): 50}}
    model = chat_model(metadata={"tokenizer.ggml.suppress_tokens": [TOKENS.index("a")]})
    with serving(model) as server:
        assert said(server, {}, max_tokens=3, **bias)[1] == "bbb"


def test_flags_limit_answers_and_leave_thinking_in():
    with Server(cued.hermes_model(), "-n", 2, "--reasoning-format", "none") as server:
        start = "".join(cued.SCRIPTS["2"][:2])
        assert said(server, cue("2"), max_tokens=99) == ("", start, [], "length")


def test_hermes_calls(hermes):
    weather = ("weather", '{"city": "北京 }\\"", "days": [2]}')
    assert said(hermes, cue("3"), tools=TOOLS) == (
        "",
        "Checking.",
        [weather, ("clock", "{}")],
        "tool_calls",
    )
    assert said(hermes, cue("3"), tools=TOOLS, parallel_tool_calls=False)[2] == [weather]
    assert said(hermes, cue("3"), tools=TOOLS, max_tokens=7)[2:] == (
        [("weather", '{"city": "')],
        "length",
    )
    assert said(hermes, cue("4"), tools=TOOLS)[:3] == ("Use <tool_call> now", "", [("clock", "{}")])
    assert said(hermes, cue("8"), tools=TOOLS) == ("", "a < b, <tool and more", [], "stop")
    assert said(hermes, cue("3"), tools=TOOLS, tool_choice="none")[1:3] == (
        "".join(cued.SCRIPTS["3"]),
        [],
    )


def test_a_call_is_not_lost_in_unfinished_thinking_or_sent_broken(hermes, llama):
    assert said(hermes, cue("9"), tools=TOOLS, max_tokens=4)[3] == "length"  # it may not end there
    assert said(hermes, cue("3"), tools=TOOLS, max_tokens=4)[1:] == ("Checking.", [], "length")
    assert said(hermes, cue("3"), tools=TOOLS, stop="北")[3] == "stop"
    ((_, arguments),) = said(llama, cue("0"), tools=TOOLS, max_tokens=2)[2]
    assert arguments.startswith('{"a":')
    assert "tru}" not in arguments


def test_arguments_stream_as_they_come(hermes):
    chunks = hermes.chat(extra=cue("3"), tools=TOOLS, stream=True)
    calls = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or []]
    assert [call.index for call in calls] == [0] * 5 + [1]
    assert [call.function.name for call in calls] == ["weather", None, None, None, None, "clock"]


def test_llama_calls(llama):
    assert said(llama, cue("5"), tools=TOOLS) == (
        "",
        "",
        [("weather", '{"city": "Oslo"}')],
        "tool_calls",
    )
    assert said(llama, cue("6"), tools=TOOLS)[2] == [("clock", "{ }")]
    assert said(llama, cue("7"), tools=TOOLS) == ("", '{"names": ["a"]}', [], "stop")
    assert llama.chat(extra=cue("5"), tools=TOOLS).choices[0].message.content is None


def history_with_calls(server, **options):
    reply = server.chat(tools=TOOLS, **options).choices[0].message
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": "晴"} for call in reply.tool_calls
    ]
    return [*HELLO, reply.model_dump(), *results]


def test_calls_and_results_go_back_through_the_template(hermes):
    body = {"messages": history_with_calls(hermes, extra=cue("3")), "tools": TOOLS}
    prompt = hermes.json("/apply-template", body)["prompt"]
    assert '<tool_call>{"city": "北京 }\\"", "days": [2]}<tool_call>{}' in prompt
    assert prompt.count("tool:晴") == 2


def test_a_template_without_tools_has_them_explained(unruly):
    choice = {"type": "function", "function": {"name": "clock"}}
    body = {"messages": history_with_calls(unruly, tool_choice=choice) + HELLO, "tools": TOOLS}
    prompt = unruly.json("/apply-template", body)["prompt"]
    assert json.dumps(TOOLS[0]["function"]) in prompt
    assert '<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call><|over|>' in prompt
    assert "<|user|><tool_response>\n晴\n</tool_response>\nHello<|over|>" in prompt


def assert_calls_are_enforced(server):
    names = set()
    for seed in range(6):
        options = {"tools": TOOLS, "seed": seed, "logit_bias": CLOSING, "messages": CHINESE}
        _, content, calls, reason = said(
            server,
            {"chat_template_kwargs": {"enable_thinking": False}},
            tool_choice="required",
            **options,
        )
        assert (content, reason) == ("", "tool_calls")
        for name, arguments in calls:
            names.add(name)
            jsonschema.validate(
                json.loads(arguments), PLACE if name == "weather" else {"const": {}}
            )
    assert names == {"weather", "clock"}


def test_a_required_call_is_enforced(unruly):
    assert_calls_are_enforced(unruly)


@pytest.mark.parametrize(
    ("name", "in_prompt"),
    [
        ("Qwen-Qwen2.5-7B-Instruct", "<tools>"),
        ("Qwen-Qwen3-0.6B", "<tools>"),
        ("meta-llama-Llama-3.1-8B-Instruct", '"parameters": dictionary'),
        ("meta-llama-Llama-3.2-3B-Instruct", '"parameters": dictionary'),
    ],
)
def test_required_calls_with_a_published_template(name, in_prompt):
    path = outside_data("templates") / f"{name}.jinja"
    with Server(chat_model(), "--chat-template-file", path) as server:
        extra = {"chat_template_kwargs": {"enable_thinking": False}}
        choice = {"type": "function", "function": {"name": "weather"}}
        messages = history_with_calls(
            server, extra=extra, tool_choice=choice, logit_bias=CLOSING, seed=1
        )
        prompt = server.json("/apply-template", {"messages": messages, "tools": TOOLS})["prompt"]
        assert in_prompt in prompt
        assert '": {"city": "' in prompt


def test_a_required_call_overrules_what_the_model_would_say(llama):
    choice = {"type": "function", "function": {"name": "clock"}}
    assert said(llama, cue("5"), tools=TOOLS, tool_choice=choice) == (
        "",
        "",
        [("clock", "{}")],
        "tool_calls",
    )


def test_thinking_may_come_before_an_enforced_format(hermes):
    form = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"const": "是"}}}
    thinking, content, _, reason = said(hermes, cue("2"), response_format=form)
    assert (thinking, content, reason) == ("Let me <b> see </thin", '"是"', "stop")


class Pet(pydantic.BaseModel):
    kind: Literal["猫", "dog"]
    age: int = pydantic.Field(ge=0, lt=30)
    weight: float | None = pydantic.Field(gt=0, le=2.5)


class Owner(pydantic.BaseModel):
    name: str = pydantic.Field(pattern=r"^[A-Z][a-z]{1,5}$")
    pets: list[Pet] = pydantic.Field(min_length=1, max_length=2)


def test_the_clients_own_parsing_of_a_schema(unruly):
    parse = unruly.client.chat.completions.parse
    choices = parse(model="x", messages=CHINESE, response_format=Owner, n=6, seed=1).choices
    assert len({choice.message.parsed.name for choice in choices}) > 1


def test_json_object(unruly):
    form = {"type": "json_object"}
    completion = unruly.chat(response_format=form, logit_bias=CLOSING, n=8, seed=1)
    values = [json.loads(choice.message.content) for choice in completion.choices]
    assert all(isinstance(value, dict) for value in values)
    assert any(values)


def test_a_format_ends_an_answer_that_may_not_end_itself(unruly):
    body = {"prompt": "x", "json_schema": {"type": "boolean"}, "ignore_eos": True}
    body["response_format"] = {"type": "json_object"}
    assert unruly.json("/completion", body)["content"].strip() in ("true", "false")
    banned = [[text, False] for text in "tf"] + [[3 + ord(letter), False] for letter in "tf"]
    assert "banned" in unruly.refusal("/completion", body | {"logit_bias": banned})


def test_a_strict_schemas_keyword_that_cannot_be_enforced_is_named(unruly):
    schema = {"properties": {"tags": {"type": "array", "uniqueItems": True}}}
    form = {"type": "json_schema", "json_schema": {"name": "n", "schema": schema, "strict": True}}
    with pytest.raises(openai.BadRequestError, match=r"uniqueItems.* at #/properties/tags"):
        unruly.chat(response_format=form, stream=True)
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema, "strict": True}}]
    with pytest.raises(openai.BadRequestError, match=r"parameters of f.*uniqueItems"):
        unruly.chat(tools=tools, tool_choice="required")


class Order(pydantic.BaseModel):
    tags: set[str] = pydantic.Field(max_length=2)
    sizes: set[Literal["S", "M", "L"]] = pydantic.Field(min_length=2)
    folder: Path
    count: int = pydantic.Field(multiple_of=6, gt=0, le=600)
    price: Decimal
    code: str = pydantic.Field(max_length=4, json_schema_extra={"format": "postcode"})


def test_a_schema_that_is_not_strict_is_enforced_as_far_as_it_can_be(unruly):
    schema = Order.model_json_schema()
    form = {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    options = {"logit_bias": CLOSING | {str(TOKENS.index('"')): 9}, "n": 3, "seed": 1}
    texts = [c.message.content for c in unruly.chat(response_format=form, **options).choices]
    called = unruly.chat(tools=tools, tool_choice=tools[0], **options)
    texts += [choice.message.tool_calls[0].function.arguments for choice in called.choices]
    body = {"prompt": "x", "json_schema": schema, "logit_bias": options["logit_bias"], "seed": 1}
    texts.append(unruly.json("/completion", body)["content"])
    del schema["properties"]["tags"]["uniqueItems"]
    for text in texts:
        jsonschema.validate(json.loads(text), schema)


def test_a_null_keyword_is_as_if_left_out(unruly):
    schema = {"properties": {"a": {"const": None, "format": None}}, "required": ["a"], "enum": None}
    result = unruly.json("/completion", {"prompt": "x", "json_schema": schema})
    assert json.loads(result["content"]) == {"a": None}


@pytest.mark.parametrize("n_allowed", [1500, 15000])
def test_a_constrained_pick_is_the_same_from_the_top_logits_as_from_all(n_allowed):
    """With few allowed tokens, the top k holds too few, and a row is run again for all logits."""
    tokens = make_model.vocabulary(20000)["tokenizer.ggml.tokens"]
    tokens[n_allowed:] = [f"\n{token}" for token in tokens[n_allowed:]]
    model = tiny_model(
        mix="q8_0", layers=2, vocab=20000, metadata={"tokenizer.ggml.tokens": tokens}
    )
    body = {
        "prompt": "x" * 50,
        "json_schema": {"type": "string", "minLength": 500},
        "n_predict": 30,
        "seed": 3,
    }
    too_many_to_name = [[token, 1e-30] for token in range(5000)]
    with serving(model) as server:
        text = server.json("/completion", body)["content"]
        assert (
            server.json("/completion", body | {"logit_bias": too_many_to_name})["content"] == text
        )
        assert len(json.loads(text + '"')) > 60
