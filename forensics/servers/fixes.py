"""Fixes that depend on the engine, each worded for the engine and version that it is for."""

from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Deployment, Json
from forensics.domain.fix import Fix
from forensics.domain.quotes import as_json, code, listed, quote
from forensics.domain.vocabulary import Component
from forensics.formats.catalogue import Format
from forensics.servers.parsers import (
    can_force_a_call,
    lacks_tag,
    later_parser,
    parser_for,
    renderer_for,
)
from forensics.servers.profiles import profile_named, profile_of
from forensics.servers.releases import releases

DOCTOR = "`forensics doctor URL --db CASE`"
GUARD = "check each call with `forensics.guard`, and retry with its message"
REQUIRED = 'send `"tool_choice": "required"` on turns that need a call'
NO_GRAMMAR_LEFT = Fix("set_constraint", GUARD, "none_known", "client")
_SMALLEST_BUDGET = 256
_ANY_CONTEXT_FIELD = {name: f'`"{name}": {{}}`' for name in ("truncate_prompt_tokens", "num_ctx")}
_TO_FIND_OUT = "`forensics doctor URL` asks the server, and names the exact setting if it can."


def capitalised(clause: str) -> str:
    return clause[0].upper() + clause[1:]


def engine_title(deployment: Deployment) -> str:
    title = profile_of(deployment).title or deployment.engine or "the server"
    has_version = deployment.engine and deployment.engine_version
    return f"{title} {deployment.engine_version}" if has_version else title


def serving_side(deployment: Deployment) -> Component | None:
    """A gateway's log cannot tell the gateway from the server behind it."""
    return None if profile_of(deployment).is_gateway else "server"


def addressed(fix: Fix, deployment: Deployment) -> Fix:
    """A change to the server, for a user who cannot make it or whose engine is not known."""
    profile = profile_of(deployment)
    if fix.component in ("client", "gateway") or fix.action in ("upgrade", "get_evidence"):
        return fix
    if profile.is_hosted and fix.remedy != "none_known":
        text = (
            f"Report this to {engine_title(deployment)}, or use another provider of this model."
            f" Only the provider can make the change: {fix.text}"
        )
        return replace(fix, text=text, remedy="none_known")
    is_vague = fix.action == "set_parser" and fix.value is None and not profile.how_to_parse
    if fix.remedy == "setting" and (is_vague or not deployment.engine):
        return replace(fix, text=f"{fix.text} {_TO_FIND_OUT}")
    return fix


def upgrade(deployment: Deployment) -> str:
    """The next step for a bug in the server, if no test shows which version is free of it."""
    profile, surveyed = profile_of(deployment), releases(deployment.server)
    name = profile.title or deployment.engine or "the server"
    if profile.is_hosted:
        return f"Report it to {name} with this request, or use another provider of this model."
    if surveyed and deployment.release and deployment.release >= surveyed[-1].number:
        return (
            f"We know of no later release, so report it to {name}. For a parser's fault,"
            " `case.finding(RANK).reproduction()` writes the report."
        )
    target = f"{surveyed[-1].version} or later" if surveyed else "its latest release"
    return f"Upgrade {name} to {target} (not tested for this fault). If the fault stays, report it."


# Parsers


def parser_flag(engine: str, parser: str) -> str:
    return (profile_named(engine).parser_flag or "{}").format(parser)


def set_parser(deployment: Deployment, format: Format | None) -> Fix:
    profile, engine = profile_of(deployment), deployment.server
    parser = parser_for(deployment, format) if format else None
    if format and parser and parser == deployment.tool_parser:
        text = f"The {code(parser)} parser should read {format.title}. {upgrade(deployment)}"
        return Fix("upgrade", text, "none_known", "server")
    if parser and engine == "ollama":
        return Fix("set_parser", _in_modelfile(parser), "setting", "server", parser)
    if parser:
        text = f"Start {profile.title} with `{parser_flag(engine, parser)}`."
        return Fix("set_parser", text, "setting", "server", parser)
    if format and (later := later_parser(deployment, format)):
        text = (
            f"Upgrade to {profile.title} {later[0]} or later, which has a parser for"
            f" {format.title}. Start it with `{parser_flag(engine, later[1])}`."
        )
        return Fix("upgrade", text, "upgrade", "server", later[0])
    if format and (profile.release or engine == "ollama"):
        return _no_such_parser(deployment, format)
    return Fix(
        "set_parser", profile.how_to_parse or _any_parser(deployment, format), component="server"
    )


def _in_modelfile(parser: str) -> str:
    """Any `PARSER` turns the model's Jinja template off, so something else must build the prompt."""
    if renderer := renderer_for(parser):
        lines = f"Add `RENDERER {renderer}` and `PARSER {parser}` to the Modelfile"
    else:
        lines = (
            f"Add `PARSER {parser}` to the Modelfile, with a Go `TEMPLATE` (the model's Jinja"
            " template is then not used)"
        )
    return f"{lines}, and run `ollama create` again."


def _elsewhere(format: Format) -> list[str]:
    return [
        f"{code(name)} on {profile_named(engine).title}"
        for engine in ("vllm", "sglang")
        if (name := parser_for(Deployment(engine=engine), format))
    ]


