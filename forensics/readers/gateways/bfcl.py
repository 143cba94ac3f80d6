"""Berkeley Function Calling Leaderboard results, joined by id with its questions and answers."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from forensics.domain.exchange import Json
from forensics.readers.files.lines import Unreadable, read_lines
from forensics.readers.log_entry import (
    as_object,
    completion,
    function_tool,
    note,
    objects,
    present,
    tool_call,
)

LOCAL_TOKEN_LIMIT = 4096
_TYPES = {"dict": "object", "tuple": "array", "list": "array", "float": "number", "bool": "boolean"}
_PLACES = (
    ".", "questions", "possible_answer", "data", "data/possible_answer", "bfcl_eval/data",
    "bfcl_eval/data/possible_answer",
)  # fmt: skip
_DOC_FILES = {
    "GorillaFileSystem": "gorilla_file_system", "MathAPI": "math_api", "MessageAPI": "message_api",
    "TwitterAPI": "posting_api", "TicketAPI": "ticket_api", "TradingBot": "trading_bot",
    "TravelAPI": "travel_booking", "VehicleControlAPI": "vehicle_control",
    "WebSearchAPI": "web_search",
}  # fmt: skip
_SIGNS = ("input_token_count", "output_token_count", "latency", "inference_log", "traceback")
_QUESTION_ID = re.compile(r"[a-z_]+_[\d-]+")
# In these categories every argument is a string that holds source code in that language.
_OTHER_LANGUAGE = re.compile(r"(simple_)?(java|javascript)_")


def is_result(item: Json) -> bool:
    if "result" not in item or not isinstance(item["result"], str | list):
        return False
    if any(key in item for key in _SIGNS):
        return "id" in item and "messages" not in item
    return len(item) == 2 and _QUESTION_ID.fullmatch(str(item.get("id"))) is not None


def is_reference(item: Json) -> bool:
    """A row of a question file, an answer file or a class's function docs."""
    if item.keys() == {"name", "description", "parameters", "response"}:
        return True
    is_question = "question" in item and ("function" in item or "involved_classes" in item)
    return "id" in item and (is_question or "ground_truth" in item)


def references(result: Path | None, given: Sequence[str]) -> dict[str, Json]:
    """Each question with its answer, by id: from the files `given`, and those near the `result`."""
    paths = [*(_files_near(result) if result else ()), *given]
    return _references(tuple((path, Path(path).stat().st_mtime) for path in dict.fromkeys(paths)))


def _files_near(result: Path) -> list[str]:
    """The question and answer files have the result file's name, without `_result`."""
    name = re.sub(r"_result(\.json).*", r"\1", result.name)
    for folder in result.resolve().parents[:4] if name != result.name else ():
        found = [folder / place / name for place in _PLACES if (folder / place / name).is_file()]
        if found and all(path.parent.name == "possible_answer" for path in found):
            # The questions have a folder of their own. If there are several, we cannot choose.
            others = set(folder.glob(f"data/*/{glob.escape(name)}")) - set(found)
            found += others if len(others) == 1 else ()
        if found:
            return list(map(str, found))
    return []


@lru_cache(maxsize=2)
def _references(versions: tuple[tuple[str, float], ...]) -> dict[str, Json]:
    rows: dict[str, Json] = {}
    for path, _ in versions:
        for row in _rows(Path(path)):
            rows.setdefault(str(row.get("id")), {}).update(row)
    return rows


def _rows(path: Path) -> Iterator[Json]:
    with suppress(Unreadable):
        for _, line in read_lines(path):
            yield as_object(line.decode(errors="replace"))


def run_name(path: Path) -> str:
    """The model's folder. Since BFCL v4, a folder for the group of categories lies inside it."""
    folder = path.resolve().parent
    is_group = folder.name in ("non_live", "live", "multi_turn", "agentic", "format_sensitivity")
    return folder.parent.name if is_group else folder.name


def deployment(run: str) -> Json:
    return {"name": run, "model": run.removesuffix("-FC").replace("_", "/", 1)}


class FunctionDocs:
    """A multi-turn question names classes, and a file for each class describes its functions."""

    def __init__(self, result: Path | None, given: Sequence[str]) -> None:
        near = result.resolve().parents[:4] if result else ()
        folders = [folder / place for folder in near for place in _PLACES]
        folders += [folder for path in given for folder in Path(path).parents[:2]]
        self._folders = [folder / "multi_turn_func_doc" for folder in dict.fromkeys(folders)]
        self._tools: dict[str, list[Json]] = {}

    def tools(self, question: Json) -> list[Json] | None:
        """None unless every class is found, since a call to a missing one would look invented."""
        each = [self._of_class(str(name)) for name in question.get("involved_classes") or ()]
        return [tool for tools in each for tool in tools] if each and all(each) else None

    def _of_class(self, name: str) -> list[Json]:
        if name not in self._tools:
            paths = (folder / f"{_DOC_FILES[name]}.json" for folder in self._folders)
            path = next(filter(Path.is_file, paths), None) if name in _DOC_FILES else None
            self._tools[name] = [
                function_tool(row["name"], row.get("description"), _schema(row.get("parameters")))
                for row in (_rows(path) if path else ())
                if "name" in row
            ]
        return self._tools[name]


