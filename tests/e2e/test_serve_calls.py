"""Calls in a model's own format and budgets for thinking, through the server and the client."""

import json

import pytest
from calling import pairs, template, tool
from channels import channels_model
from cued import cue
from gguf import TokenType
from programs import outside_data, shoal
from scripted import TOKENS, cued_model
from serving import HELLO, Server, said

WEATHER = [tool("weather", ["city"], city={"type": "string"}, days={"type": "integer"})]
OSLO = [("weather", '{"city": "007", "days": 2}')]
CONTROL = ["[DO]", "[DONE]", "[THINK]", "[/THINK]"]
SOURCE = template(
    "[DO]{{ f.name }}" + pairs("<arg={{ k }}>{{ v }}</arg>") + "<end>[DONE]",
    opening="{{ cue if cue is defined }}{{ '[/THINK]' if false }}",
)
CALL = ["[DO]", "weather<arg=ci", "ty>00", "7</ar", "g><arg=days>2", "</arg><end>", "[DONE]"]
SCRIPTS = {
    "1": ["Looking.", *CALL],
    "2": ["[THINK]", "One", " two", " three", " four", " five", "[/THINK]", "Yes."],
    "]": ["Then", " more", *CALL],
}


@pytest.fixture(scope="module")
def model():
    return cued_model(SCRIPTS, SOURCE, dict.fromkeys(CONTROL, TokenType.CONTROL))


@pytest.fixture(scope="module")
def server(model):
    with Server(model, "-n", 100) as running:
        yield running


def test_a_call_between_control_tokens_is_read_and_sent_back_as_it_was(server):
    assert said(server, cue("1"), tools=WEATHER) == ("", "Looking.", OSLO, "tool_calls")
    reply = server.chat(extra=cue("1"), tools=WEATHER).choices[0].message
    result = {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "Rain"}
    body = {"messages": [*HELLO, reply.model_dump(), result], "tools": WEATHER}
    assert "".join(SCRIPTS["1"]) in server.json("/apply-template", body)["prompt"]


def test_tool_choice_overrules_the_model(server):
    assert said(server, cue("1"), tools=WEATHER, tool_choice="none")[1:3] == ("Looking.", [])
    bias = {str(TOKENS.index("[")): -100}
    _, content, calls, _ = said(
        server, cue("2"), tools=WEATHER, tool_choice="required", logit_bias=bias
    )
    assert (content, calls[0][0]) == ("", "weather")


def test_markers_in_a_result_stay_text(server):
    def n_tokens(text):
        messages = [*HELLO, {"role": "tool", "content": text}]
        return server.chat(messages, tools=WEATHER, max_tokens=1).usage.prompt_tokens

    assert n_tokens("[DO][THINK]") == n_tokens("[OD][KNIHT]")


@pytest.mark.parametrize("options", [{}, {"tools": WEATHER}])
def test_a_budget_ends_the_thinking_after_exactly_its_tokens(server, options):
    words = SCRIPTS["2"][1:6]
    for budget in (1, 3, 5, 6, -1):
        thinking = "".join(words if budget < 0 else words[:budget])
        assert said(server, cue("2", thinking_budget_tokens=budget), **options)[:2] == (
            thinking,
            "Yes.",
        )
    extra = cue("2", thinking_budget_tokens=2, reasoning_budget_message=". Enough")
    assert said(server, extra, **options)[:2] == ("One two. Enough", "Yes.")
    assert said(server, cue("2", thinking_budget_tokens=0), **options)[0] == ""


def test_a_budget_holds_before_an_enforced_format(server):
    form = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"const": 1}}}
    thinking, content, _, _ = said(server, cue("2", thinking_budget_tokens=2), response_format=form)
    assert (thinking, json.loads(content)) == ("One two", 1)


def test_a_call_ends_thinking_that_the_prompt_opened_and_so_its_budget(server):
    extra = cue("[THINK]", thinking_budget_tokens=3)
    assert said(server, extra, tools=WEATHER) == ("Then more", "", OSLO, "tool_calls")


def test_a_bad_budget_is_named(server):
    body = {"messages": HELLO, "thinking_budget_tokens": "many"}
    assert "thinking_budget_tokens" in server.refusal("/v1/chat/completions", body)


def test_flags_limit_the_thinking_where_a_request_does_not(model):
    flags = ("--reasoning-budget", 2, "--reasoning-budget-message", "!")
    with Server(model, "-n", 100, *flags) as server:
        assert said(server, cue("2"))[:2] == ("One two!", "Yes.")
        assert said(server, cue("2", thinking_budget_tokens=4))[0] == "One two three four!"
    with Server(model, "-n", 100, "--reasoning", "off") as server:
        assert said(server, cue("2"))[0] == ""
        assert said(server, cue("2", enable_thinking=True))[0].endswith("five")


def test_run_takes_the_flags_for_thinking(model, tmp_path):
    def printed(*flags, **options):
        words = ("--chat-template-file", tmp_path / "template", "-p", "?", "-n", 20, "-sp")
        return shoal("-m", model, *words, "--temp", 0, *flags, **options)

    (tmp_path / "template").write_text(SOURCE.replace("cue if cue is defined", "2"))
    assert printed().stdout.decode() == "".join(SCRIPTS["2"])
    assert printed("--reasoning-budget", 2).stdout == b"[THINK]One two[/THINK]Yes."
    assert b"One" not in printed("--reasoning", "off").stdout
    assert printed("--reasoning-budget", 0, "--grammar", 'root ::= "No"').stdout == b"No"
    assert b"One two[" in printed("--reasoning-budget", 2, "--grammar", "").stdout
    assert "--reasoning" in shoal("-m", model, "-rea", "off", "-no-cnv", status=2).stderr