def _no_such_parser(deployment: Deployment, format: Format) -> Fix:
    text = f"{engine_title(deployment)} has no built-in parser for {format.title}."
    if deployment.server == "vllm":
        text += " Load the model publisher's with `--tool-parser-plugin FILE`, as its card says."
    elif deployment.server == "ollama":
        text += " Use a `TEMPLATE` that prints `.ToolCalls` exactly as the model writes calls."
    if others := _elsewhere(format):
        text += f" Another engine has one: {listed(others, 'or')}."
    return Fix("set_parser", text, "workaround" if others else "none_known", "server")


def _any_parser(deployment: Deployment, format: Format | None) -> str:
    flag = profile_of(deployment).parser_flag
    setting = f", with `{flag.format('NAME')}`" if flag else ""
    if format is None:
        return f"Set the server's tool parser to the one that the model's card names{setting}."
    names = f" It is called {listed(others)}." if (others := _elsewhere(format)) else ""
    return f"Set the server's tool parser to one that reads {format.title}{setting}.{names}"


# Templates


def use_template(deployment: Deployment) -> str:
    profile = profile_of(deployment)
    flag = profile.template_flag
    return f"`{flag.format('FILE')}`" if flag else profile.template_setting


def print_results(deployment: Deployment) -> Fix:
    text = (
        "Make the template print the `content` of `tool` messages. Set the fixed template with"
        f" {use_template(deployment)}."
    )
    return Fix("set_template", text, "setting", serving_side(deployment))


# Limits


def larger_context(deployment: Deployment, tokens: int) -> str:
    profile = profile_of(deployment)
    flag = profile.context_flag
    return f"`{flag.format(tokens)}`" if flag else profile.context_setting.format(tokens)


def raise_context(
    deployment: Deployment, tokens: int, or_else: str, request: Json | None = None
) -> Fix:
    """A field of `request` may outrank the server's setting."""
    in_request = profile_of(deployment).context_in_request or _ANY_CONTEXT_FIELD
    for field in filter((request or {}).get, in_request):
        text = f"Raise the context in the request with {in_request[field].format(tokens)}, or {or_else}."
        return Fix("raise_context", text, "setting", "client", str(tokens))
    text = f"Raise the context with {larger_context(deployment, tokens)}, or {or_else}."
    return Fix("raise_context", text, "setting", "server", str(tokens))


def budget_range(longest: int, room: int | None) -> tuple[int, int]:
    """From twice the longest output seen, rounded up, to what the context leaves."""
    low = max(_SMALLEST_BUDGET, 1 << (2 * longest - 1).bit_length())
    high = room if room else 4 * low
    return min(low, high), high


def budget_field(deployment: Deployment, request: Json) -> str:
    """The field to send, with `{}` for its value. The newer name outranks `max_tokens`."""
    native = profile_of(deployment).native_budget
    if native:
        return f'`"max_tokens": {{}}` ({native})'
    name = "max_completion_tokens" if request.get("max_completion_tokens") else "max_tokens"
    return f'`"{name}": {{}}`'


def raise_max_tokens(field: str, longest: int, room: int | None) -> Fix:
    """`longest` is the longest output seen, and `room` what the context leaves, if that is known."""
    low, high = budget_range(longest, room)
    reason = ", which is what fits in the context" if room else ""
    text = f"Send {field.format(low)} or more, up to {high:,}{reason}."
    return Fix("raise_max_tokens", text, "setting", "client", str(low))


def remove_default(deployment: Deployment, field: str, value: str | None = None) -> Fix:
    """`field` has its name in a request."""
    profile = profile_of(deployment)
    name = profile.default_names.get(field, field)
    what = f"{quote(as_json(value))} from {code(field)}" if value else code(field)
    if name is None:
        text = f"{profile.title} has no such default, so a gateway adds it. Remove {what} there."
        return Fix("change_server", text, component="gateway")
    if profile.remove_default is None:
        return Fix("change_server", f"Remove {what} in the defaults of the server or the gateway.")
    text = profile.remove_default.format(name=name, value=f" {as_json(value)}" if value else "")
    return Fix("change_server", text, component="server")


# Grammars


def constrain(
    deployment: Deployment, level: str, *, is_strict: bool = False, is_forced: bool = False
) -> Fix:
    """How to put a grammar on the call's markup and name (`function`) or on its `parameter`s.

    The text is a clause. The two flags say what the request already has.
    """
    profile = profile_of(deployment)
    has_tag = profile.honours_strict and not lacks_tag(deployment)
    if profile.grammar in ("always", "never"):
        return NO_GRAMMAR_LEFT
    if has_tag and profile.strict_level_setting:
        setting = strict_level_setting(deployment, level)
        text = f"start {profile.title or deployment.engine} with `{setting}`"
        return Fix("set_constraint", text, "setting", "server", level)
    if has_tag and not is_strict:
        doubt = (
            "" if profile.release else " (`forensics doctor URL` tells if the server enforces it)"
        )
        return Fix("set_constraint", f'mark the tools `"strict": true`{doubt}', "setting", "client")
    if can_force_a_call(deployment) and not is_forced:
        return Fix("set_constraint", REQUIRED, "workaround", "client")
    return NO_GRAMMAR_LEFT


def strict_level_setting(deployment: Deployment, level: str) -> str:
    setting = profile_of(deployment).strict_level_setting or ""
    return setting.format(level=level, number=1 if level == "function" else 2)


def log_raw_output(deployment: Deployment) -> str:
    return profile_of(deployment).how_to_log_output
