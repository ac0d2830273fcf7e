"""Schemas, each with values that its rule must let a model write."""

from functools import reduce


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def text(**keywords):
    return {"type": "string", **keywords}


INTEGER, NULL = {"type": "integer"}, {"type": "null"}
TREE = {
    "properties": {"v": INTEGER, "kids": {"items": {"$ref": "#"}, "maxItems": 2}},
    "required": ["v"],
}
PETS = {
    "cat": record(kind={"const": "cat"}),
    "a/b c": record(kind={"enum": ["dog", "fox"]}, n=NULL),
}
CAT, DOG = {"$ref": "#/$defs/cat"}, {"$ref": "#/$defs/a~1b%20c"}

CASES = {
    "anything": ({}, [None, True, -1.5e-7, 'é\n"\\🙂\0', [], {"a": [1, {"b": {}}]}]),
    "annotations": ({"title": "t", "x-own": {"not": 1}, "type": "boolean"}, [True, False]),
    "types": ({"type": ["integer", "null", "string"]}, [0, -12, 2**53, None, ""]),
    "lengths": (text(minLength=2, maxLength=3), ["ab", "水🙂\t"]),
    "enum": ({"enum": ["a", 'q"', "水", 0.1, None, [1, 2], {"a": 1}]}, ["a", 'q"', 0.1, None]),
    "enum of a type": (INTEGER | {"format": "int32", "enum": [1, 1.5, "2", 3.0]}, [1, 3.0]),
    "optional members": (
        {"properties": {"a": INTEGER, 'b"': NULL, "c": NULL, "no": False}, "required": ['b"']},
        [{'b"': None}, {"a": 1, 'b"': None, "c": None}],
    ),
    "no required member": ({"properties": {"a": NULL, "b": NULL}}, [{}, {"b": None}]),
    "at least one": ({"properties": {"a": NULL, "b": NULL}, "minProperties": 1}, [{"b": None}]),
    "unlisted member": ({"required": ["a"], "additionalProperties": INTEGER}, [{"a": 1}]),
    "closed": ({"type": "object", "additionalProperties": False}, [{}]),
    "map": (
        {"additionalProperties": NULL, "propertyNames": {"pattern": "^k"}, "maxProperties": 2},
        [{}, {"k1": None, "k": None}],
    ),
    "list": ({"items": NULL, "minItems": 2, "maxItems": 3}, [[None] * 2, [None] * 3]),
    "empty list": ({"type": "array", "maxItems": 0}, [[]]),
    "tuple": ({"prefixItems": [NULL, INTEGER], "items": False, "minItems": 1}, [[None], [None, 1]]),
    "long tuple": ({"prefixItems": [NULL], "items": INTEGER, "minItems": 3}, [[None, 1, 2, 3]]),
    "cut tuple": ({"prefixItems": [NULL, NULL, NULL], "maxItems": 2}, [[], [None, None]]),
    "recursion": (TREE, [{"v": 1, "kids": [{"v": 2, "kids": [{"v": 3}]}]}]),
    "idle recursion": ({"anyOf": [{"$ref": "#"}, NULL]}, []),
    "any of": ({"type": "integer", "anyOf": [{"maximum": -5}, {"minimum": 5}]}, [-5, 70]),
    "one of": ({"$defs": PETS, "oneOf": [CAT, DOG, NULL]}, [{"kind": "fox", "n": None}, None]),
    "a tag with a default": (
        {"$defs": {"a": record(k={"const": "a"}, inner={"$ref": "#"}) | {"required": []},
                   "b": record(k={"const": "b"}) | {"required": []}},
         "oneOf": [{"$ref": "#/$defs/a"}, {"$ref": "#/$defs/b"}],
         "discriminator": {"propertyName": "k"}},
        [{"k": "a", "inner": {"k": "b"}}],
    ),
    "all of": (
        {"allOf": [record(a={"type": "number", "maximum": 9}), record(a=INTEGER, b=NULL)]},
        [{"a": -3, "b": None}],
    ),
    "two references": (
        {"$defs": {"a": {"minimum": 1}, "b": {"minimum": 3, "maximum": 4}}, "type": "integer",
         "allOf": [{"$ref": "#/$defs/a"}, {"$ref": "#/$defs/b"}]},
        [3, 4],
    ),
    "anchored": (text(pattern=r"^(?:[A-C]\d{2,3}|x+?y*)\.[^a-z\s]?$"), ["B123.", "xxy.水"]),
    "unanchored": (text(pattern=r'^a|b"\\|[\-\]]$'), ["a..", '.b"\\.', "..]"]),
    "wide ranges": (text(pattern="^[\x01-\t\u07f0-\u4e05\ufff0-🙂]{3}$"), ["\t一🙂"]),
    "ambiguous": (text(pattern="^(a*)*(a|aa)*a{0,40}$"), ["a" * 300]),
    "date": (text(format="date"), ["2024-02-29", "2000-02-29", "1999-12-31"]),
    "date-time": (text(format="date-time", minLength=1), ["2026-01-31T23:59:00.5+01:00"]),
    "time": (text(format="time"), ["08:00:00Z"]),
    "duration": (text(format="duration"), ["P1Y2M3DT4H", "PT5S", "P2W"]),
    "email": (text(format="email"), ["a.b+c@mail.example.org"]),
    "hostname": (text(format="hostname"), ["a-b.example"]),
    "ipv4": (text(format="ipv4"), ["192.0.2.255"]),
    "ipv6": (text(format="ipv6"), ["2001:db8:0:0:0:0:0:1"]),
    "uri": (text(format="uri", maxLength=2083), ["https://example.org:8080/a%20b?c=d#e"]),
    "uuid": (text(format="uuid"), ["123e4567-e89b-12d3-a456-426614174000"]),
    "a format of a number": ({"type": "integer", "format": "int64", "multipleOf": 1}, [7]),
    "uuid4": (text(format="uuid4"), ["123e4567-e89b-42d3-a456-426614174000"]),
    "path": (text(format="path", maxLength=9), ["a/b c.txt"]),
    "a short format": (text(format="ipv4", minLength=8, maxLength=9), ["10.0.0.1"]),
    "a sifted enum": (
        {"enum": ["a", "bc", 4, 5, 0.5, None], "minLength": 2, "multipleOf": 2}, ["bc", 4, None]
    ),
    "patterned names": ({"patternProperties": {"^x": INTEGER}}, [{}, {"x1": 1}]),
    "a set of one": ({"uniqueItems": True, "maxItems": 1}, [[1]]),
}  # fmt: skip

