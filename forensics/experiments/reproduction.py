"""A finding's smallest example, with its text replaced, for an engine's bug tracker."""

import json
import random
import re
from collections.abc import Iterator
from copy import deepcopy
from itertools import accumulate
from typing import Any

from forensics.attribution.judge import judge
from forensics.domain.errors import ForensicsError
from forensics.domain.exchange import Json
from forensics.domain.finding import Finding
from forensics.domain.quoting import as_json
from forensics.domain.secrets import mask
from forensics.domain.values import leaves
from forensics.domain.verdict import Verdict
from forensics.formats.catalogue import FORMATS
from forensics.formats.reading import END_OF_TURN
from forensics.readers.record import DEPLOYMENT_FIELDS, to_exchange
from forensics.readers.servers.log import SAMPLING_FIELDS
from forensics.store.database import Database
from forensics.store.records import each_record

_KEPT = (
    "deployment",
    "request",
    "prompt",
    "raw_output",
    "raw_chunks",
    "raw_finish_reason",
    "response",
    "error",
    "expected",
    "tool_results",
)
_REQUEST = (
    "messages",
    "tools",
    "tool_choice",
    "stream",
    "response_format",
    "parallel_tool_calls",
    "chat_template_kwargs",
    "repeat_penalty",
    "dry_multiplier",
    *SAMPLING_FIELDS,
)
_STRUCTURE = ("role", "type", "finish_reason", "raw_finish_reason", "tool_choice", "strings")
_SYNTAX = (
    "name arguments parameters function functions true false null True False None json string call"
    " to type text system user assistant tool model analysis commentary final thought"
)
# What the mechanisms look for in an error. These words say nothing about anyone.
_ERROR_WORDS = (
    "error parsing failed parse input at pos raw err context length maximum tokens max template"
    " jinja Jinja Exception schema grammar timed out timeout rate limit unavailable connection"
    " unexpected keyword argument required validation is field not found no such parser id must be"
    " with a of 9 400 404 422 429 500 502 503 504 Unterminated Expecting"
)
_PIECE = re.compile(r"\\u[0-9a-fA-F]{4}|\\+[nrtbf]|[^\W\d_]+|\d+|[^\x00-\x7f]")
_TRIES = 10


class _Scrambler:
    """Each word becomes a random one of the same length and kind, the same one everywhere."""

    def __init__(self, public: str) -> None:
        self._words = {piece: piece for piece in _PIECE.findall(public)}
        self._random = random.Random(0)

    def text(self, text: str) -> str:
        return _PIECE.sub(lambda found: self._word(found[0]), text)

    def _word(self, word: str) -> str:
        if word.startswith("\\"):
            return "\\u00e9" if word[1] == "u" else word
        if word not in self._words:
            self._words[word] = "".join(map(self._character, word))
        return self._words[word]

    def _character(self, character: str) -> str:
        if not character.isascii():
            return "é"
        letter = self._random.choice("123456789" if character.isdigit() else "acdeghiklmopsvwz")
        return letter.upper() if character.isupper() else letter

    def value(self, value: Any, is_argument: bool = False) -> Any:
        if isinstance(value, dict):
            return {
                self.text(key) if is_argument else key: (
                    item
                    if key in _STRUCTURE and not is_argument and isinstance(item, str)
                    else self.value(item, is_argument or key == "arguments")
                )
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.value(item, is_argument) for item in value]
        if is_argument and isinstance(value, int | float) and not isinstance(value, bool):
            return json.loads(
                re.sub(r"\d+", lambda found: self._word(found[0]), as_json(value).partition("e")[0])
            )
        return self.text(value) if isinstance(value, str) else value


def _essentials(record: Json) -> Json:
    kept = {key: deepcopy(record[key]) for key in _KEPT if record.get(key) is not None}
    kept["deployment"] = {
        k: v for k, v in record["deployment"].items() if k in DEPLOYMENT_FIELDS[1:]
    }
    kept["request"] = {k: v for k, v in kept.get("request", {}).items() if k in _REQUEST}
    if response := kept.get("response"):
        choices = [
            {k: v for k, v in c.items() if k in ("message", "finish_reason", "stop_reason")}
            for c in response.get("choices", ())
        ]
        kept["response"] = {
            "choices": choices[:1],
            "usage": {k: v for k, v in (response.get("usage") or {}).items() if isinstance(v, int)},
        }
    return kept


