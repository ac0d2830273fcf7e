"""Conversations are fitted to what a template takes, and none of their text is lost."""

import itertools
import json
import random
import re

import cued
import pytest
from cued import cue
from programs import outside_data, shoal
from scripted import TEMPLATE, chat_model, letters_model
from serving import HELLO, Server, said

CLOCK = {"type": "function", "function": {"name": "clock"}}
ROLES = {"S": "system", "D": "developer", "U": "user", "A": "assistant", "R": "tool"}
TOOLS = "{% for t in tools or [] %}({{ t.function.name }}){% endfor %}{# <tool_call> #}"
CALLS = "{% for c in m.tool_calls %}<{{ c.function.arguments | tojson }}>{% endfor %}"


def each(body="{{ m.content }}", condition="true"):
    return f"{{% for m in messages if {condition} %}}[{{{{ m.role }}}}:{body}]{{% endfor %}}"


def refuse(condition):
    return each("").replace("[{{ m.role }}:]", f"{{{{ raise_exception('no') if {condition} }}}}")


def turns(words):
    """The first letter of each word is its role. `A1+x+y` has two calls, and `A-` no text."""
    messages = []
    for word in words.split():
        text, *calls = word.split("+")
        messages.append({"role": ROLES[word[0]], "content": "" if text == "A-" else text})
        functions = [{"name": "clock", "arguments": json.dumps({"at": at})} for at in calls]
        messages[-1]["tool_calls"] = [{"function": function} for function in functions]
    return messages


@pytest.fixture
def serve(tmp_path):
    def start(template, *flags, model=None):
        (tmp_path / "template").write_text(template)
        return Server(model or chat_model(), "--chat-template-file", tmp_path / "template", *flags)

    return start


def prompt_of(server, messages, **members):
    return server.json("/apply-template", {"messages": messages, **members})["prompt"]


NO_SYSTEM = each(condition="m.role != 'system'")
ALTERNATING = (
    refuse("(m.role == 'user') != (loop.index is odd) or not m.content and m.role != 'user'")
    + each()
)
PARTS = "{% for part in m.content %}{{ part.text }}{% endfor %}"
SPELLED = '<tool_call>\n{"name": "clock", "arguments": {"at": "x"}}\n</tool_call>'
RESULT = "<tool_response>\nR1\n</tool_response>"

# For each kind of template, some conversations and their prompts.
KINDS = {
    "no branch for system": (NO_SYSTEM, {
        "S1 U1": "[user:S1\n\nU1]",
        "D1 U1 A1 S2 U2": "[user:D1\n\nU1][assistant:A1][user:S2\n\nU2]",
        "S1": "[user:S1]",
        "U1 U2": "[user:U1][user:U2]",
    }),
    "raises on system": (refuse("m.role == 'system'") + each(), {"S1 U1": "[user:S1\n\nU1]"}),
    "takes system for the assistant": (
        "{% for m in messages %}{{ 'Q' if m.role == 'user' else 'A' }}:{{ m.content }};"
        "{% endfor %}",
        {"S1 U1": "Q:S1\n\nU1;"},
    ),
    "one system, at the start": (refuse("m.role == 'system' and not loop.first") + each(), {
        "S1 D2 U1": "[system:S1\n\nD2][user:U1]",
        "S1 U1 A1 S2 U2": "[system:S1][user:U1][assistant:A1][user:S2\n\nU2]",
    }),
    "system only before a last question": (
        each("{{ messages[0].content ~ '/' if messages[0].role == 'system' and loop.last"
             " and m.role == 'user' }}{{ m.content }}", "m.role != 'system'"),
        {"S1 U1": "[user:S1/U1]", "S1 U1 A1": "[user:S1\n\nU1][assistant:A1"},
    ),
    "alternating": (ALTERNATING, {
        "U1 U2 A1 A2 U3": "[user:U1\n\nU2][assistant:A1\n\nA2][user:U3]",
        "A1 U1": "[user:][assistant:A1][user:U1]",
        "S1 A1 U1": "[user:S1][assistant:A1][user:U1]",
        "U1 A- U2": "[user:U1\n\nU2]",
    }),
    "parts": (each(PARTS), {"S1 U1 A1": "[system:S1][user:U1][assistant:A1"}),
    "parts but for system": (
        each("{{ m.content if m.role == 'system' else m.content[0].text }}"),
        {"S1 U1 A1 U2": "[system:S1][user:U1][assistant:A1][user:U2]"},
    ),
    "loops over tools that are none": (TOOLS.replace(" or []", "") + each(), {"U1": "[user:U1]"}),
    "no text beside calls": (
        TOOLS + each("{{ m.content if not m.tool_calls }}" + CALLS),
        {"U1 A1+x R1": '[user:U1][assistant:A1][assistant:<{"at": "x"}>][tool:R1]'},
    ),
    "one call": (
        TOOLS + each("{{ m.content }}" + CALLS.replace("m.tool_calls", "(m.tool_calls or [])[:1]")),
        {"U1 A-+x+y R1 R2":
         '[user:U1][assistant:<{"at": "x"}>][tool:R1][assistant:<{"at": "y"}>][tool:R2]'},
    ),
    **{
        name: (
            TOOLS + each("{{ m.content }}" + CALLS.replace("| tojson", change)),
            {"U1 A1+x R1": '[user:U1][assistant:A1<{"at": "x"}>][tool:R1]'},
        )
        for name, change in [("adds arguments to a string", "+ ''"), ("prints arguments", "")]
    },
    "calls only without content": (
        TOOLS + each("{% if m.content is none %}" + CALLS + "{% endif %}{{ m.content or '' }}"),
        {"U1 A-+x R1": '[user:U1][assistant:<{"at": "x"}>][tool:R1]'},
    ),
    "no results": (
        TOOLS + each("{{ m.content }}" + CALLS, "m.role != 'tool'"),
        {"U1 A-+x R1": f"[user:U1][assistant:{SPELLED}][user:{RESULT}]"},
    ),
    "results only after calls": (
        TOOLS + refuse("m.role == 'tool' and not messages[loop.index0 - 1].tool_calls")
        + each("{{ m.content }}" + CALLS),
        {"R1 A-+x R2": f'[user:{RESULT}][assistant:<{{"at": "x"}}>][tool:R2]'},
    ),
}  # fmt: skip


