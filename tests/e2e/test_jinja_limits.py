"""A template comes with a downloaded file: whatever it does, it ends with a result or an error."""

import random

import pytest
import random_templates
from templates import Failure, drive, job, render

FOREVER = "{% for a in range(99999) %}{% for b in range(99999) %}BODY{% endfor %}{% endfor %}"
BIG = "{% set big = 'a' * 1000000 %}"
# Sixty levels of two references each: small in memory, endless to walk.
TANGLE = (
    "{% set ns = namespace(a=(), b=()) %}{% for i in range(60) %}"
    "{% set ns.a, ns.b = (ns.a, ns.a), (ns.b, ns.b) %}{% endfor %}"
)
CHAIN = (
    "{% set ns = namespace(a=[]) %}{% for i in range(9999) %}{% set ns.a = [ns.a] %}{% endfor %}"
)
STEPS, MEMORY, DEPTH = "too many steps", "of memory", "levels deep"

RUNAWAYS = {
    "empty loops": (FOREVER.replace("BODY", ""), STEPS),
    "a slow search": (BIG + "{{ big[:500000] ~ 'b' in big }}", STEPS),
    "a slow strip": (BIG + "{{ big.strip('b' * 99999 ~ 'a') }}", STEPS),
    "repeated scans": (BIG + FOREVER.replace("BODY", "{% set x = big.isalpha() %}"), STEPS),
    "many keys": ("{{ range(100000)|unique|list }}", STEPS),
    "comparing a tangle": (TANGLE + "{{ ns.a == ns.b }}", STEPS),
    "a tangle as a key": (TANGLE + "{{ {ns.a: 1} }}", STEPS),
    "printing a tangle": (TANGLE + "{{ ns.a }}", MEMORY),
    "endless output": (BIG + FOREVER.replace("BODY", "{{ big }}"), MEMORY),
    "a huge string": ("{{ 'ab' * 2 ** 61 }}", MEMORY),
    "a huge list": ("{{ [0] * 2 ** 40 }}", MEMORY),
    "huge padding": ("{{ 'a'|center(2 ** 62) }}", MEMORY),
    "a huge indent": ("{{ [1]|tojson(indent=9223372036854775807) }}", MEMORY),
    "a huge field": ("{{ '%99999999999999999999d' % 1 }}", "a width or a precision"),
    "a huge power": ("{{ 9 ** (9 ** 9) }}", "64 bits"),
    "a huge quotient": ("{{ (-9223372036854775807 - 1) // -1 }}", "64 bits"),
    "a huge range": ("{{ range(-9223372036854775807, 9223372036854775807) }}", "100000 items"),
    "a huge source": ("a" * (2**20 + 1), "at most 1"),
    "a binary source": ("\0\1\2\3\0\0\0\0\0\5" * 9, "text"),
    "a recursive macro": ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", DEPTH),
    "a recursive default": ("{% macro m(a=m()) %}{% endmacro %}{{ m() }}", DEPTH),
    "a recursive loop": ("{% for a in 'a' recursive %}{{ loop(a) }}{% endfor %}", DEPTH),
    "a recursive filter": ("{{ 'a'|map(*['map'] * 9999) }}", DEPTH),
    "a recursive format": ("{{ ('{0:' * 2000 ~ '}' * 2000).format('') }}", DEPTH),
    "a circular namespace": ("{% set ns = namespace() %}{% set ns.a = ns %}{{ ns }}", DEPTH),
    "a deep value": (CHAIN + "{{ ns.a|tojson }}", DEPTH),
    "deep brackets": ("{{ " + "([" * 9999 + "])" * 9999 + " }}", DEPTH),
    "deep signs": ("{{ " + "-" * 99999 + "1 }}", DEPTH),
    "deep negations": ("{{ " + "not " * 99999 + "1 }}", DEPTH),
    "deep blocks": ("{% if 1 %}" * 9999 + "{% endif %}" * 9999, DEPTH),
    "a long sum": ("{{ 1" + "+1" * 99999 + " }}", DEPTH),
    "a long chain of filters": ("{% filter e" + "|e" * 99999 + " %}{% endfilter %}", DEPTH),
}


@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_runaway_template_is_stopped(name):
    source, cause = RUNAWAYS[name]
    result = render(source)
    assert isinstance(result, Failure)
    assert cause in result.message


def test_deep_variables_are_refused():
    value = []
    for _ in range(850):
        value = [value]
    assert DEPTH in render("", value=value).message


def test_gathering_text_or_items_takes_linear_memory():
    source = (
        "{% set ns = namespace(text='', items=[]) %}{% for i in range(100000) %}"
        "{% set ns.text = ns.text + 'ten letters' ~ '.' %}{% set ns.items = ns.items + [i] %}"
        "{% endfor %}{{ ns.text|length }} {{ ns.items|length }}"
    )
    assert render(source) == "1200000 100000"


def test_the_limits_grow_with_the_input():
    source = "{{ (text * 40)|length }}"
    assert render(source, text="a" * 2_000_000) == "80000000"
    assert MEMORY in render("{% set text = 'a' * 2000000 %}" + source).message


def test_damaged_templates_end_cleanly():
    rng = random.Random(0)
    maker = random_templates.Maker(rng)
    jobs = []
    for _ in range(4000):
        source = rng.choice([maker.expression, maker.program, maker.layout, maker.formatting])()
        start = rng.randrange(len(source))
        filler = rng.choice(["", "", rng.choice(source), source[rng.randrange(len(source)) :][:9]])
        rest = source[start + rng.choice([0, 1, 1, 5, 9999]) :]
        jobs.append(job(source[:start] + filler + rest, word="é", n=7, numbers=[1, 2]))
    failures = [answer for answer in drive(jobs) if isinstance(answer, Failure)]
    assert 0 < len(failures) < len(jobs)
    assert all(failure.message.startswith("line ") for failure in failures)
