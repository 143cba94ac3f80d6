"""How vLLM's structural tags spell a call in each format, as data. Other formats have no grammar."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from forensics.domain.changed_copy import replace
from forensics.domain.quotes import as_json
from forensics.trace.constraint import Level

LEVELS: tuple[Level, ...] = ("function", "parameter")


class NoGrammar(Exception):
    """No grammar can be built from this. Where a backend says why, the message is its own."""


@dataclass(frozen=True)
class Tags:
    """Arguments as key and value tags. `style` is xgrammar's name for them."""

    style: str
    opening: tuple[str, ...]  # with `{key}`; white space may stand between the pieces
    closing: str


@dataclass(frozen=True)
class Layout:
    """Text is free until `trigger`. From there on, only a call may follow."""

    trigger: str
    # What stands before and after the arguments. `{name}` is the tool, `{number}` any digits.
    spellings: tuple[tuple[str, str], ...]
    section: tuple[str, str] | None = None  # around all the calls of a turn
    separator: str = ""  # between the calls of a section
    tags: Tags | None = None  # `None`: the arguments are JSON


@dataclass(frozen=True, eq=False)
class Constraint:
    """One grammar. `schemas` has each tool's parameters; at level `function` they are free."""

    format: str
    schemas: dict[str, Any]
    level: Level
    must_call: bool = False
    single_call: bool = False
    parser: str | None = None  # vLLM's, which chooses the tag that vLLM builds

    @property
    def layout(self) -> Layout:
        if self.format not in LAYOUTS:
            raise NoGrammar("only vLLM's own tag describes it; see `forensics engines add`")
        return LAYOUTS[self.format]

    @property
    def enforced(self) -> dict[str, Any]:
        """For each tool, the schema that its arguments are held to."""
        return self.schemas if self.level == "parameter" else dict.fromkeys(self.schemas, True)

    @cached_property
    def key(self) -> tuple[object, ...]:
        """Equal for equal grammars. The order of a schema's properties counts."""
        return (self.format, as_json(self.enforced), self.must_call, self.single_call, self.parser)

    def at(self, level: Level) -> "Constraint":
        return replace(self, level=level)


def head_of(spelling: str, tool: str) -> list[str]:
    """The text before the arguments, in pieces between which a number stands."""
    return [piece.replace("{name}", tool) for piece in spelling.split("{number}")]


def _hermes(tag: str) -> Layout:
    return Layout(
        f"<{tag}>",
        tuple(
            (f'<{tag}>{line}{{"name": "{{name}}", "arguments": ', f"}}{line}</{tag}>")
            for line in ("\n", "")
        ),
    )


def _invoke(section: str, style: str, prefix: str = "") -> Layout:
    flag = ' string="{flag}"' if prefix else ""
    return Layout(
        f"<{section}>",
        ((f'<{prefix}invoke name="{{name}}">\n', f"</{prefix}invoke>\n"),),
        section=(f"<{section}>\n", f"</{section}>"),
        tags=Tags(style, (f'<{prefix}parameter name="{{key}}"{flag}>',), f"</{prefix}parameter>"),
    )


def _deepseek(before: str, after: str, separator: str) -> Layout:
    return Layout(
        "<｜tool▁calls▁begin｜>",
        ((f"<｜tool▁call▁begin｜>{before}", f"{after}<｜tool▁call▁end｜>"),),
        section=("<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"),
        separator=separator,
    )


def _plamo(name: str) -> str:
    return f"<|plamo:{name}:plamo|>"


_QWEN_TAGS = Tags("qwen_xml", ("<parameter={key}>",), "</parameter>")
_GLM = Layout(
    "<tool_call>",
    (("<tool_call>{name}", "</tool_call>"),),
    tags=Tags("glm_xml", ("<arg_key>{key}</arg_key>", "<arg_value>"), "</arg_value>"),
)
_PLAMO_CALL = (
    "<|plamo:begin_tool_request:plamo|><|plamo:begin_tool_name:plamo|>{name}"
    "<|plamo:end_tool_name:plamo|><|plamo:begin_tool_arguments:plamo|><|plamo:constrain|>json"
    "<|plamo:msg|>"
)
_KIMI_CALL = "<|tool_call_begin|>functions.{name}:{number}<|tool_call_argument_begin|>"
# The recipient stands after the channel or before it. `<|call|>` is a stop token, not text.
_HARMONY_CALLS = tuple(
    (f"to=functions.{{name}}{channel} {constrain}json<|message|>", "")
    for channel in ("", "<|channel|>commentary", "<|channel|>analysis", "<|channel|>final")
    for constrain in ("", "<|constrain|>")
)

# By the format's name in the catalogue.
LAYOUTS = {
    "hermes": _hermes("tool_call"),
    "exaone": _hermes("tool_call"),
    "longcat": _hermes("longcat_tool_call"),
    "llama_json": Layout('{"name": ', (('{"name": "{name}", "parameters": ', "}"),)),
    "kimi_k2": Layout(
        "<|tool_calls_section_begin|>",
        ((_KIMI_CALL, "<|tool_call_end|>"),),
        section=("<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"),
    ),
    "deepseek_v3": _deepseek("function<｜tool▁sep｜>{name}\n```json\n", "\n```", "\n"),
    "deepseek_v31": _deepseek("{name}<｜tool▁sep｜>", "", ""),
    "harmony": Layout("to=functions.", _HARMONY_CALLS),
    "qwen_xml": Layout(
        "<tool_call>\n<function=",
        (("<tool_call>\n<function={name}>\n", "\n</function>\n</tool_call>"),),
        tags=_QWEN_TAGS,
    ),
    "mimo": Layout(
        "<tool_call>",
        (("<tool_call><function={name}>", "</function></tool_call>"),),
        tags=_QWEN_TAGS,
    ),
    "glm": _GLM,
    "glm47": _GLM,
    "plamo3": Layout(
        _plamo("begin_tool_requests"),
        ((_PLAMO_CALL, _plamo("end_tool_arguments") + _plamo("end_tool_request")),),
        section=(_plamo("begin_tool_requests"), _plamo("end_tool_requests")),
    ),
    "dsml_v32": _invoke("｜DSML｜function_calls", "deepseek_xml", "｜DSML｜"),
    "dsml_v4": _invoke("｜DSML｜tool_calls", "deepseek_xml", "｜DSML｜"),
    "dsml_v41": _invoke("｜DSML｜ calls", "deepseek_v4_1_xml", "｜DSML｜ "),
    "minimax_m2": _invoke("minimax:tool_call", "minimax_xml"),
}