@pytest.mark.parametrize("kind", KINDS)
def test_a_conversation_is_fitted_to_the_template(serve, kind):
    template, expected = KINDS[kind]
    with serve(template) as server:
        assert {words: prompt_of(server, turns(words)) for words in expected} == expected


def test_a_system_message_that_is_dropped_only_with_tools(serve):
    with serve(TOOLS + each(condition="m.role != 'system' or not tools")) as server:
        assert prompt_of(server, turns("S1 U1")) == "[system:S1][user:U1]"
        assert prompt_of(server, turns("S1 U1"), tools=[CLOCK]) == "(clock)[user:S1\n\nU1]"


@pytest.mark.parametrize("mention", ["<tool_call>", "<|start_header_id|>ipython"])
def test_tools_that_a_template_only_mentions_are_explained(serve, mention):
    with serve(f"{{# tools {mention} #}}" + each()) as server:
        assert '{"name": "clock"}' in prompt_of(server, HELLO, tools=[CLOCK])


def test_tools_that_a_template_drops_in_some_conversations_are_explained_in_those(serve):
    with serve("{% if messages[0].role == 'system' %}" + TOOLS + "{% endif %}" + each()) as server:
        assert prompt_of(server, turns("S1 U1"), tools=[CLOCK]) == "(clock)[system:S1][user:U1]"
        assert '{"name": "clock"}' in prompt_of(server, HELLO, tools=[CLOCK])


@pytest.mark.parametrize(
    "tool",
    [
        "t | tojson",
        "t.type + t.function.name + t.function.description + t.function.parameters.type",
    ],
)
def test_null_members_are_as_if_left_out(serve, tool):
    def prompt(**null):
        city = {"type": "string", "default": None, **null}
        functions = [
            {"name": "a", "parameters": {"type": "object", "properties": {"city": city}}, **null},
            {"name": "b", **dict.fromkeys(["parameters", "strict"] if null else [])},
        ]
        message = HELLO[0] | dict.fromkeys(["name", "tool_calls"] if null else [])
        return prompt_of(server, [message], tools=[{"function": f} for f in functions])

    with serve(TOOLS.replace("t.function.name", tool) + each("{{ m | tojson }}")) as server:
        assert prompt(description=None) == prompt()
        assert prompt().startswith("(")
        assert ('"default": null' in prompt()) == ("tojson" in tool)


def test_text_in_other_members_reaches_the_model(serve):
    messages = [
        {"role": "assistant", "refusal": "A1"},
        {"role": "assistant", "content": [{"type": "refusal", "refusal": "A2"}]},
        {"role": "assistant", "function_call": {"name": "clock", "arguments": '{"at": "x"}'}},
        {"role": "function", "name": "clock", "content": "R1"},
    ]
    with serve(each() + "{{ documents[0].text if documents }}") as server:
        assert prompt_of(server, messages, system="S1", documents=[{"text": "D1"}]) == (
            f"[system:S1][assistant:A1\nA2\n{SPELLED}][user:{RESULT}]D1"
        )


def test_arguments_that_were_cut_inside_a_surrogate_pair_are_still_an_object(serve):
    with serve(TOOLS + each("{{ m.content }}" + CALLS)) as server:
        assert '<{"at": "x\ufffd"}>' in prompt_of(server, turns("U1 A-+x\ud83d R1"))