def read_result(item: Json, run: str, known: dict[str, Json]) -> Iterator[Json]:
    name = str(item["id"])
    row = known.get(name, {})
    functions = {str(function.get("name")): function for function in objects(row.get("function"))}
    record: Json = {
        "id": name,
        "deployment": deployment(run),
        "request": _request(name, row, functions),
    }
    _add_output(record, item, list(functions))
    if "irrelevance" in name:
        # BFCL passes an output that was cut before the model had decided anything.
        if record.get("raw_finish_reason") != "length":
            record["expected"] = {"calls": []}
    elif truth := objects(row.get("ground_truth")):
        record["expected"] = {"calls": _due(name, truth, functions), "strings": "loose"}
    if "question" not in row:
        note(record, "notes", "BFCL's question file was not given, so the tools are unknown.")
    note(record, "lacks", "sampling")
    yield record


def _request(name: str, row: Json, functions: dict[str, Json]) -> Json:
    if not row.get("question"):
        return {}
    convert = _schema_of_strings if _OTHER_LANGUAGE.match(name) else _schema
    tools = [
        function_tool(tool, function.get("description"), convert(function.get("parameters")))
        for tool, function in functions.items()
    ]
    return {"messages": objects(row["question"][0]), "tools": tools}


def _add_output(record: Json, item: Json, offered: list[str]) -> None:
    result, used = item["result"], item.get("output_token_count")
    if isinstance(result, list):
        # A model behind an API gets names with their dots replaced, and its calls come parsed.
        names = {name.replace(".", "_"): name for name in offered}
        calls = [
            tool_call(None, names.get(name, name), arguments)
            for call in objects(result)
            for name, arguments in call.items()
        ]
        tokens = (item.get("input_token_count"), used)
        record["response"] = completion({"tool_calls": calls}, None, tokens)
    elif result.startswith("Error during inference"):
        record["error"] = {"message": result}
    else:
        if thinking := item.get("reasoning_content"):
            result = f"<think>\n{thinking}\n</think>\n\n{result}"
        record["raw_output"] = result
        record["capture"] = present(completion_tokens=used)
        if isinstance(used, int) and used <= LOCAL_TOKEN_LIMIT:
            record["request"]["max_tokens"] = LOCAL_TOKEN_LIMIT
            record["raw_finish_reason"] = "length" if used == LOCAL_TOKEN_LIMIT else "stop"


def _schema(schema: Any) -> Any:
    """BFCL's dialect as JSON Schema."""
    if not isinstance(schema, dict):
        return schema
    converted = {key: value for key, value in schema.items() if key not in ("optional", "type")}
    kind = schema.get("type")
    if isinstance(kind, str) and kind not in ("any", ""):
        converted = {"type": _TYPES.get(kind, kind), **converted}
    if isinstance(properties := schema.get("properties"), dict):
        converted["properties"] = {name: _schema(inner) for name, inner in properties.items()}
    return converted | present(items=_schema(schema.get("items")))


def _schema_of_strings(schema: Any) -> Json:
    schema = as_object(schema)
    properties = {name: {"type": "string"} for name in as_object(schema.get("properties"))}
    return {"type": "object", "properties": properties, "required": schema.get("required", [])}


def _due(name: str, truth: list[Json], functions: dict[str, Json]) -> list[Json]:
    calls = []
    for tool, arguments in (pair for call in truth for pair in call.items()):
        if len(functions) == 1:  # BFCL's checker then ignores the name in the answer
            tool = next(iter(functions))
        if _OTHER_LANGUAGE.match(name):
            calls.append({"name": tool})
        else:
            schema = functions.get(tool, {}).get("parameters")
            calls.append({"name": tool, "arguments": _allowed(arguments, as_object(schema))})
    return calls


def _allowed(value: Any, schema: Json) -> Any:
    """Each key of a ground truth lists its allowed values."""
    if isinstance(value, list):
        return [_allowed(item, as_object(schema.get("items"))) for item in value]
    if not isinstance(value, dict):
        return value
    properties = as_object(schema.get("properties"))
    return {key: _choice(options, as_object(properties.get(key))) for key, options in value.items()}


def _choice(options: Any, schema: Json) -> Any:
    """`""` among the options means that the argument may be left out, or be an empty list."""
    if not isinstance(options, list):
        return options
    allowed = [_allowed(option, schema) for option in options]
    if schema.get("type") in ("array", "tuple"):
        allowed = [[] if option == "" else option for option in allowed]
    return {"$one_of": allowed, "$optional": "" in options}
