"""A schema's rule allows only what the jsonschema package holds valid, and the usual such texts."""

import itertools
import json
import random
import re
import subprocess
from fractions import Fraction

import pytest
from jsonschema import Draft202012Validator
from programs import BUILD
from schemas import CASES, REFUSED, UNENFORCED, record, text


def try_out(schema, texts=(), n_samples=0, *, strict=True):
    request = json.dumps(
        {"schema": schema, "texts": texts, "n_samples": n_samples, "strict": strict}
    )
    driver = BUILD / "tests/e2e/schema_driver"
    return json.loads(
        subprocess.run([driver], input=request.encode(), stdout=subprocess.PIPE, check=True).stdout
    )


def validator(schema):
    return Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)


@pytest.mark.parametrize("name", CASES)
def test_samples_are_valid_and_valid_values_match(name):
    schema, values = CASES[name]
    layouts = [{}, {"indent": 2}, {"separators": (",", ":")}]
    texts = [
        json.dumps(value, ensure_ascii=False, **layout) for value in values for layout in layouts
    ]
    result = try_out(schema, texts, 150)
    assert result["matches"] == [True] * len(texts)
    for sample in result["samples"]:
        value = json.loads(sample)
        json.dumps(value, ensure_ascii=False).encode()  # which a lone surrogate would not survive
        if name == "idle recursion":  # the package would go round for ever
            assert value is None
        else:
            validator(schema).validate(value)


@pytest.mark.parametrize(("schema", "cause"), REFUSED)
@pytest.mark.parametrize("strict", [False, True])
def test_what_is_wrong_with_a_schema_is_named(schema, cause, strict):
    assert cause in try_out(schema, strict=strict)["error"]


@pytest.mark.parametrize(("schema", "cause", "valid", "invalid"), UNENFORCED)
def test_what_cannot_be_enforced_refuses_only_a_strict_schema(schema, cause, valid, invalid):
    assert cause in try_out(schema)["error"]
    result = try_out(
        record(it=schema) | {"$defs": schema.get("$defs", {})},
        [json.dumps({"it": value}) for value in (valid, invalid)],
        strict=False,
    )
    assert result["matches"] == [True, False]


@pytest.mark.parametrize(
    "step", ["2", "7", "60", "360", "1000", "0.5", "0.25", "0.01", "1.5", "0.003"]
)
@pytest.mark.parametrize(
    "keywords", [{"type": "number"}, {"type": "integer", "minimum": -14, "maximum": 2000}]
)
def test_multiples_are_exact(step, keywords):
    def is_valid(number):
        return Fraction(number) % Fraction(step) == 0 and validator(keywords).is_valid(
            json.loads(number)
        )

    texts = [str(n) for n in range(-70, 3100)] + [f"{n / 1000:g}" for n in range(-300, 3100)]
    result = try_out(keywords | {"multipleOf": json.loads(step)}, texts, 50)
    assert result["matches"] == [is_valid(number) for number in texts]
    assert all(map(is_valid, result["samples"]))


@pytest.mark.parametrize(
    "pattern",
    [
        r"^(?=.*\d)(?=.*[A-Z]).{3,4}$",
        r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$",
        r"^(?!\.)(?!.*\.\.)[a.]+$",
        r"a(?!1|A$)",
        r"^a(?=1(?!\.))|^(?!a)..$",
        r"^(?P<first>a|1)+$",
    ],
)
@pytest.mark.parametrize("lengths", [{}, {"minLength": 2, "maxLength": 3}])
def test_lookaheads_and_lengths_are_exact(pattern, lengths):
    words = ["".join(word) for n in range(6) for word in itertools.product("aA1.", repeat=n)]
    schema = text(pattern=pattern, **lengths)
    result = try_out(schema, [json.dumps(word) for word in words], 50)
    assert result["matches"] == [validator(schema).is_valid(word) for word in words]
    for sample in result["samples"]:
        assert re.search(pattern, json.loads(sample), re.ASCII)


def test_an_escape_hides_no_character_from_a_lookahead():
    assert try_out(text(pattern="^(?!.*x)"), ['"a"', r'"\u0078"'])["matches"] == [True, False]


