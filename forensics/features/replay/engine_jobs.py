"""An exchange as a job for an engine's own code: as it was logged, and with one thing changed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from forensics.domain.changed_copy import replace
from forensics.domain.exchange import NO_PARSER, Json
from forensics.domain.fix import Fix
from forensics.domain.quotes import listed
from forensics.domain.vocabulary import FixAction, Remedy
from forensics.engines.cache import Engine, version_numbers
from forensics.engines.process import CouldNotReplay, ModelText, Setup
from forensics.servers.fixes import parser_flag
from forensics.trace.trace import Trace

# Tried where a stream's chunks were not logged.
CHUNK_SIZES = (1, 2, 4, 8)

# What response code reads of a request. The conversation itself stays out of the worker.
_REQUEST_FIELDS = (
    "tool_choice",
    "parallel_tool_calls",
    "chat_template_kwargs",
    "response_format",
    "reasoning_effort",
    "include_reasoning",
    "separate_reasoning",
    "stream_reasoning",
)
_PROMPT_END = 300


def generation_of(trace: Trace) -> ModelText:
    if not trace.has_raw and not _is_whole_in_content(trace):
        raise CouldNotReplay("the log has no raw output")
    if not trace.tools:
        raise CouldNotReplay("the log has no tools for this request")
    body = trace.request.body
    request = {key: body[key] for key in _REQUEST_FIELDS if body.get(key) is not None}
    request["tools"] = _tools(trace)
    level = trace.deployment.tool_strict_level
    return ModelText(
        text=trace.text,
        request=request,
        prompt_end=_prompt_end(trace),
        finish_reason="length" if trace.hit_limit else "stop",
        tool_strict_level=level if level in ("function", "parameter") else None,
    )


def _is_whole_in_content(trace: Trace) -> bool:
    """A parser that finds no call passes the text on as it is."""
    response = trace.response
    return bool(trace.attempts and response and not response.calls and not response.reasoning)


def _tools(trace: Trace) -> list[Json]:
    logged = trace.request.tools or []
    if logged and all(isinstance(tool, dict) and "function" in tool for tool in logged):
        return logged
    return [
        {"type": "function", "function": {"name": name, "parameters": schema}}
        for name, schema in (trace.tools.schemas_as_sent if trace.tools else {}).items()
    ]


def _prompt_end(trace: Trace) -> str:
    """Reasoning parsers look at it, to see whether the output begins inside thinking."""
    if not trace.output:
        return ""
    reading = trace.output.reading
    opener = reading.format.thinking[0]
    if trace.logged_prompt is not None:
        end = trace.logged_prompt[-_PROMPT_END:]
        return end if any(marker in end for marker in reading.format.thinking) else ""
    return f"assistant\n{opener}\n" if reading.thinking and opener not in trace.text else ""


def parsers_for(trace: Trace, engine: Engine) -> list[str]:
    """The engine's one or two parsers for the format that the model wrote."""
    names = trace.format.parsers(engine.name) if trace.format else []
    return [name for name in names[:2] if name in engine.tool_parsers]


def reasoning_parser_for(trace: Trace, engine: Engine) -> str | None:
    """The logged one if this engine has it, or else the format's usual one."""
    usual = trace.format.reasoning_parser(engine.name) if trace.format else None
    names = (trace.deployment.reasoning_parser, usual)
    return next((name for name in names if name in engine.reasoning_parsers), None)


def thinks(trace: Trace) -> bool:
    return trace.output is not None and bool(trace.output.reading.thinking)


def is_after_thinking(trace: Trace) -> bool:
    """Some logs hold the text as the reasoning parser left it, so that must not run again."""
    return "reasoning" in trace.capture.lacks and not thinks(trace)


def deliveries(trace: Trace) -> list[Setup]:
    """The ways in which the text may have been handed over, the likeliest first."""
    whole, chunks = Setup(None), trace.exchange.raw_chunks
    if chunks and trace.has_raw and "".join(chunks) == trace.text:
        streams = [replace(whole, stream=True, chunks=chunks)]
        if trace.request.stream is False and "stream" in trace.request.body:
            return [whole]
    elif trace.request.stream is False:
        return [whole]
    else:
        streams = [replace(whole, stream=True, tokens_per_chunk=size) for size in CHUNK_SIZES]
    streams += [replace(stream, end_with_last_chunk=True) for stream in streams]
    return streams if trace.request.stream or chunks else [whole, *streams]


def logged_setups(trace: Trace, engine: Engine) -> list[Setup]:
    """Every set-up that fits what the log says, the likeliest first."""
    deployment = trace.deployment
    tool_parsers = _choices(deployment.tool_parser, [*parsers_for(trace, engine), None])
    reasoning_parsers = _choices(
        deployment.reasoning_parser, [None, reasoning_parser_for(trace, engine)]
    )
    if is_after_thinking(trace):
        reasoning_parsers = [None]
    return [
        replace(delivery, tool_parser=tool, reasoning_parser=reasoning)
        for tool, reasoning, delivery in product(tool_parsers, reasoning_parsers, deliveries(trace))
    ]


def _choices(logged: str | None, if_unknown: list[str | None]) -> list[str | None]:
    if logged is None:
        return list(dict.fromkeys(if_unknown))
    return [None if logged == NO_PARSER else logged]


