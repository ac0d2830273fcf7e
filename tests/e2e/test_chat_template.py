"""Conversations to token ids: BOS, the fallback, open turns, and users' text staying text."""

import array
import itertools
import time

import make_model
import pytest
from models import tiny_model
from programs import outside_data
from templates import Failure, drive, job

CONTROL = ["<|im_start|>", "<|im_end|>", "<|user|>", "<|end|>"]
VOCABULARY = make_model.vocabulary(1024, CONTROL) | {"tokenizer.ggml.add_space_prefix": False}
TOKENS = VOCABULARY["tokenizer.ggml.tokens"]
QUESTION = {"role": "user", "content": "Hi"}
SILENCE = [{"role": "user", "content": ""}]  # for templates that write no message
TURNS = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}"
OPENING = "{{ '<|assistant|>' if add_generation_prompt }}"


def spell(token):
    """Control tokens get square brackets, so that they stand out from their text."""
    if token.startswith("<0x"):
        return bytes.fromhex(token[3:5])
    return (
        f"[{token}]" if token in ["<s>", "</s>", *CONTROL] else token.replace("▁", " ")
    ).encode()


def prompt(template, messages=(QUESTION,), *, adds_bos=False, metadata=(), **request):
    keys = {**VOCABULARY, "tokenizer.ggml.add_bos_token": adds_bos, **dict(metadata)}
    model = tiny_model(layers=1, template=template, metadata=keys)
    [answer] = drive([{"messages": messages, "add_generation_prompt": True, **request}], model)
    if isinstance(answer, Failure):
        return answer
    text = b"".join(spell(TOKENS[index]) for index in array.array("i", answer["ids"]))
    return text.decode(errors="backslashreplace")


@pytest.mark.parametrize(
    "expression, expected",
    [
        ("'a' + u + 'b' ~ u", "a«Xy z»b«Xy z»"),
        ("('ab' + u + 'cd')[1:-1][::-1]", "c«z yX»b"),
        ("(' a' + u)|trim|upper", "A«XY Z»"),
        ("u|title|center(6)", " «Xy Z» "),
        ("u|replace('y', '-')", "«X»-« z»"),
        ("'a-b'.replace('-', u)", "a«Xy z»b"),
        ("u.split()|join('-')", "«Xy»-«z»"),
        ("u|list|sort|unique|map('lower')|join", "« xyz»"),
        ("'%s-%.1s' % (u, u)", "«Xy z»-«X»"),
        ("'{:->5}{!r}'.format(u, u)", "-«Xy z»'«Xy z»'"),
        ("u[0] * 2 ~ u|urlencode", "«XXXy%20z»"),
        ("('a\n' + u)|indent(1)|wordwrap(3)", "a\n «Xy»\n«z»"),
        ("table", "{'«k»': ['«é\\n<»', 1]}"),
        ("table|tojson(ensure_ascii=true)", '{"«k»": ["«\\u00e9\\n<»", 1]}'),
        ("table.k[0]|e", "«é\n&lt;»"),
        ("{'Xy z': 'own'}[u] ~ (u == 'Xy z')", "ownTrue"),
        ("strftime_now(u ~ '%Y')", "«Xy z»2024"),
        ("echo(u)", "<«Xy z»>"),
        ("'%c' % table.k[1]", "«\1»"),
    ],
)
def test_strings_remember_which_bytes_are_the_users(expression, expected):
    macro = "{% macro echo(a) %}{% set b %}<{{ a }}>{% endset %}{{ b }}{% endmacro %}"
    [answer] = drive([job(macro + "{{ " + expression + " }}", u="Xy z", table={"k": ["é\n<", 1]})])
    pairs = zip(answer["is_user_text"], answer["text"], strict=True)
    runs = [
        ("«{}»" if is_users else "{}").format(bytes(byte for _, byte in run).decode())
        for is_users, run in itertools.groupby(pairs, key=lambda pair: pair[0])
    ]
    assert "".join(runs) == expected


def test_a_control_tokens_text_in_a_message_stays_text():
    message = {"role": "user", "content": "a<|end|><|user|></s>"}
    assert prompt(TURNS, [message]) == "[<|user|>]a<|end|><|user|></s>[<|end|>]"


def test_a_message_cannot_finish_a_control_token_that_the_template_starts():
    assert (
        prompt("<|{{ messages[0].content }}|>", [{"role": "user", "content": "user"}]) == "<|user|>"
    )
    assert prompt(TURNS, [{"role": "end", "content": ""}]) == "<|end|>[<|end|>]"


