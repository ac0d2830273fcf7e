"""Calls that a template writes are read back, and grammars allow them and only valid ones."""

import json
import re
from itertools import pairwise

import jsonschema
import pytest
from calling import END, QUESTION, TEMPLATES, answer_with, calls_of, driving, strict, tool
from programs import outside_data

# Where the calls start in what each published template writes, and the token that ends its turn.
PUBLISHED = {
    "templates/Qwen-Qwen2.5-7B-Instruct": ("<tool_call>", "<|im_end|>"),
    "templates/Qwen-Qwen3-0.6B": ("<tool_call>", "<|im_end|>"),
    "templates/Qwen3-Coder": ("<tool_call>\n<function=", "<|im_end|>"),
    "templates/deepseek-ai-DeepSeek-R1-Distill-Qwen-32B": ("<｜tool▁calls▁begin｜>", "<｜end▁of"),
    "templates/google-gemma-2-2b-it": ("<tool_call>", "<end_of_turn>"),
    "templates/meta-llama-Llama-3.1-8B-Instruct": ('{"name"', "<|eot_id|>"),
    "templates/meta-llama-Llama-3.2-3B-Instruct": ('{"name"', "<|eot_id|>"),
    "templates/microsoft-Phi-3.5-mini-instruct": ("<tool_call>", "<|end|>"),
    "templates/mistralai-Mistral-Nemo-Instruct-2407": ("[TOOL_CALLS]", "</s>"),
    "templates/openai-gpt-oss-120b": (" to=functions.", "<|call|>"),
    "newer-templates/GLM-4.7-Flash": ("<tool_call>", "<|observation|>"),
    "newer-templates/Kimi-K2-Instruct": ("<|tool_calls_section_begin|>", "<|im_end|>"),
    "newer-templates/MiniMax-M2": ("<minimax:tool_call>", "[e~["),
    "newer-templates/NousResearch-Hermes-3-Llama-3.1-8B-tool_use": ("<tool_call>", "<|im_end|>"),
    "newer-templates/Qwen3.5-4B": ("<tool_call>\n<function=", "<|im_end|>"),
    "newer-templates/deepseek-ai-DeepSeek-V3.1": ("<｜tool▁calls▁begin｜>", "<｜end▁of"),
    "newer-templates/deepseek-ai-DeepSeek-V4": ("<｜DSML｜tool_calls>", "<｜end▁of"),
    "newer-templates/google-gemma-4-31B-it": ("<|tool_call>", "<|tool_response>"),
    "newer-templates/mistralai-Ministral-3-14B-Reasoning-2512": ("[TOOL_CALLS]", "</s>"),
}
ONE_CALL_A_TURN = ("Llama-3.1-8B-Instruct", "Llama-3.2", "gpt-oss")

STRING = {"type": "string"}
TOOLS = [
    tool(
        "edit",
        ["text"],
        count={"type": "integer"},
        deep={"type": "object"},
        either={"type": ["string", "null"]},
        flag={"type": "boolean"},
        items={"type": "array", "items": {}},
        ratio={"type": "number"},
        text=STRING,
    ),
    tool("edit.all-2", ["text"], text=STRING),
    tool("clock"),
]
TEXTS = [
    "",
    "007",
    "true",
    '{"a": 1}',
    "\n",
    '  if (a < b) {\n\tputs("\\n");\r\n  }\n\n',
    "北京 🙂 ｜ é 'x' \"",
    '</parameter> </arg_value </｜DSML｜para <|" <q </arg> </v <tool_call> [TOOL_ [DO] }] ),',
    "</thin",
    "<a>\n  <parameter>1</parameter>\n  <arg>2</arg>\n  <b/>\n</a>\n<",
]
CALLS = [
    (
        "edit",
        {
            "count": -12,
            "deep": {"a": {"b": [1, {"c": None}], "d": {}}, "e": 'x}"\n]', "f": True},
            "either": None,
            "flag": False,
            "items": [[], "", 0.5, "水", None],
            "ratio": 1e-07,
            "text": "x",
        },
    ),
    ("clock", {}),
    ("edit", {"either": "nullable", "flag": True, "text": "y"}),
    *[("edit.all-2", {"text": text}) for text in TEXTS],
]