def _smaller(record: Json) -> Iterator[Json]:
    """The record, less one thing."""
    places = [
        ("prompt",),
        ("expected",),
        ("tool_results",),
        ("deployment", "reference_template"),
        ("deployment", "chat_template"),
        ("deployment", "generation_config"),
    ]
    request = record["request"]
    lists = [
        (key, len(request[key])) for key in ("messages", "tools") if len(request.get(key) or ()) > 1
    ]
    described = [
        path
        for path, _ in leaves(request.get("tools"), ("request", "tools"))
        if path[-1] == "description"
    ]
    for path in (
        *places,
        *(("request", key, index) for key, size in lists for index in range(size)),
        *described,
    ):
        copy = holder = deepcopy(record)
        for step in path[:-1]:
            holder = holder[step]  # type: ignore[index]
        if isinstance(path[-1], int) or path[-1] in holder:
            del holder[path[-1]]  # type: ignore[arg-type]
            yield copy


def _replaced(record: Json) -> Json:
    tools = [
        (path, value)
        for path, value in leaves(record["request"].get("tools"))
        if path[-1:] != ("description",)
    ]
    markers = [
        marker for format in FORMATS for marker in (*format.syntax.markers, *format.thinking)
    ]
    templates = [
        record["deployment"].get(key) or "" for key in ("chat_template", "reference_template")
    ]
    tokens = re.findall(r"<[|｜][\w▁]+[|｜]>", " ".join(templates))
    declared = [
        str(step)
        for path, value in tools
        for step in (*(s for s in path if isinstance(s, str)), value)
    ]
    scrambler = _Scrambler(
        " ".join([_SYNTAX, _ERROR_WORDS, *markers, *END_OF_TURN, *tokens, *declared])
    )
    result = {
        key: value if key == "deployment" else scrambler.value({key: value})[key]
        for key, value in record.items()
    }
    if (chunks := record.get("raw_chunks")) and "raw_output" in result:
        ends = list(accumulate(map(len, chunks)))
        result["raw_chunks"] = [
            result["raw_output"][a:b] for a, b in zip([0, *ends], ends, strict=False)
        ]
    return result


def reproduce(database: Database, finding: Finding) -> tuple[Json, Verdict]:
    """The record, and its verdict, which has the finding's mechanism."""

    def holds(record: Json) -> bool:
        return judge(to_exchange(record)).mechanism == finding.mechanism

    smallest = database.query(
        """SELECT exchange FROM verdicts JOIN exchanges USING (exchange) WHERE deployment = ? AND mechanism = ?
           ORDER BY len(message_keys), length(rest) + coalesce(length(raw_output), 0), exchange LIMIT ?""",
        [finding.deployment, finding.mechanism, _TRIES],
    )
    for _, logged in each_record(database, (row["exchange"] for row in smallest)):
        record = _replaced(_essentials(logged))
        if holds(record):
            while smaller := next(filter(holds, _smaller(record)), None):
                record = smaller
            return record, judge(to_exchange(record))
    raise ForensicsError(
        f"No example of finding {finding.rank} keeps its verdict once its text is replaced, so the"
        " verdict rests on the text itself. Look at it with `forensics show`, and write the report"
        " by hand."
    )


def as_markdown(finding: Finding, record: Json, verdict: Verdict, more: str = "") -> str:
    def block(text: str, language: str) -> str:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
        return f"{fence}{language}\n{text}\n{fence}"

    deployment = {
        key: value for key, value in record["deployment"].items() if not key.endswith("template")
    }
    parts = [
        f"## {finding.diagnosis}",
        (
            f"Seen in {finding.rate} exchanges. The conversation's words and values below are"
            " replaced; tool names and schemas are real. The replaced record was judged again and"
            f" gives the same mechanism, `{verdict.mechanism}`."
        ),
        "### Set-up",
        block(json.dumps(deployment, indent=1, ensure_ascii=False), "json"),
        *(
            ["### What the model wrote", block(record["raw_output"], "text")]
            if "raw_output" in record
            else []
        ),
        "### What went wrong",
        block("\n".join(evidence.text for evidence in verdict.evidence), "text"),
        "### The whole exchange",
        block(as_json(record), "json"),
        "Save that as `exchange.jsonl`, then run:",
        block(f"forensics verdicts exchange.jsonl{more}", "sh"),
    ]
    return mask("\n\n".join(parts)) + "\n"
