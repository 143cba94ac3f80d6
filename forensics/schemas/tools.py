"""The tools of a request. Each distinct list, tool and schema is prepared once."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from forensics.domain.exchange import Call, Json, Request
from forensics.domain.json_values import each_encoded, encoded
from forensics.domain.lazy import kept_with_its_argument
from forensics.domain.messages import qualified_name
from forensics.domain.verdict import Violation
from forensics.schemas.validation import Checker
from forensics.schemas.walk import subschemas

# A custom tool takes free text, which counts as its one argument.
FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
# Where OpenAI, Anthropic, MCP and Gemini keep a tool's schema.
_SCHEMA_KEYS = (
    "parameters", "input_schema", "inputSchema", "parameters_json_schema", "parametersJsonSchema",
)  # fmt: skip


def schema_of(function: Json) -> Any:
    return next((function[key] for key in _SCHEMA_KEYS if function.get(key) is not None), None)


@dataclass(frozen=True, eq=False)
class Tool:
    name: str
    description: str
    schema: Any
    strict: bool

    @cached_property
    def checker(self) -> Checker:
        return _checker(self.name, json.dumps(self.schema))


@lru_cache(maxsize=4096)
def _checker(name: str, schema: str) -> Checker:
    return Checker(name, json.loads(schema))


def _functions(definition: Any) -> list[Json]:
    """The functions that one entry of `tools` declares."""
    if not isinstance(definition, dict):
        return []
    declared = definition.get("functionDeclarations") or definition.get("function_declarations")
    if isinstance(declared, list):
        return [one for inner in declared for one in _functions(inner)]
    kind = definition.get("type")
    function = definition.get("custom" if kind == "custom" else "function", definition)
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        return []
    if kind == "namespace" and isinstance(function.get("tools"), list):
        return [
            one | {"name": qualified_name(function["name"], one["name"])}
            for inner in function["tools"]
            for one in _functions(inner)
        ]
    is_free_text = kind == "custom" and "input_schema" not in function
    return [function | {"parameters": FREE_TEXT} if is_free_text else function]


class _Entry(NamedTuple):
    """One item of a request's `tools`, and the tools that it declares."""

    definition: Any
    tools: tuple[Tool, ...]


def _entry(definition: Any) -> _Entry:
    tools = []
    for function in _functions(definition):
        schema, description = schema_of(function), function.get("description")
        text = description if isinstance(description, str) else ""
        is_strict = function.get("strict") is True
        tools.append(Tool(function["name"], text, {} if schema is None else schema, is_strict))
    return _Entry(definition, tuple(tools))


@lru_cache(maxsize=4096)
def _shared_entry(definition: bytes) -> _Entry:
    return _entry(json.loads(definition))


class Toolset:
    def __init__(self, definitions: Iterable[Any]) -> None:
        entries = [one if isinstance(one, _Entry) else _entry(one) for one in definitions]
        self.definitions = [one.definition for one in entries]
        self.tools: dict[str, Tool] = {}
        self.places: dict[str, int] = {}  # of each tool in the definitions
        self.repeated: list[str] = []  # names that several definitions have
        for place, entry in enumerate(entries):
            for tool in entry.tools:
                self.tools.setdefault(tool.name, tool)
                if self.places.setdefault(tool.name, place) != place:
                    self.repeated.append(tool.name)
        self.schemas_as_sent = {name: tool.schema for name, tool in self.tools.items()}

    @cached_property
    def schemas(self) -> Json:
        """What each schema means, whatever its dialect."""
        return {name: tool.checker.meant for name, tool in self.tools.items()}

    @cached_property
    def names(self) -> frozenset[str]:
        """Of the tools, and of their arguments at any depth."""
        inner = [one for tool in self.tools.values() for _, one in subschemas(tool.schema)]
        lists = (one.get(keyword) for one in inner for keyword in ("properties", "required"))
        declared = (map(str, one) for one in lists if isinstance(one, dict | list))
        return frozenset(self.tools).union(*declared)

    def __contains__(self, name: object) -> bool:
        return name in self.tools

    def violations(self, call: Call) -> tuple[Violation, ...]:
        """Raises `Undecided` if the schema cannot be applied."""
        return self.tools[call.name].checker.violations(call.arguments)


def toolset(definitions: list[Any]) -> Toolset:
    return _toolset(encoded(definitions))


@kept_with_its_argument
def offered_in(request: Request) -> Toolset | None:
    return None if request.tools is None else _toolset(request.tools_json)


@lru_cache(maxsize=128)
def _toolset(definitions: bytes) -> Toolset:
    return Toolset(map(_shared_entry, each_encoded(definitions)))