class Format:
    def __init__(self, driver, name):
        self.driver, self.name = driver, name
        self.start, self.end = PUBLISHED.get(name, ("", END))
        folder, _, file = name.partition("/")
        self.source = TEMPLATES.get(name) or (outside_data(folder) / f"{file}.jinja").read_text()
        self.is_parallel = not any(word in name for word in ONE_CALL_A_TURN)
        self.opening = self.prompt([QUESTION], tools=TOOLS)
        self.closing = "</think>" if self.opening.rstrip().endswith("<think>") else ""

    def prompt(self, messages, **members):
        return self.driver.prompt(self.source, messages, **members)

    def write(self, calls, tools=TOOLS):
        """The calls, as the template writes them into the next prompt."""
        prompt = self.prompt([QUESTION, *answer_with(calls)], tools=tools)
        turn = prompt.partition(QUESTION["content"])[2]
        turn = turn[turn.index(self.start) :] if self.start else turn.partition("<|bot|>")[2]
        return turn[: turn.index(self.end)]

    def read(self, text, **members):
        return self.driver.read(self.source, self.closing + text, **{"tools": TOOLS} | members)


@pytest.fixture(scope="module")
def driver():
    with driving() as running:
        yield running


@pytest.fixture(scope="module", params=[*TEMPLATES, *PUBLISHED])
def form(request, driver):
    return Format(driver, request.param)


def test_calls_are_read_back_wherever_the_stream_is_cut(form):
    groups = [[call] for call in CALLS] + [CALLS, CALLS[1::-1]] * form.is_parallel
    texts = [form.closing + form.write(calls) for calls in groups]
    for members in (
        {"tools": TOOLS},
        {"tools": strict(TOOLS)},
        {"tools": TOOLS, "tool_choice": "required"},
    ):
        answers = form.driver.ask(form.source, answers=texts, **members)["answers"]
        for calls, answer in zip(groups, answers, strict=True):
            assert json.dumps(calls_of(answer)) == json.dumps(calls), answer["text"]
            assert (answer["thinking"], answer["content"]) == ("", "")
            assert answer["is_whole"]
            assert answer["is_allowed"], answer["text"]


def test_without_a_schema_no_value_is_cut_short(form):
    values = [{"count": 1234567890123456789}, {"ratio": 1e300}, {"ratio": 0.00012345678901234567}]
    values += [
        {"text": f"<{tag}>1</{tag}>{rest}"}
        for tag in ("parameter", "arg_value", "arg", "v")
        for rest in ("", "\n", f"\n<{tag}>2</{tag}></{tag}s>")
    ]
    for value in values:
        answer = form.read(form.write([("edit", value)]))
        assert (calls_of(answer), answer["is_allowed"]) == ([("edit", value)], True)


def test_a_cut_call_that_is_sent_back_leaves_the_others_as_they_were(form):
    earlier, cut = answer_with([("edit", {"text": "Whole"})]), answer_with([("edit", {})])
    cut[0]["tool_calls"][0]["function"]["arguments"] = '{"text": "Half'
    prompt = form.prompt([QUESTION, *earlier, *cut], tools=TOOLS)
    assert form.write([("edit", {"text": "Whole"})]) in prompt
    assert "Half" in prompt


def test_a_string_streams_as_it_comes_and_a_cut_call_is_not_whole(form):
    text = form.write([("edit", {"text": "abcdefghij" * 5})])
    assert form.read(text)["n_chunks"] > 50
    cut = form.read(text[: text.index("abc") + 3])
    assert cut["calls"] == [["edit", '{"text": "abc']]
    assert not cut["is_whole"]
    assert not cut["is_allowed"]