# Each with its cause, a valid value, and one that what is left of the schema still rules out.
UNENFORCED = [
    *(
        (INTEGER | {name: {"const": 2}}, f'"{name}" at # cannot', 1, "a")
        for name in ("not", "if", "contains")
    ),
    (
        record(a={"items": INTEGER | {"multipleOf": 12345}}),
        '"multipleOf" at #/properties/a/items',
        {"a": [0]},
        {"a": [0.5]},
    ),
    (
        {"$defs": {"d": {"uniqueItems": True, "items": text()}}, "$ref": "#/$defs/d"},
        '"uniqueItems" at #/$defs/d ',
        ["a", "b"],
        [1],
    ),
    ({"oneOf": [INTEGER, {"type": "number"}]}, '"oneOf"', 0.5, "a"),
    ({"oneOf": [record(a=NULL), record(b=NULL)]}, '"oneOf"', {"b": None}, {}),
    ({"allOf": [text(pattern="^a"), text(pattern="b$")]}, '"allOf"', "ab", "b"),
    (
        {"allOf": [record(a=NULL) | {"additionalProperties": INTEGER}, record(b=INTEGER)]},
        '"allOf"',
        {"a": None, "b": 1},
        {"a": None},
    ),
    (INTEGER | {"$ref": "https://example.org/schema"}, '"$ref"', 1, "a"),
    (
        record(a=text(format="date"), b={"$ref": "date"}),
        '"$ref"',
        {"a": "2024-01-01", "b": 1},
        {"a": "", "b": 1},
    ),
    ({"enum": [[1], [1, 2]], "minItems": 2}, '"enum"', [1, 2], [2, 1]),
    ({"minProperties": 2}, '"minProperties"', {"a": 1, "b": 2}, {}),
    (
        {"patternProperties": {"^a": NULL, "^b": INTEGER}, "additionalProperties": False},
        '"patternProperties"',
        {"a": None, "b": 1},
        {"a": 1},
    ),
    (
        text(format="regex", maxLength=2),
        '"format" at # cannot be enforced for "regex"',
        "a*",
        "abc",
    ),
    (text(pattern="^[ab]+$", maxLength=10**6), '"maxLength"', "ab", "c"),
    *(
        (text(pattern=p), '"pattern"', "ab", "ac")
        for p in (r"^a(?<!x)b$", r"\bab\b", "^(?:a(?!x))b$", r"^(?!a\b)ab$")
    ),
    *(
        (text(pattern=p, maxLength=2), '"pattern"', "aa", "aaa")
        for p in (r"(a)\1", "(?i)A", "(a", "a)", "[b-a]", "a{2,1}", "*", "a$b", "[", r"\p{No such}")
    ),
]

REFUSED = [
    ({"$ref": "#/nowhere"}, '"$ref"'),
    ({"multipleOf": 0}, '"multipleOf" at # must be a number above 0'),
    ({"enum": ["a"], "minLength": 2}, "no answer can satisfy it"),
    ({"type": "text"}, '"type" at # must name'),
    ({"minItems": -1}, '"minItems" at # must be a whole number'),
    (record(a=5), "#/properties/a must be an object"),
    ({"type": "integer", "minimum": 1.2, "maximum": 1.8}, "no answer can satisfy it"),
    (record(a={"$ref": "#"}), "no answer can satisfy it"),
    ({"allOf": [{"$ref": "#"}, NULL]}, "no answer can satisfy it"),
    (text(format="uuid", maxLength=35), "no answer can satisfy it"),
    (reduce(lambda inner, _: {"items": inner}, range(200), NULL), "nested too deeply"),
]
