"""Berkeley Function Calling Leaderboard results, joined by id with its questions and answers."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from forensics.domain.errors import BadRecord
from forensics.domain.exchange import Json
from forensics.readers.entry import (
    as_object,
    completion,
    note,
    objects,
    parse_json,
    present,
    tool_call,
)

LOCAL_TOKEN_LIMIT = 4096
_TYPES = {
    "dict": "object", "HashMap": "object", "Hashtable": "object",
    "tuple": "array", "list": "array", "Array": "array", "ArrayList": "array", "Queue": "array", "Stack": "array",
    "float": "number", "double": "number", "long": "integer", "short": "integer", "byte": "integer", "Bigint": "integer",
    "String": "string", "char": "string", "Boolean": "boolean", "bool": "boolean",
}  # fmt: skip


def is_result(item: Json) -> bool:
    return "id" in item and "result" in item and not item.keys() - _RESULT_KEYS


_RESULT_KEYS = {
    "id",
    "result",
    "input_token_count",
    "output_token_count",
    "latency",
    "reasoning_content",
    "inference_log",
    "traceback",
}


def is_reference(item: Json) -> bool:
    """A row of a question file or an answer file."""
    return "id" in item and (
        "ground_truth" in item
        or ("question" in item and ("function" in item or "involved_classes" in item))
    )


@lru_cache(maxsize=2)
def _references(paths: tuple[tuple[str, float], ...]) -> dict[str, Json]:
    rows: dict[str, Json] = {}
    for path, _ in paths:
        for line in Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf").split(b"\n"):
            try:
                row = as_object(parse_json(line))
            except BadRecord:
                continue
            rows.setdefault(str(row.get("id")), {}).update(row)
    return rows


def references(paths: Sequence[str]) -> dict[str, Json]:
    return _references(tuple((path, Path(path).stat().st_mtime) for path in paths))


def run_name(path: Path) -> str:
    """The folder after `result/`, or else the file's own."""
    folders = path.resolve().parts[:-1]
    later = [
        folders[i + 1]
        for i, name in enumerate(folders[:-1])
        if name == "result" and len(folders) - i <= 3
    ]
    return later[-1] if later else folders[-1]


def read_result(item: Json, run: str, known: dict[str, Json]) -> Iterator[Json]:
    result, row = item["result"], known.get(str(item["id"]), {})
    if isinstance(result, list) and any(isinstance(one, list) for one in result):
        raise BadRecord("multi-turn BFCL results are not read; load the single-turn categories")
    functions = [
        function | {"parameters": _schema(function.get("parameters"))}
        for function in objects(row.get("function"))
    ]
    turns = row.get("question") or [[]]
    request = (
        {
            "messages": objects(turns[0]),
            "tools": [{"type": "function", "function": f} for f in functions],
        }
        if functions
        else {}
    )
    record: Json = {
        "id": item["id"],
        "deployment": {"name": run, "model": run.removesuffix("-FC").replace("_", "/", 1)},
        "request": request,
    }
    tokens = (item.get("input_token_count"), item.get("output_token_count"))
    if isinstance(result, list):
        # API models get names with their dots replaced.
        names = {str(f.get("name")).replace(".", "_"): f.get("name") for f in functions}
        calls = [
            tool_call(None, names.get(name, name), given)
            for one in objects(result)
            for name, given in one.items()
        ]
        record["response"] = completion({"tool_calls": calls}, None, tokens)
    elif str(result).startswith("Error during inference"):
        record["error"] = {"message": result}
    else:
        thinking = (
            f"<think>\n{item['reasoning_content']}\n</think>\n\n"
            if item.get("reasoning_content")
            else ""
        )
        record["raw_output"] = thinking + str(result)
        record["capture"] = present(completion_tokens=tokens[1])
        if isinstance(tokens[1], int):
            request["max_tokens"] = LOCAL_TOKEN_LIMIT
            record["raw_finish_reason"] = "length" if tokens[1] == LOCAL_TOKEN_LIMIT else "stop"
    if "irrelevance" in str(item["id"]):
        record["expected"] = {"calls": []}
    elif truth := objects(row.get("ground_truth")):
        due = [
            {"name": name, "arguments": _allowed(given)}
            for one in truth
            for name, given in one.items()
        ]
        record["expected"] = {"calls": due, "strings": "loose"}
    if not functions:
        note(
            record,
            "notes",
            "BFCL's question file was not given beside the results, so tools and answers are"
            " unknown.",
        )
    note(record, "lacks", "sampling")
    yield record


def _schema(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    converted = {key: value for key, value in schema.items() if key != "optional"}
    if isinstance(kind := converted.pop("type", None), str) and kind not in ("any", ""):
        converted = {"type": _TYPES.get(kind, kind), **converted}
    if isinstance(properties := schema.get("properties"), dict):
        converted["properties"] = {name: _schema(inner) for name, inner in properties.items()}
    return converted | present(items=_schema(schema.get("items")))


def _allowed(value: Any) -> Any:
    """Each key of a ground truth lists its allowed values; `""` means that it may be left out."""
    if isinstance(value, list):
        return [_allowed(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: (
            {"$one_of": _allowed(options), "$optional": "" in options}
            if isinstance(options, list)
            else options
        )
        for key, options in value.items()
    }
