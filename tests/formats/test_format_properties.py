"""For every format: written calls read back equal, and no text makes a reader raise or hang."""

import random
import re
import time

import pytest

from forensics.domain.exchange import Call
from forensics.domain.json_values import decode_at, same
from forensics.formats.catalogue import FORMATS
from forensics.formats.output_reader import read
from forensics.formats.unmarked_calls import stripped_calls, unmarked_calls

every_format = pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)

PIECES = [
    *"ab Z9_-.,:;=(){}[]'\"\\/&<>#%\n\t",
    *("null", "true", "12", "3.5", "서울", "é", "🌊", "</b>", "<think>", "```", "\\n", "  "),
]
NAMES = ["find", "get_tide", "crm.look-up", "mcp__files__read", "f2"]
KEYS = ["a", "harbour", "max_depth", "from", "Name", "x1"]


def random_value(rng, depth=0):
    """A value, and a schema that gives its type."""
    kind = rng.choice(
        ["string", "string", "integer", "number", "boolean", "null", "array", "object"][
            : 8 - 2 * (depth > 1)
        ]
    )
    if kind == "object":
        return random_object(rng, depth + 1)
    if kind == "array":
        item, schema = random_value(rng, depth + 1)
        return [item] * rng.randrange(3), {"type": "array", "items": schema}
    values = {
        "string": "".join(rng.choices(PIECES, k=rng.randrange(8))),
        "integer": rng.randint(-(10**12), 10**12),
        "number": rng.uniform(-1, 1) * 10 ** rng.randint(-8, 8),
        "boolean": rng.random() < 0.5,
        "null": None,
    }
    return values[kind], {"type": kind}


def random_object(rng, depth=0):
    pairs = {key: random_value(rng, depth) for key in rng.sample(KEYS, rng.randrange(4))}
    schema = {"type": "object", "properties": {key: pair[1] for key, pair in pairs.items()}}
    return {key: pair[0] for key, pair in pairs.items()}, schema


def random_calls(rng):
    made = {name: random_object(rng) for name in rng.sample(NAMES, rng.randint(1, 3))}
    calls = [Call(name, arguments) for name, (arguments, _) in made.items()]
    return calls, {name: schema for name, (_, schema) in made.items()}


def mutated(rng, text, markers):
    for _ in range(rng.randint(1, 4)):
        start = rng.randrange(len(text) + 1)
        end = start + rng.choice([0, 1, 1, 3, 20])
        other = rng.choice(["", rng.choice(PIECES), rng.choice(markers), text[start:end] * 2])
        text = text[:start] + other + text[end:]
    return text


def read_within_bounds(text, format, schemas):
    reading = read(text, format, schemas)
    found = (*reading.calls, *reading.drafts, *reading.quoted)
    for attempt in (*found, *unmarked_calls(text, 0, schemas), *stripped_calls(text, schemas)):
        assert 0 <= attempt.start <= attempt.end <= len(text), text
        assert attempt.arguments is not None or attempt.defects, text
        assert all(0 <= one.start <= one.end <= len(text) for one in attempt.defects), text
    assert len(reading.content) <= len(text)
    return reading


@every_format
def test_written_calls_read_back_equal(format):
    rng = random.Random(format.name)
    opener, closer = format.thinking
    for _ in range(60):
        calls, schemas = random_calls(rng)
        before = rng.choice(["", "", f"{opener}Which tool?{closer}\n", "I will look.\n"])
        text = before + format.syntax.write(calls)
        got = read(text, format, schemas).calls
        assert [(one.name, one.defects) for one in got] == [(c.name, ()) for c in calls], text
        assert same([one.arguments for one in got], [c.arguments for c in calls]), text


@every_format
def test_no_prefix_raises_or_passes_for_a_call_that_was_not_written(format):
    rng = random.Random(format.name)
    for _ in range(2):
        calls, schemas = random_calls(rng)
        text = format.syntax.write(calls)
        for length in range(len(text)):
            reading = read_within_bounds(text[:length], format, schemas)
            for attempt, call in zip(reading.calls, calls, strict=False):
                assert attempt.defects or same(attempt.arguments, call.arguments), text[:length]


@every_format
def test_no_mutation_raises(format):
    rng = random.Random(format.name)
    markers = [*format.syntax.markers, *format.thinking]
    for _ in range(120):
        calls, schemas = random_calls(rng)
        text = mutated(rng, format.syntax.write(calls), markers)
        read_within_bounds(text, format, rng.choice([schemas, None]))


@every_format
def test_a_model_in_a_loop_does_not_make_a_reader_hang(format):
    text = format.syntax.write([Call("find", {"a": "x", "b": [{"c": 1}]})])
    cuts = range(1, len(text), max(1, len(text) // 5))
    loops = [text[:cut] * (30_000 // cut) for cut in cuts]
    loops += [text[:cut] + filler * 30_000 for cut in cuts for filler in " [a"]
    for loop in loops:
        begun = time.process_time()
        read_within_bounds(loop, format, {"find": {}})
        assert time.process_time() - begun < 1, loop[:200]


@every_format
def test_each_match_of_a_signature_has_one_of_its_starts(format):
    call = Call("get_tide", {"harbour": "Brest"})
    declared = 'declaration:get_tide{description:<|"|> declaration:get_tide{description:<escape>'
    texts = [one.syntax.write([call]) for one in FORMATS] + [declared, "namespace functions {"]
    matches = [hit[0] for text in texts for hit in re.finditer(format.syntax.signature, text)]
    assert matches
    assert all(match.startswith(format.syntax.signature_starts) for match in matches)
    assert all(format.syntax.signature_starts)


def test_what_cannot_be_stored_is_replaced_as_json_is_read():
    text = r'{"a": [1e999, 1.5, %s.0], "b": "\ud83c"} and more' % ("9" * 400)
    assert decode_at(text, 0)[0] == {"a": [None, 1.5, None], "b": "\ufffd"}