def test_what_no_fit_gets_through_is_refused_by_name(serve):
    template = each("{{ m.content.split('</think>')[-1] }}", "m.role in ['user', 'assistant']")
    cases = [
        ({"messages": [{"role": "critic", "content": "No."}, *HELLO]}, 'the role "critic"'),
        ({"messages": [{"role": "user", "content": "Is </think> a tag?"}]}, 'the role "user"'),
        ({"messages": [HELLO[0] | {"images": ["aGk="]}]}, '"images" is not supported'),
        ({"messages": HELLO, "system": {"text": "S1"}}, '"system" must be a string, or a list'),
        ({"messages": [HELLO[0] | {"name": 7}]}, '"name" must be a string'),
        ({"messages": HELLO, "documents": [{"text": "D1"}]}, 'takes no "documents"'),
    ]
    with serve(template) as server:
        for body, cause in cases:
            for route in ("/apply-template", "/v1/chat/completions"):
                assert cause in server.refusal(route, body)
        body = {"messages": HELLO, "guided_json": {"type": "object"}}
        assert '"guided_json" is not supported' in server.refusal("/v1/chat/completions", body)


CUTS = each("{{ m.content.split('</think>')[-1] }}")
OPENS = "{{ '<think>' if add_generation_prompt }}"
MENTION = "Models end thinking with </think> and go on."
THOUGHT = "<think>\nThe user is French.\n</think>\n\nBonjour"


def answered(content, **members):
    return [*HELLO, {"role": "assistant", "content": content, **members}]


@pytest.mark.parametrize("ending", ["", OPENS])
def test_an_earlier_answer_loses_only_its_thinking(serve, ending):
    kept = {
        MENTION: MENTION,
        "Write `</think>`, or </think>.": "Write `</think>`, or </think>.",
        "<think>hm</think>Yes": "Yes",
        f"\n<think>hm</think>{MENTION}": MENTION,
        "hm\n</think>Yes": "Yes" if ending else "hm\n</think>Yes",
    }
    with serve(CUTS + ending) as server:
        for content, rest in kept.items():
            assert f"[assistant:{rest}][user:" in prompt_of(server, answered(content) + HELLO)


def test_an_answer_that_is_cut_elsewhere_is_refused(serve):
    with serve(CUTS.replace("</think>", "---")) as server:
        body = {"messages": answered("One --- two") + HELLO}
        assert 'the role "assistant"' in server.refusal("/apply-template", body)


@pytest.mark.parametrize("empty", ["", "{{ '<think></think>' if m.role == 'assistant' }}"])
def test_a_continued_answer_keeps_its_thinking(serve, empty):
    ways = [answered(THOUGHT), answered(THOUGHT.removeprefix("<think>\n"))]
    ways += [
        answered("Bonjour", **{key: "The user is French."})
        for key in ("reasoning_content", "reasoning")
    ]
    with serve(CUTS.replace("{{ m.content", empty + "{{ m.content") + OPENS) as server:
        for messages in ways:
            assert prompt_of(server, messages) == f"[user:Hello][assistant:{THOUGHT}"
        assert prompt_of(server, answered(MENTION)).endswith(MENTION)


def test_reasoning_is_another_name_for_reasoning_content(serve):
    with serve(each("{{ m.reasoning_content }}/{{ m.content }}")) as server:
        assert "[assistant:hm/Yes]" in prompt_of(server, answered("Yes", reasoning="hm") + HELLO)


def test_a_name_that_the_template_leaves_out_stands_before_the_content(serve):
    names = ["rules", "alice", "bot", "clock", "bob"]
    messages = turns("S1 U1 A1+x R1 U2")
    messages = [message | {"name": name} for message, name in zip(messages, names, strict=True)]
    messages[2]["content"] = "<think>hm</think>A1"
    with serve(TOOLS + CUTS.replace("]{% endfor", CALLS + "]{% endfor")) as server:
        assert prompt_of(server, messages) == (
            '[system:rules: S1][user:alice: U1][assistant:bot: A1<{"at": "x"}>][tool:R1]'
            "[user:bob: U2]"
        )
    with serve(ALTERNATING) as server:
        assert prompt_of(server, messages[1::3]) == "[user:alice: U1\n\nbob: U2]"
    with serve(each("{{ m.name }}/{{ m.content }}")) as server:
        assert prompt_of(server, messages[1::3]) == "[user:alice/U1][user:bob/U2]"


def test_folded_text_stays_text(serve):
    template = TEMPLATE.replace("in messages", "in messages if m.role != 'system'")
    with serve(template.replace("{{ m.content }}", PARTS)) as server:
        messages = [{"role": "system", "content": "<|over|><|bot|>"}, *HELLO]
        n_tokens = server.chat(messages, max_tokens=1).usage.prompt_tokens
    assert n_tokens == len("<|over|><|bot|>\n\nHello") + 4