def carried_over(trace: Trace, setup: Setup, engine: Engine) -> Setup:
    """The same set-up on another version or engine, in which its parsers may have other names."""
    tool_parser = setup.tool_parser
    is_same_engine = engine.name == trace.deployment.server
    if not is_same_engine or (tool_parser and tool_parser not in engine.tool_parsers):
        tool_parser = next(iter(parsers_for(trace, engine)), tool_parser)
    reasoning_parser = setup.reasoning_parser and reasoning_parser_for(trace, engine)
    return replace(setup, tool_parser=tool_parser, reasoning_parser=reasoning_parser)


@dataclass(frozen=True)
class EngineChange:
    """`label` names it in the `replays` table, and `fix` tells the user how to make it."""

    engine: Engine
    setup: Setup
    label: str
    fix: Fix


def flag_changes(trace: Trace, engine: Engine, setup: Setup) -> Iterator[EngineChange]:
    restart = f"Start {engine.title}"
    for parser in parsers_for(trace, engine):
        if parser != setup.tool_parser:
            text = f"{restart} with `{parser_flag(engine.name, parser)}`."
            fix = Fix("set_parser", text, "setting", "server", parser)
            label = f"`--tool-call-parser {parser}`"
            yield EngineChange(engine, replace(setup, tool_parser=parser), label, fix)
    if setup.reasoning_parser:
        # For a model that thinks, this has a price: the thinking arrives as content.
        remedy: Remedy = "workaround" if thinks(trace) else "setting"
        text = f"{restart} without `--reasoning-parser`."
        fix = Fix("set_reasoning_parser", text, remedy, "server", NO_PARSER)
        yield EngineChange(
            engine, replace(setup, reasoning_parser=None), "no reasoning parser", fix
        )
    elif thinks(trace) and (parser := reasoning_parser_for(trace, engine) or ""):
        label = f"`--reasoning-parser {parser}`"
        fix = Fix("set_reasoning_parser", f"{restart} with {label}.", "setting", "server", parser)
        yield EngineChange(engine, replace(setup, reasoning_parser=parser), label, fix)


def _other_mode(setup: Setup) -> Setup:
    return Setup(setup.tool_parser, setup.reasoning_parser, stream=not setup.stream)


def _mode(setup: Setup) -> str:
    return '`"stream": true`' if setup.stream else '`"stream": false`'


def stream_changes(engine: Engine, setup: Setup) -> Iterator[EngineChange]:
    other = _other_mode(setup)
    action: FixAction = "change_request" if other.stream else "stop_streaming"
    fix = Fix(action, f"Send {_mode(other)} on requests with tools.", "workaround", "client")
    yield EngineChange(engine, other, _mode(other), fix)
    if setup.stream and (setup.chunks or setup.tokens_per_chunk > 1):
        single = Setup(setup.tool_parser, setup.reasoning_parser, stream=True)
        text = "Stream one token at a time: no speculative decoding, and no `--stream-interval`."
        fix = Fix("change_server", text, "workaround", "server")
        yield EngineChange(engine, single, "one token a chunk", fix)


def version_changes(
    trace: Trace, engines: Sequence[Engine], setup: Setup
) -> Iterator[EngineChange]:
    """The newest first."""
    logged = version_numbers(trace.deployment.engine_version)
    for engine in reversed(engines):
        if engine.name == trace.deployment.server:
            moved = carried_over(trace, setup, engine)
            verb = "Go back to" if version_numbers(engine.version) < logged else "Upgrade to"
            text = f"{verb} {_described(engine, moved, setup)}."
            fix = Fix("upgrade", text, "upgrade", "server", engine.version)
            yield EngineChange(engine, moved, engine.title, fix)


def engine_changes(trace: Trace, engines: Sequence[Engine], setup: Setup) -> Iterator[EngineChange]:
    """The newest version of each other engine."""
    newest = {engine.name: engine for engine in engines if engine.name != trace.deployment.server}
    for engine in newest.values():
        if parsers_for(trace, engine):
            moved = carried_over(trace, setup, engine)
            text = f"Serve the model with {_described(engine, moved, setup)}."
            fix = Fix("change_server", text, "workaround", "server", engine.spec)
            yield EngineChange(engine, moved, engine.title, fix)


def combined_changes(
    trace: Trace, engines: Sequence[Engine], setup: Setup
) -> Iterator[EngineChange]:
    """Several things at once, all of them still between the text and the client."""
    newest_first = list(reversed(engines))
    for engine in sorted(newest_first, key=lambda one: one.name != trace.deployment.server):
        usual = reasoning_parser_for(trace, engine) if thinks(trace) else None
        modes = (setup, _other_mode(setup))
        for mode, reasoning, tool in product(
            modes, dict.fromkeys((usual, None)), parsers_for(trace, engine)
        ):
            other = replace(mode, tool_parser=tool, reasoning_parser=reasoning)
            label = _described(engine, other, setup)
            fix = Fix("change_server", f"Use {label}.", "workaround", "server")
            yield EngineChange(engine, other, label, fix)


def _described(engine: Engine, setup: Setup, before: Setup) -> str:
    changed = []
    if setup.tool_parser != before.tool_parser:
        changed.append(f"`--tool-call-parser {setup.tool_parser}`")
    if setup.reasoning_parser != before.reasoning_parser:
        reasoning = setup.reasoning_parser
        changed.append(f"`--reasoning-parser {reasoning}`" if reasoning else "no reasoning parser")
    if setup.stream != before.stream:
        changed.append(_mode(setup))
    return f"{engine.title} with {listed(changed)}" if changed else engine.title
