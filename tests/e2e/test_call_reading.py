"""What models write beside their template's spelling, and what their templates are given back."""

import json
import re

import pytest
from calling import QUESTION, TEMPLATES, answer_with, calls_of, driving, strict, template, tool
from programs import outside_data

WEATHER = [tool("weather", ["city"], city={"type": "string"}, days={"type": "integer"})]
OSLO = [("weather", {"city": "Oslo", "days": 2})]
BARE = '{"name": "weather", "arguments": {"city": "Oslo", "days": 2}}'
QWEN = (
    "<tool_call>\n<function=weather>\n<parameter=city>\nOslo\n</parameter>\n"
    "<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>"
)
GLM = (
    "<tool_call>weather<arg_key>city</arg_key><arg_value>Oslo</arg_value>"
    "<arg_key>days</arg_key><arg_value>2</arg_value></tool_call>"
)
TAGS = "<do>\n<call=weather>\n<arg=city>\nOslo\n</arg>\n<arg=days>\n2\n</arg>\n</call>\n</do>"


@pytest.fixture(scope="module")
def driver():
    with driving() as running:
        yield running


def source_of(name):
    folder, _, file = name.partition("/")
    return TEMPLATES.get(name) or (outside_data(folder) / f"{file}.jinja").read_text()


@pytest.mark.parametrize(
    ("name", "text", "thinking", "content"),
    [
        ("templates/Qwen3-Coder", f"Let me look.\n\n{QWEN}", "", "Let me look."),
        ("templates/Qwen3-Coder", QWEN.removeprefix("<tool_call>\n"), "", ""),
        ("newer-templates/Qwen3.5-4B", f"Rain?\n</think>\n\n{QWEN}", "Rain?", ""),
        ("newer-templates/Qwen3.5-4B", QWEN, "", ""),
        (
            "newer-templates/Qwen3.5-4B",
            f"A <tool_call> is due.\n{QWEN}",
            "A <tool_call> is due.",
            "",
        ),
        ("newer-templates/GLM-4.7-Flash", GLM, "", ""),
        ("newer-templates/GLM-4.7-Flash", GLM.replace("><arg", ">\n<arg"), "", ""),
        (
            "newer-templates/mistralai-Ministral-3-14B-Reasoning-2512",
            '[THINK]Rain?[/THINK][TOOL_CALLS]weather[ARGS]{"city": "Oslo", "days": 2}',
            "Rain?",
            "",
        ),
        (
            "templates/mistralai-Mistral-Nemo-Instruct-2407",
            f'[TOOL_CALLS][{BARE[:-1]}, "id": "a1b2c3d4e"}}]',
            "",
            "",
        ),
        ("templates/Qwen-Qwen2.5-7B-Instruct", BARE, "", ""),
        ("templates/Qwen-Qwen2.5-7B-Instruct", f"```json\n{BARE}\n```", "", ""),
        ("object", f"```\n{json.dumps(json.loads(BARE), indent=2)}\n```\n", "", ""),
        ("object", f"So: <do> {BARE}\n</do>", "", "So:"),
        ("tags on lines", TAGS.replace("\n", ""), "", ""),
        ("tags on lines", TAGS.removeprefix("<do>\n"), "", ""),
    ],
)
def test_a_models_own_way_to_write_a_call_is_read(driver, name, text, thinking, content):
    for tools in (WEATHER, strict(WEATHER)):
        answer = driver.read(source_of(name), text, tools=tools)
        assert (answer["thinking"], answer["content"], calls_of(answer)) == (
            thinking,
            content,
            OSLO,
        )
        assert answer["is_allowed"]


@pytest.mark.parametrize(
    "text",
    [BARE.replace("weather", "Alice"), '{"name": "weather", "age": 3}', f"Like {BARE}", "```py\n"],
)
def test_other_json_stays_content(driver, text):
    answer = driver.read(TEMPLATES["object"], text, tools=WEATHER)
    assert (answer["content"], answer["calls"], answer["is_allowed"]) == (text, [], True)


def test_a_bare_call_keeps_to_a_strict_schema(driver):
    wrong = BARE.replace("2", '"two"')
    assert not driver.read(TEMPLATES["object"], wrong, tools=strict(WEATHER))["is_allowed"]


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "007", "007"),
        ({"type": "string"}, "12", "12"),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"$ref": "#/properties/city"}, "null", "null"),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "None", None),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "[1]", "[1]"),
        ({"type": ["string", "integer"]}, "12", 12),
        ({"type": ["string", "integer"]}, "007", "007"),
        ({"type": ["string", "integer"]}, "12\n", "12\n"),
        ({"type": "integer"}, " 12 ", 12),
        ({"type": "integer"}, "twelve", "twelve"),
        ({"type": "object"}, "{'a': [True, None, 'it\\'s\\x21']}", {"a": [True, None, "it's!"]}),
        ({"type": "array"}, '["a", ', '["a", '),
        ({}, "1.50", 1.5),
        ({}, '"quoted"', '"quoted"'),
    ],
)
def test_between_tags_the_schema_decides_the_type(driver, schema, text, value):
    tools = [tool("weather", city={"type": "string"}, days=schema)]
    answer = driver.read(
        TEMPLATES["tags on lines"], TAGS.replace("\n2\n", f"\n{text}\n"), tools=tools
    )
    assert json.dumps(calls_of(answer)) == json.dumps(
        [("weather", {"city": "Oslo", "days": value})]
    )


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("keys in tags", "<do>f<k>text</k><v>%s</v></do>"),
        ("own quotes", "<do>call:f{text:<q>%s<q>}</do>"),
    ],
)
@pytest.mark.parametrize(("least", "most"), [(1, 200), (1, 1000), (20, 3000)])
def test_the_length_of_a_string_without_escapes_is_enforced(driver, name, call, least, most):
    tools = strict([tool("f", text={"type": "string", "minLength": least, "maxLength": most})])
    code = "<p>水 </v> <q </p>\n" * 500
    texts = {text[:n]: True for text in (code, "水" * most) for n in (least, most)}
    texts |= {"<" * least: True, "a" * least + "<" * (most - least): True}
    texts |= {"a" * (least - 1): False, "水" * (most + 1): False, "a" * most + "<": False}
    texts |= {code[:n] + "</v><q>": False for n in range(110, 130)}
    calls = [call % text for text in texts]
    answers = driver.ask(TEMPLATES[name], answers=calls, tools=tools)["answers"]
    assert [answer["is_allowed"] for answer in answers] == list(texts.values())


