"""The child process that runs templates. It is started as a script and imports only Jinja.

One JSON job a line comes in, one JSON answer a line goes out. Jinja's sandbox bounds what a
template can reach; the limits here and the parent's deadline bound what it can spend.
"""

import inspect
import json
import sys
import traceback
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any, ClassVar, NoReturn

import jinja2
from jinja2 import meta, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

MEMORY_BYTES = 768 * 2**20
MAX_PROMPT_CHARACTERS = 32 * 2**20


class Generation(Extension):
    """`{% generation %}` marks the assistant's text for training and changes no output."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("_emit"), [], [], body).set_lineno(line)

    def _emit(self, caller: Any) -> Any:
        return caller()


class Noted(jinja2.Undefined):
    """An undefined value that notes the template line on which it was printed as nothing."""

    __slots__ = ()
    printed: ClassVar[dict[str, int]] = {}

    def __str__(self) -> str:
        frame = inspect.currentframe()
        while frame and "__jinja_template__" not in frame.f_globals:
            frame = frame.f_back
        if frame and len(self.printed) < 20:
            line = frame.f_globals["__jinja_template__"].get_corresponding_lineno(frame.f_lineno)
            self.printed.setdefault(str(self._undefined_name), line)
        return ""


def raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


ENVIRONMENT = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[Generation, loopcontrols], undefined=Noted
)
ENVIRONMENT.filters["tojson"] = tojson
ENVIRONMENT.globals["raise_exception"] = raise_exception

compiled = lru_cache(maxsize=32)(ENVIRONMENT.from_string)


def render(job: dict[str, Any]) -> dict[str, Any]:
    Noted.printed.clear()
    now = datetime.fromisoformat(job["now"])
    text = compiled(job["template"]).render({"strftime_now": now.strftime, **job["variables"]})
    if len(text) > MAX_PROMPT_CHARACTERS:
        raise MemoryError
    return {"text": text, "undefined": Noted.printed}


def is_content(node: nodes.Node | None) -> bool:
    while isinstance(node, nodes.Filter):
        node = node.node
    if isinstance(node, nodes.Getitem):
        return isinstance(node.arg, nodes.Const) and node.arg.value == "content"
    return isinstance(node, nodes.Getattr) and node.attr == "content"


def examine(job: dict[str, Any]) -> dict[str, Any]:
    """What engines look for in a template's syntax tree to decide how to pass content."""
    tree = ENVIRONMENT.parse(job["template"])
    calls = [call for call in tree.find_all(nodes.Call) if isinstance(call.node, nodes.Name)]
    through_macro = False
    for macro in tree.find_all(nodes.Macro):
        bound = {
            parameter.name
            for call in calls
            if getattr(call.node, "name", None) == macro.name
            for parameter, given in zip(macro.args, call.args, strict=False)
            if is_content(given)
        }
        loops = (getattr(loop.iter, "name", None) for loop in macro.find_all(nodes.For))
        through_macro |= any(name in bound for name in loops)
    return {
        "loops_over_content": any(is_content(loop.iter) for loop in tree.find_all(nodes.For)),
        "loops_in_macro": through_macro,
        "variables": sorted(meta.find_undeclared_variables(tree)),
    }


def answer(job: dict[str, Any]) -> dict[str, Any]:
    try:
        return render(job) if "variables" in job else examine(job)
    except (MemoryError, OverflowError):
        return {"error": "it asks for more memory than any prompt needs", "runaway": True}
    except Exception as error:
        lines = [
            f.lineno
            for f in traceback.extract_tb(error.__traceback__)
            if f.filename == "<template>"
        ]
        line = getattr(error, "lineno", None) or (lines[-1] if lines else None)
        return {"error": str(error)[:500] or type(error).__name__, "line": line}


def limit(name: str, value: int) -> None:
    """Where the system has no such limit, the parent's deadline is the only bound."""
    with suppress(ImportError, ValueError, OSError, AttributeError):
        import resource

        kind = getattr(resource, name)
        resource.setrlimit(kind, (value, resource.getrlimit(kind)[1]))


def main() -> None:
    from time import process_time

    limit("RLIMIT_AS", MEMORY_BYTES)
    limit("RLIMIT_CORE", 0)
    print("{}", flush=True)
    for line in sys.stdin:
        # Ends a runaway template even if the parent died before its deadline.
        limit("RLIMIT_CPU", int(process_time()) + 30)
        print(json.dumps(answer(json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