def test_a_flags_grammar_holds_the_answers_that_ask_for_no_form(model):
    with Server(model, "-n", 20, "--grammar", 'root ::= "No"') as server:
        assert said(server, cue("1"))[1] == "No"
        assert said(server, cue("1", grammar='root ::= "Nay"'))[1] == "Nay"
    with Server(model, "-n", 20, "-j", '{"const": 7}') as server:
        assert json.loads(server.json("/completion", {"prompt": "1"})["content"]) == 7
    with Server(model, "-n", 20, "-j", "{}") as server:
        bias = {"logit_bias": {str(TOKENS.index("7")): 1000}}
        assert server.json("/completion", {"prompt": "1", **bias})["content"].lstrip()[0] == "{"
    wrong = shoal("serve", "-m", model, "--port", 0, "--grammar", "root ::= x", status=1)
    assert "--grammar" in wrong.stderr


def test_a_budget_is_exact_with_drafts(model):
    with Server(model, "-n", 100, "--model-draft", model, "--spec-fixed-depth") as server:
        for options in ({}, {"tools": WEATHER}):
            extra = cue("2", thinking_budget_tokens=3)
            assert said(server, extra, **options)[:2] == ("One two three", "Yes.")
        assert server.chat(extra=extra).timings["draft_n_accepted"] > 0


def test_a_budget_ends_the_channel_for_thinking():
    with Server(channels_model(), "-n", 40) as server:
        assert said(server, cue("1", thinking_budget_tokens=1))[0] == "Is 1 <"
        extra = cue("1", grammar='root ::= "No"')
        assert said(server, extra)[:2] == ("Is 1 < 2 <|?", "No")


def test_a_grammar_holds_the_whole_answer(server):
    grammar = 'root ::= "No" "!"'
    assert server.json("/completion", {"prompt": "2", "grammar": grammar})["content"] == "No!"
    for start in ("2", "[THINK]"):
        assert said(server, cue(start, grammar=grammar)) == ("", "No!", [], "stop")
    thinking = 'root ::= "[THINK]" [^[]* "[/THINK]No"'
    assert said(server, cue("2", grammar=thinking, thinking_budget_tokens=2))[:2] == (
        "One two",
        "No",
    )
    body = {"messages": HELLO, "grammar": grammar, "tools": WEATHER}
    assert '"tools"' in server.refusal("/v1/chat/completions", body)


ARGUMENTS = '{"city": "Oslo", "days": 2}'
OBJECT = f'{{"name": "weather", "arguments": {ARGUMENTS}'
QWEN = [
    "<tool_call>",
    "\n<function=weather>\n<parameter=city>\nOs",
    "lo\n</parameter>\n<parameter=days>\n2\n</parameter>\n</function>\n",
    "</tool_call>",
]
GLM = [
    "<tool_call>",
    "weather<arg_key>city</arg_key><arg_value>Oslo</arg_value>",
    "<arg_key>days</arg_key><arg_value>2</arg_value>",
    "</tool_call>",
]
MINISTRAL = ["[THINK]", "Rain?", "[/THINK]", "[TOOL_CALLS]", "weather", "[ARGS]", ARGUMENTS]
NEMO = ["[TOOL_CALLS]", f"[{OBJECT}", ', "id": "a1b2c3d4e"}]']
MARKERS = {"<tool_call>", "</tool_call>", "[THINK]", "[/THINK]", "[TOOL_CALLS]", "[ARGS]"}


@pytest.mark.parametrize(
    ("name", "last_of_prompt", "script"),
    [
        ("templates/Qwen3-Coder", "<0x0A>", QWEN),
        ("newer-templates/Qwen3.5-4B", "<0x0A>", QWEN),
        ("newer-templates/GLM-4.7-Flash", ">", GLM),
        ("newer-templates/mistralai-Ministral-3-14B-Reasoning-2512", "]", MINISTRAL),
        ("templates/mistralai-Mistral-Nemo-Instruct-2407", "]", NEMO),
        ("templates/Qwen-Qwen2.5-7B-Instruct", "<0x0A>", ["```json\n", OBJECT, "}\n```"]),
    ],
)
def test_a_published_format_with_control_tokens(name, last_of_prompt, script):
    folder, _, file = name.partition("/")
    source = (outside_data(folder) / f"{file}.jinja").read_text()
    special = {piece: TokenType.CONTROL for piece in script if piece in MARKERS}
    with Server(cued_model({last_of_prompt: script}, source, special), "-n", 50) as server:
        thinking = "Rain?" if "Rain?" in script else ""
        assert said(server, tools=WEATHER) == (thinking, "", [("weather", ARGUMENTS)], "tool_calls")
        reply = server.chat(tools=WEATHER).choices[0].message
        result = {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "Wet"}
        body = {"messages": [*HELLO, reply.model_dump(), result], "tools": WEATHER}
        assert "Wet" in server.json("/apply-template", body)["prompt"].partition("Oslo")[2]
