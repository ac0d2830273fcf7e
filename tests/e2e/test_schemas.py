"""A schema's rule allows only what the jsonschema package holds valid, and the usual such texts."""

import json
import random
import subprocess

import pytest
from jsonschema import Draft202012Validator
from programs import BUILD
from schemas import CASES, REFUSED, record, text


def try_out(schema, texts=(), n_samples=0):
    request = json.dumps({"schema": schema, "texts": texts, "n_samples": n_samples})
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
def test_what_cannot_be_enforced_is_named(schema, cause):
    assert cause in try_out(schema)["error"]


def test_older_and_openapi_words():
    schema = {"items": [text(nullable=True)], "additionalItems": {"type": "integer"}}
    texts = ["[null, 1]", '["a"]', "[1]", '["a", null]']
    assert try_out(schema, texts)["matches"] == [True, True, False, False]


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
