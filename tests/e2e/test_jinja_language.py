"""The Jinja interpreter against jinja2: a table of cases, and seeded random templates."""

import os
import random
import sys
import unicodedata

import pytest
import random_templates
from programs import ROOT
from templates import Failure, differences, reference, render, render_all

VARIABLES = {
    "n": 7,
    "half": 0.5,
    "word": "Straße",
    "text": ' Hello,  wörld!\n\tit\'s "天空" <b> ',
    "nothing": None,
    "numbers": [3, 1, 2, 1],
    "words": ["pear", "Apple", "fig", "apple"],
    "table": {"b": 1, "a": [1, 2], "C": None, "items": "key", "update": 0},
    "people": [
        {"name": "Ann", "age": 31, "town": "Oslo", "tags": ["x"]},
        {"name": "bo", "age": 4, "town": "oslo", "tags": []},
        {"name": "Cy", "age": 31, "tags": ["y", "z"]},
    ],
    "tree": [{"id": 1, "kids": [{"id": 2, "kids": [{"id": 3}]}, {"id": 4}]}, {"id": 5}],
}

LOWER_CASE_SINCE_UNICODE_15 = "\u10fc\ua7f2\ua7f3\ua7f4\uab69"

# Another seed explores other templates.
SEED = int(os.environ.get("SHOAL_TEST_SEED", "0"))


def lines_of(name):
    text = (ROOT / "tests" / "fixtures" / "templates" / f"{name}.txt").read_text()
    return [line.replace("¶", "\n") for line in text.split("\n")[1:-1]]


@pytest.mark.parametrize("name, frame", [("expressions", "{{ [%s] }}"), ("statements", "%s")])
def test_the_table_renders_as_in_jinja2(name, frame):
    cases = [(frame % line, VARIABLES) for line in lines_of(name)]
    assert [case[0] for case in cases if isinstance(reference(*case), Failure)] == []
    assert differences(cases) == []


def test_errors_give_the_line_and_the_cause():
    rows = [line.split(" => ") for line in lines_of("errors")]
    results = render_all([(source, VARIABLES) for source, _ in rows])
    for (source, cause), ours in zip(rows, results, strict=True):
        assert isinstance(reference(source, VARIABLES), Failure), source
        assert isinstance(ours, Failure), source
        assert ours.message.startswith("line ") and cause in ours.message, source


@pytest.mark.parametrize("kind", ["expression", "program", "layout", "formatting", "wrapping"])
def test_random_templates_render_as_in_jinja2(kind):
    maker = random_templates.Maker(random.Random(SEED))
    cases = [(getattr(maker, kind)(), VARIABLES) for _ in range(1000)]
    assert sum(isinstance(result, str) for result in render_all(cases)) > len(cases) / 3
    beyond_us = Failure("line 1: an integer does not fit in 64 bits")
    assert [row for row in differences(cases) if row[1] != beyond_us] == []


def test_characters_have_pythons_classes_and_cases():
    """All that this Python knows, but for most that have no case. ICU may know a newer Unicode."""
    every = map(chr, range(sys.maxunicode + 1))
    known = [c for c in every if unicodedata.category(c) not in ("Cn", "Cs")]
    caseless = ("Lo", "Co", "So")
    sample = [
        c
        for c in known
        if unicodedata.category(c) not in caseless or c.isnumeric() or ord(c) % 64 == 0
    ]
    classes = ["alpha", "alnum", "decimal", "digit", "numeric", "space", "printable"]
    classes += ["lower", "upper", "title"]
    calls = [f"is{name}()|int" for name in classes] + ["splitlines()|first|length"]
    calls += [f"{name}()" for name in ("lower", "upper", "title", "swapcase", "casefold")]
    source = "{% for c in text %}" + " ".join(f"{{{{ c.{call} }}}}" for call in calls)
    source += "\U0010fffe{% endfor %}"
    text = "".join(sample)
    ours, theirs = render(source, text=text), reference(source, {"text": text})
    rows = zip([*sample, ""], ours.split("\U0010fffe"), theirs.split("\U0010fffe"), strict=True)
    changed = {c for c, our_row, their_row in rows if our_row != their_row}
    assert changed <= set(LOWER_CASE_SINCE_UNICODE_15)


def test_the_case_of_a_letter_may_depend_on_its_word():
    words = ["ΟΔΟΣ", "ΑΣ", "Α'Σ.", "ΑΣ\u0301Α", "Σ", "ǆa ǅa", "ßa ﬁn-ᾲb", "İI", "e\u0301e"]
    calls = [".lower()", ".title()", ".capitalize()", ".swapcase()", ".istitle()", "|title"]
    assert differences([(f"{{{{ w{call} }}}}", {"w": w}) for w in words for call in calls]) == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_template_renders_the_same_however_it_was_saved(encoding, line_end):
    source = "{% if true %}\n  é{{ 'a\nb' }}\n  {% endif %}\nend\n"
    assert render(source.replace("\n", line_end).encode(encoding)) == "  éa\nb\nend"


def test_an_empty_template_renders_nothing():
    assert render("") == ""
