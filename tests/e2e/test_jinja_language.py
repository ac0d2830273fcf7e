"""The Jinja interpreter against jinja2: a table of cases, and seeded random templates."""

import os
import random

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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_template_renders_the_same_however_it_was_saved(encoding, line_end):
    source = "{% if true %}\n  é{{ 'a\nb' }}\n  {% endif %}\nend\n"
    assert render(source.replace("\n", line_end).encode(encoding)) == "  éa\nb\nend"


def test_an_empty_template_renders_nothing():
    assert render("") == ""
