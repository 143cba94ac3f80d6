"""Whatever the quick check passes, jsonschema passes."""

import json

import jsonschema
from hypothesis import given, settings
from hypothesis import strategies as st

from forensics.schemas.quick_check import quick_check

TYPES = st.sampled_from(
    ["string", "integer", "number", "boolean", "null", "array", "object", "dict"]
)
KEYS = st.sampled_from("ab")
SCALARS = st.sampled_from([None, True, False, 0, 1, 1.0, 1.5, -1, 2**70, "", "a", "é😀", "1"])
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=5
)


def schemas(inner):
    keywords = {
        "type": TYPES | st.lists(TYPES, max_size=2),
        "properties": st.dictionaries(KEYS, inner),
        "required": st.lists(KEYS, max_size=2) | st.booleans(),
        "enum": st.lists(VALUES, max_size=3),
        "const": VALUES,
        "format": st.just("date"),
        "uniqueItems": st.booleans(),
        **dict.fromkeys(["items", "additionalProperties", "not", "contains"], inner),
        **dict.fromkeys(["anyOf", "oneOf", "prefixItems"], st.lists(inner, max_size=2)),
        **dict.fromkeys(["minimum", "exclusiveMaximum", "maxLength", "minItems"], SCALARS),
    }
    pairs = st.sampled_from(list(keywords)).flatmap(lambda k: st.tuples(st.just(k), keywords[k]))
    return st.lists(pairs, min_size=1, max_size=2).map(dict)


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(st.recursive(st.just({}), schemas, max_leaves=4), st.lists(VALUES, max_size=6))
def test_it_is_never_more_lenient(schema, values):
    if check := quick_check(schema, json.dumps(schema)):
        jsonschema.Draft202012Validator.check_schema(schema)
        for value in filter(check, values):
            jsonschema.Draft202012Validator(schema).validate(value)


def test_it_takes_plain_schemas_only():
    def takes(schema):
        return quick_check(schema, json.dumps(schema)) is not None

    assert takes({"type": "object", "properties": {"n": {"type": "integer"}}})
    assert not takes({"properties": {"n": {"$ref": "#"}}})
    assert not takes({"properties": {"n": {"pattern": "^(a+)+$"}}})
    assert not takes({"type": "dict"})