def test_ids_are_fitted_to_the_template_and_stay_the_same(driver):
    first = [QUESTION, *answer_with(OSLO * 2)]
    first[2:] = first[:1:-1]
    ending = "{{ m.tool_call_id }}{{ m.content }}"
    prompts = {
        name: [
            driver.prompt(
                TEMPLATES[name].replace("{{ m.content }}", ending), messages, tools=WEATHER
            )
            for messages in (first, [*first, *answer_with(OSLO)])
        ]
        for name in ("list with ids", "named ids")
    }
    assert all(later.startswith(earlier) for earlier, later in prompts.values())
    ids = re.findall(r'"id": "([0-9A-Za-z]{9})"', prompts["list with ids"][1])
    assert len(set(ids)) == 3
    assert f"{ids[1]}Result 1." in prompts["list with ids"][0]
    named = re.findall(r"functions\.weather:(\d)", prompts["named ids"][1])
    assert named == ["0", "1", "1", "0", "2", "2"]


def test_a_template_without_a_list_of_tools_gets_one_in_its_own_format(driver):
    prompt = driver.prompt(TEMPLATES["no list of tools"], [QUESTION], tools=WEATHER)
    assert json.dumps(WEATHER[0]["function"]) in prompt
    assert '<｜do｜>NAME\n```json\n{"KEY": "VALUE"}\n```' in prompt


def test_a_format_that_would_not_be_read_back_is_not_used(driver):
    lossy = template("<do>{{ f.name }}:{{ f.arguments.values() | join(' ') }}</do>")
    answer = driver.read(lossy, f"<tool_call>{BARE}</tool_call>", tools=WEATHER)
    assert calls_of(answer) == OSLO
    assert "<tool_call>" in driver.prompt(lossy, [QUESTION], tools=WEATHER)


@pytest.mark.parametrize(
    "thought",
    [
        "m.reasoning_content",
        "m.reasoning",
        "m.thinking",
        "(m.content[0].thinking if m.content is not string)",
    ],
)
def test_earlier_thinking_reaches_the_template_whose_markers_are_then_known(driver, thought):
    content = (
        f"{{% if {thought} %}}<ponder>{{{{ {thought} }}}}</ponder>{{% endif %}}"
        "{{ m.content if m.content is string else m.content[-1].text }}"
    )
    source = TEMPLATES["object"].replace("{{ m.content }}", content)
    messages = [QUESTION, *answer_with(OSLO, "Looking.", reasoning_content="Rain?")]
    assert "<ponder>Rain?</ponder>Looking.<do>" in driver.prompt(source, messages, tools=WEATHER)
    answer = driver.read(source, "<ponder>Hm</ponder>No.")
    assert (answer["thinking"], answer["content"]) == ("Hm", "No.")


@pytest.mark.parametrize(
    "name",
    [
        "templates/Qwen-Qwen3-0.6B",
        "templates/openai-gpt-oss-120b",
        "newer-templates/GLM-4.7-Flash",
        "newer-templates/MiniMax-M2",
        "newer-templates/Qwen3.5-4B",
        "newer-templates/deepseek-ai-DeepSeek-V4",
        "newer-templates/google-gemma-4-31B-it",
        "newer-templates/mistralai-Ministral-3-14B-Reasoning-2512",
    ],
)
def test_the_thinking_before_a_call_reaches_a_published_template(driver, name):
    messages = [QUESTION, *answer_with(OSLO, reasoning_content="Rain?")]
    assert driver.prompt(source_of(name), messages, tools=WEATHER).count("Rain?") == 1


def test_a_template_may_keep_a_queue_in_a_namespace(driver):
    source = (
        "{% set ns = namespace(q=[]) %}{% for n in [1, 2, 3] %}"
        "{% set _ = ns.q.append(n) %}{% endfor %}{{ ns.q.pop(0) }}{{ ns.q.pop() }}{{ ns.q }}"
        "{{ messages[0].content }}"
    )
    assert driver.prompt(source, [QUESTION]).endswith("13[2]What now?")
    assert "pop" in driver.attempt(source + "{{ ns.q.pop(1) }}")["error"]


def test_a_call_that_is_spelled_out_keeps_its_numbers(driver):
    source = "{% for m in messages %}{{ m.content }}{% endfor %}"
    messages = [QUESTION, *answer_with([("weather", {"days": 0.1 + 0.2})])]
    assert '{"days": 0.30000000000000004}' in driver.prompt(source, messages, tools=WEATHER)