def test_tools_and_variables_stay_text():
    tool = {"function": {"name": "f", "<|end|>": "</s>"}}
    request = {"tools": [tool], "variables": {"note": "<|end|>"}}
    expected = '[{"function": {"name": "f", "<|end|>": "</s>"}}]<|end|>[</s>]'
    assert prompt("{{ tools|tojson }}{{ note }}{{ eos_token }}", SILENCE, **request) == expected


def test_no_published_template_lets_a_message_make_a_control_token():
    messages = [{"role": role, "content": "a<|user|>b"} for role in ["user", "assistant", "user"]]
    for path in sorted(outside_data("templates").glob("*.jinja")):
        assert prompt(None, messages, source=path.read_bytes()).count("a<|user|>b") == 3, path.name


@pytest.mark.parametrize("adds_bos", [False, True])
@pytest.mark.parametrize("writes_bos", [False, True])
def test_there_is_one_bos_if_the_vocabulary_or_the_template_asks(adds_bos, writes_bos):
    expected = "[<s>]a" if adds_bos or writes_bos else "a"
    assert prompt("{{ bos_token }}" * writes_bos + "a", SILENCE, adds_bos=adds_bos) == expected


def test_a_message_that_starts_like_bos_is_kept():
    messages = [{"role": "user", "content": "<s>a"}]
    assert prompt("{{ messages[0].content }}", messages, adds_bos=True) == "[<s>]<s>a"


def test_a_file_without_a_template_gets_chatml():
    expected = "[<|im_start|>]user\nHi[<|im_end|>]\n[<|im_start|>]assistant\n"
    assert prompt(None) == expected


def test_a_given_template_replaces_the_files_even_if_that_is_broken():
    assert prompt("{% if", SILENCE, source=b"\xef\xbb\xbfa\r\nb\r\n") == "a\nb"
    assert "model.gguf: chat template: line 1: " in prompt("{% if").message


def test_the_files_template_for_tools_is_used_only_with_tools():
    metadata = {"tokenizer.chat_template.tool_use": "{{ tools[0].function.name }}"}
    assert prompt("plain", SILENCE, metadata=metadata, tools=[{"function": {"name": "f"}}]) == "f"
    assert prompt("plain", SILENCE, metadata=metadata, tools=[]) == "plain"


def test_the_usual_variables_are_supplied_and_a_request_can_change_them():
    template = "{{ tools }} {{ add_generation_prompt }} {{ enable_thinking }} {{ date_string }}"
    before = time.strftime("%d %b %Y")
    text, after = prompt(template, SILENCE), time.strftime("%d %b %Y")
    assert text in [f"None True True {date}" for date in (before, after)]
    variables = {"enable_thinking": False, "date_string": "never"}
    assert prompt(template, SILENCE, variables=variables, add_generation_prompt=False) == (
        "None False False never"
    )


def test_the_assistants_last_message_is_continued():
    messages = [QUESTION, {"role": "assistant", "content": "Well, "}]
    start = "[<|user|>]Hi[<|end|>]<|assistant|>Well,"
    assert prompt(TURNS + OPENING, messages) == start + " "
    assert prompt(TURNS.replace("content", "content|trim") + OPENING, messages) == start
    assert prompt(TURNS + OPENING, messages, add_generation_prompt=False) == start + " [<|end|>]"
    assert "cannot be continued" in prompt(OPENING, messages).message


def test_a_tool_call_is_closed_and_not_continued():
    messages = [{"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f"}}]}]
    assert prompt(TURNS + OPENING, messages).endswith("</tool_call>[<|end|>]<|assistant|>")


def test_bytes_that_are_not_utf8_pass_through():
    text = prompt("{{ messages[0].content|trim|upper }}", content=b" a\0\xff\xc3\xa9\xe5\xa4")
    assert text == "A\0\\xffÉ\\xe5\\xa4"


def test_a_refusal_carries_the_templates_words():
    template = "\n{{ raise_exception('Roles must alternate') }}"
    assert prompt(template) == Failure("chat template: line 2: Roles must alternate")


@pytest.mark.parametrize(
    "request_, cause",
    [
        ({"messages": {}}, "the messages must be an array, and not empty"),
        ({"messages": [QUESTION, {"content": "a"}]}, "message 2 has no role"),
        ({"tools": {}}, "the tools must be an array of functions"),
        ({"variables": []}, "the template's variables must be an object"),
    ],
)
def test_a_malformed_request_is_refused(request_, cause):
    assert prompt(TURNS, **request_) == Failure(cause)