def test_unicode_properties():
    texts = ['"Éa水"', '"éa"', '"É1"']
    schema = text(pattern=r"^\p{Lu}[\p{Ll}\p{Script=Han}]+$")
    assert try_out(schema, texts)["matches"] == [True, False, False]


def test_a_set_of_listed_values_has_none_twice():
    schema = {"$defs": {"e": {"enum": ["a", "b", 3, "a"]}}, "items": {"$ref": "#/$defs/e"}}
    schema |= {"uniqueItems": True, "minItems": 1, "maxItems": 2}
    lists = [list(items) for n in range(4) for items in itertools.product(["a", "b", 3], repeat=n)]
    result = try_out(schema, [json.dumps(items) for items in lists])
    assert result["matches"] == [validator(schema).is_valid(items) for items in lists]


def test_older_and_openapi_words():
    schema = {"items": [text(nullable=True)], "additionalItems": {"type": "integer"}}
    texts = ["[null, 1]", '["a"]', "[1]", '["a", null]']
    assert try_out(schema, texts)["matches"] == [True, True, False, False]
    schema = {"minimum": 1, "exclusiveMinimum": True, "maximum": 2, "exclusiveMaximum": False}
    assert try_out(schema, ["1", "1.5", "2"])["matches"] == [False, True, True]


def test_a_listed_value_need_not_have_its_formats_usual_form():
    assert try_out(text(format="ipv6", enum=["::1"]), ['"::1"'], strict=False)["matches"] == [True]


def test_broken_json_does_not_match():
    texts = [
        "",
        "01",
        "1.",
        "-",
        "+1",
        "nul",
        '"\n"',
        r'"\x"',
        r'"\ud800"',
        "[1,]",
        '{"a"}',
        "{,}",
        "1 ",
    ]
    assert not any(try_out({}, [*texts, "[" + " " * 50 + "]"])["matches"])


@pytest.mark.parametrize("seed", range(40))
def test_bounds_are_exact(seed):
    chance = random.Random(seed)
    points = [0, 1, 9, 10, 99, 100, 101, 0.5, 0.25, 0.1, 9.99, 12345.678, 1e-9, 1e14, 2**53 + 1]
    least, most = sorted(chance.choice(points) * chance.choice([1, 1, -1]) for _ in "ab")
    schema = {"type": chance.choice(["integer", "number"])}
    schema[chance.choice(["minimum", "exclusiveMinimum", "title"])] = least
    schema[chance.choice(["maximum", "exclusiveMaximum"])] = most
    near = [
        bound + step for bound in (least, most, 0) for step in (-10, -1, -0.125, 0, 0.125, 1, 10)
    ]
    texts = [f"{n:.9f}".rstrip("0").rstrip(".") if abs(n) < 1e5 else str(int(n)) for n in near]
    texts = [number for number in texts if number != "-0"]
    expected = [validator(schema).is_valid(json.loads(number)) for number in texts]
    result = try_out(schema, texts, 100)
    assert result.get("matches", [False] * len(texts)) == expected, (schema, texts)
    for sample in result.get("samples", []):
        validator(schema).validate(json.loads(sample))


def test_a_long_counted_text_outlasts_the_matchers_memory():
    schema = {"items": record(a=text(minLength=5000, maxLength=5001))}
    texts = [json.dumps([{"a": "é" * n}] * 2, ensure_ascii=False) for n in (4999, 5000, 5001, 5002)]
    assert try_out(schema, texts)["matches"] == [False, True, True, False]


def test_a_schema_that_explodes_is_given_up():
    twins = {"anyOf": [{"items": {"$ref": "#"}, "maxItems": n} for n in (5, 6, 7)]}
    assert try_out(twins, ["[" * 40])["gave_up"]
    assert try_out(text(pattern="^(?:a?){1000000}$"), ['"a"'])["gave_up"]
    pairs = {"allOf": [{"properties": {"a": {"anyOf": [{"minimum": 1}] * 200}}}]}
    for _ in range(4):
        pairs = {"properties": {"x": pairs}, "anyOf": [{"required": ["x"]}] * 40}
    assert "too large" in try_out(pairs)["error"]