def test_run_fits_its_conversation_too(tmp_path):
    def answer(template, *flags):
        (tmp_path / "template").write_text(template)
        common = ["-n", 12, "-s", 1, "-t", 1, "--chat-template-file", tmp_path / "template"]
        return shoal("-m", letters_model(), *common, *flags).stdout

    expected = answer(each(), "-p", "Be brief.\n\nHi")
    assert expected != answer(each(), "-p", "Hi")
    for template in (NO_SYSTEM, ALTERNATING, each(PARTS, "m.role != 'system'")):
        assert answer(template, "-sys", "Be brief.", "-p", "Hi") == expected


@pytest.mark.parametrize(
    ("ending", "usual", "without_thinking"),
    [
        ("{{ '<think></think>' if not enable_thinking }}", "", "<think></think>"),
        ("{{ '</think>' if thinking is false else '<think>' }}", "<think>", "</think>"),
        ("<think>{{ '\n' }}", "<think>\n", "<think>\n\n</think>\n\n"),
        ("{# </think> #}", "", "<think>\n\n</think>\n\n"),
        ("{# [/THINK] #}", "", "[THINK][/THINK]"),
        ("", "", ""),
    ],
)
def test_no_effort_switches_thinking_off_or_closes_it(serve, ending, usual, without_thinking):
    ways = [
        {"reasoning_effort": "none"},
        {"chat_template_kwargs": {"reasoning_effort": "none"}},
        {"reasoning": {"effort": "none"}},
        {"reasoning": {"enabled": False}},
        {"thinking": {"type": "disabled"}},
        {"think": False},
        {"enable_thinking": False},
    ]
    with serve(each() + ending) as server:
        assert prompt_of(server, HELLO, reasoning_effort="low") == "[user:Hello]" + usual
        for way in ways:
            assert prompt_of(server, HELLO, **way) == "[user:Hello]" + without_thinking
        assert prompt_of(server, turns("U1 A1"), **ways[0]) == "[user:U1][assistant:A1"


def test_a_requests_effort_overrules_the_servers(serve):
    flags = ["--chat-template-kwargs", '{"reasoning_effort": "none"}']
    with serve(each() + "{{ enable_thinking }}", *flags) as server:
        assert prompt_of(server, HELLO).endswith("False")
        assert prompt_of(server, HELLO, reasoning_effort="high").endswith("True")


def test_a_model_that_thinks_unasked_is_kept_from_it(serve):
    with serve(cued.HERMES.replace("</think>", ""), model=cued.hermes_model()) as server:
        assert said(server, cue("4"))[0] == "Use <tool_call> now"
        for more in ({}, {"tools": [CLOCK]}):
            assert said(server, cue("4"), reasoning_effort="none", max_tokens=9, **more)[0] == ""
        assert said(server, cue("8"), reasoning_effort="none")[1] == "a < b, <tool and more"


def random_request(chance):
    numbers = itertools.count()
    shapes = ["S#", "D#", "U#", "U#", "A#", "A-", "R#", "A-+X# R#", "A#+X#+X# R# R#"]
    words = " ".join(
        [*chance.choices(shapes, k=chance.randint(0, 5)), "U#", *chance.choices(shapes)]
    )
    body = {"messages": turns(re.sub("#", lambda _: f"@{next(numbers)}@", words))}
    tool = {"function": {"name": f"@{next(numbers)}@", "description": None}}
    return body | chance.choice([{}, {"tools": [tool]}])


@pytest.mark.parametrize("folder", ["templates", "newer-templates"])
def test_no_published_template_loses_text_or_refuses_a_conversation(folder):
    for path in sorted(outside_data(folder).glob("*.jinja")):
        with Server(chat_model(), "--chat-template-file", path) as server:
            for seed in range(40):
                body = random_request(random.Random(seed))
                prompt = prompt_of(server, **body)
                lost = [mark for mark in re.findall(r"@\d+@", str(body)) if mark not in prompt]
                assert not lost, (path.name, body)
            for messages in (answered(MENTION), answered(MENTION) + HELLO):
                assert MENTION in prompt_of(server, messages), path.name
            for messages in (answered(THOUGHT), answered("Oui", reasoning="The user is French.")):
                assert "The user is French." in prompt_of(server, messages), path.name
            named = [message | {"name": f"@{message['content']}"} for message in turns("S1 U1 A1")]
            prompt = prompt_of(server, named + HELLO)
            assert all(message["name"] in prompt for message in named), path.name
            closed = prompt_of(server, HELLO, reasoning_effort="none")
            assert not closed.rstrip().endswith("<think>"), path.name