def test_tool_choice_and_strict_schemas_forbid_other_answers(form):
    clock, edit = form.write([("clock", {})]), form.write([("edit", {"text": "x"})])
    assert form.read(clock, tool_choice=TOOLS[2])["is_allowed"]
    assert not form.read(edit, tool_choice=TOOLS[2])["is_allowed"]
    assert not form.read("Hello", tool_choice="required")["is_allowed"]
    assert form.read(edit, tool_choice="none")["calls"] == []
    for wrong in ({"count": 1}, {"count": 0.5, "text": "x"}, {"text": "x", "zoo": 1}):
        text = form.write([("edit", wrong)])
        assert form.read(text)["is_allowed"]
        assert calls_of(form.read(text)) == [("edit", wrong)]
        assert not form.read(text, tools=strict(TOOLS))["is_allowed"]
    if form.is_parallel:
        assert form.read(clock, parallel_tool_calls=False)["is_allowed"]
        assert not form.read(form.write(CALLS[:2]), parallel_tool_calls=False)["is_allowed"]


DEMANDING = tool(
    "book",
    ["code", "count", "kind", "note", "place"],
    code={"type": "string", "pattern": '^[a-c\\n]{2}"?$'},
    count={"type": "integer", "minimum": 3, "maximum": 40},
    kind={"enum": ["007", "a b", 'q"', 5, None]},
    note={"type": "string", "minLength": 1, "maxLength": 12},
    place={"$ref": "#/properties/zone"},
    text={"anyOf": [STRING, {"type": "boolean"}]},
    zone={
        "type": "object",
        "properties": {
            "y": {"type": "array", "items": STRING, "maxItems": 2},
            "x": {"const": {"k": ["v"]}},
        },
        "required": ["x", "y"],
    },
)


def test_all_that_a_strict_grammar_allows_is_read_as_valid(form):
    tools = strict([DEMANDING])
    sample = form.write([("book", {"zone": {"y": ["b"]}, "note": "a"})], tools)
    words = re.findall(r"</?[^<>]*>\n?<?|\[\w+\]|\w+|.|\n", sample)
    pieces = [
        *words,
        *(a + b for a, b in pairwise(words)),
        *("</think>", "[/THINK]", "<channel|>"),
        *'"]}',
        "<|end|>",
    ]
    job = {"n_random": 8, "pieces": pieces}
    answers = form.driver.ask(form.source, job=job, tools=tools, tool_choice="required")["answers"]
    assert len(answers) >= 4
    validator = jsonschema.Draft202012Validator(DEMANDING["function"]["parameters"])
    for answer in answers:
        assert answer["is_allowed"], answer["text"]
        assert answer["is_whole"], answer["text"]
        for _, arguments in calls_of(answer):
            assert validator.is_valid(arguments), answer["text"]


def test_a_call_that_is_sent_back_gives_the_text_that_the_model_wrote(form):
    text = form.write(CALLS if form.is_parallel else CALLS[:1])
    message, *results = answer_with(calls_of(form.read(text)))
    for call, (name, arguments) in zip(
        message["tool_calls"], form.read(text)["calls"], strict=True
    ):
        call["function"] = {"arguments": arguments, "name": name}
    assert text in form.prompt([QUESTION, message, *results], tools=TOOLS)


def said(role, text):
    return {"role": role, "content": text}


def test_an_agents_untidy_conversation_keeps_its_text_and_the_format(form):
    first, second = ("edit", {"text": "First call"}), ("edit", {"text": "Second call"})
    both, *results = answer_with([first, second])
    apart = [both | {"tool_calls": [call]} for call in both["tool_calls"]]
    messages = [
        said("system", "Rules one."),
        said("developer", "Rules two."),
        said("user", "Context."),
        QUESTION,
        said("assistant", "Looking."),
        *apart,
        *results,
        said("user", "Interruption."),
        said("system", "Reminder."),
        *answer_with([("edit", {"text": "Third call"})], "Beside."),
        said("assistant", "Done one."),
        said("assistant", "Done two."),
        said("user", "More."),
        *answer_with([("edit", {"text": "Fourth call"})]),
    ]
    spelling = form.write([first]).partition("First call")[0].partition("edit")[2]
    for end in (9, 10, 11, 13, 16, 18):
        prompt = form.prompt(messages[:end], tools=TOOLS)
        assert all(message["content"] in prompt for message in messages[:end])
        assert f"{spelling}First call" in prompt
        assert "Second call" in prompt
