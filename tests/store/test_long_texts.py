"""Long texts are stored in shared pieces, and come back whole by every way."""

import json
import random

import pytest
from builders import traffic
from builders.records import called, chatml, hermes, record, reply, result, tool, user

import forensics
from forensics.store import exchanges
from forensics.store.tables import PIECE_LENGTH

TOOLS = [tool("write", text="string"), tool("read", path="string"), tool("list_all")]


def words(length, seed=0):
    return "".join(random.Random(seed).choices('abcdé漢😀 \n"\\', k=length))


def writing(text, messages="Write it.", tools=TOOLS):
    call = ("write", {"text": text})
    return record(
        traffic.DEPLOYMENT,
        messages,
        tools,
        prompt=chatml(messages, tools),
        raw_output=hermes(*call),
        response=reply(call),
    )


@pytest.mark.parametrize("length", [0, PIECE_LENGTH - 1, PIECE_LENGTH, 3 * PIECE_LENGTH + 5])
def test_a_text_of_any_length_comes_back_as_it_was(length):
    one = writing(words(length), words(length, 1)) | {"prompt": words(length, 2)}
    case = forensics.load([one])
    stored = case.show(1).record
    assert {key: stored[key] for key in one} == one
    (row,) = case.sql("FROM exchanges").itertuples()
    assert (row.prompt, row.raw_output) == (one["prompt"], one["raw_output"])
    assert json.loads(row.rest)["response"] == one["response"]
    assert [json.loads(body) for body in case.sql("FROM messages").body] == [user(words(length, 1))]
    assert [json.loads(one) for one in case.sql("FROM calls").arguments] == [
        {"text": words(length)}
    ] * 2
    assert case.verdicts().delivered[0][0]["arguments"] == {"text": words(length)}


def test_the_shared_start_of_a_conversations_prompts_is_stored_once():
    messages, turns = [user(words(20 * PIECE_LENGTH))], []
    for turn in range(10):
        turns.append(writing(str(turn), list(messages)))
        messages += [called(("write", {"text": str(turn)})), result("Written.")]
    case = forensics.load(turns)
    assert list(case.sql("FROM exchanges ORDER BY exchange").prompt) == [t["prompt"] for t in turns]
    stored = case.sql("SELECT sum(len(body)) AS n FROM pieces").n[0]
    assert stored < 50 * PIECE_LENGTH  # the prompt's and the message's


def test_tools_in_another_order_are_stored_once_and_keep_their_order():
    lists = [TOOLS, TOOLS[::-1]]
    case = forensics.load([writing("a", tools=one) for one in lists])
    assert len(case.sql("FROM tool_definitions")) == 3
    assert [case.show(key).record["request"]["tools"] for key in (1, 2)] == lists
    bodies = case.sql("FROM exchanges JOIN tool_lists USING (tools_key) ORDER BY exchange").body
    assert list(map(json.loads, bodies)) == lists


@pytest.mark.parametrize(
    "place", [100, PIECE_LENGTH - 3, 2 * PIECE_LENGTH - 3, 2 * PIECE_LENGTH + 9]
)
def test_a_search_finds_text_across_two_pieces(place):
    filler = "-" * (2 * PIECE_LENGTH + 100)
    texts = [filler[:place] + "Needle" + filler[place:], filler]
    case = forensics.load([{"id": str(n), "raw_output": text} for n, text in enumerate(texts)])
    explorer = case.explore()
    explorer.filter(text="needle", outcome=None)
    assert list(explorer.selection.id) == ["0"]


def test_pages_are_bounded_by_bytes(monkeypatch):
    case = forensics.load([writing(words(20_000, seed)) for seed in range(6)])
    monkeypatch.setattr(exchanges, "PAGE_BYTES", 80_000)
    assert exchanges.pages_in(case._database, range(1, 7)) == [[1, 2], [3, 4], [5, 6]]
