"""The prompt lost, changed or mis-taught something; or no prompt could be built."""

import re
from collections.abc import Callable

from forensics.attribution.mechanisms.mechanism import Failure, mechanism
from forensics.domain.changed_copy import replace
from forensics.domain.fix import Fix
from forensics.domain.quotes import code, quote
from forensics.servers.fixes import capitalised, serving_side, upgrade, use_template
from forensics.templates.render import encoder_of
from forensics.templates.template_diff import change_behind
from forensics.trace.prompt import audited, rendered
from forensics.trace.trace import Trace
from forensics.trace.unusual_parts import change_that_avoids

# Whether a prompt, rendered from some other template, is free of the defect.
_Cured = Callable[[str], bool]
_SHORT_CHANGE = 150
_LOST_ON_THE_WAY = {
    "tools_not_rendered": "`tools`",
    "tools_partly_rendered": "`tools`",
    "results_dropped": "`tool` messages",
}
_AS_THE_MODEL_WRITES = "Make the template print calls exactly as the model must write them."


def _in_template(failure: Failure, advice: str, cured: _Cured | None = None) -> Fix:
    """The reference's own lines where they cure it, and else `advice`."""
    trace, deployment = failure.trace, failure.trace.deployment
    where = serving_side(deployment)
    if trace.profile.is_gateway and failure.kind in _LOST_ON_THE_WAY and not trace.prompt:
        title = trace.profile.title or deployment.engine
        text = (
            f"Check that {title} passes {_LOST_ON_THE_WAY[failure.kind]} on: `forensics doctor URL"
            f" --direct SERVER` tells. If it does not, change its settings for this model or upgrade"
            f" it. If it does, the fault is in the server's template. {advice}"
        )
        return Fix("set_template", text)
    if deployment.server == "ollama":
        return Fix(
            "set_template",
            f"{advice} Ollama builds the prompt from {use_template(deployment)}.",
            "setting",
            where,
        )
    if encoder := encoder_of(deployment):
        text = f"These prompts come from {encoder}, so a Jinja template changes nothing. {upgrade(deployment)}"
        return Fix("upgrade", text, "none_known", where)
    if (
        cured is None
        and trace.prompt
        and any(one.kind == failure.kind for one in trace.prompt.flaws)
    ):
        cured = lambda prompt: _is_free_of(failure, prompt)  # noqa: E731
    text = _from_reference(trace, cured) if cured else ""
    text = text or f"{advice} Set the fixed template with {use_template(deployment)}."
    return Fix("set_template", text, "setting", where)


def _is_free_of(failure: Failure, prompt: str) -> bool:
    trace, places = failure.trace, failure.defect.places if failure.defect else ()
    flaws = audited(trace.exchange, prompt, "rendered", trace.tools).flaws
    return not any(one.kind == failure.kind and one.places == places for one in flaws)


def _from_reference(trace: Trace, cured: _Cured) -> str:
    served, reference = trace.deployment.chat_template, trace.deployment.reference_template

    def cures(template: str) -> bool:
        rendering = rendered(trace.exchange, template)
        return rendering is not None and rendering.text is not None and cured(rendering.text)

    if not reference or served == reference or not cures(reference):
        return ""
    change = change_behind(served, reference, cures) if served else None
    if change and change.served.strip() and 0 < len(change.reference.strip()) < _SHORT_CHANGE:
        return (
            f"In the chat template, change {change.place} from {_source(change.served)} to"
            f" {_source(change.reference)}, as in the reference."
        )
    place = f" Yours differs at {change.place}." if change else ""
    return (
        f"Serve the reference template, with {use_template(trace.deployment)}: it renders this"
        f" request without the flaw.{place}"
    )


def _with_undefined_name(trace: Trace, fix: Fix) -> Fix:
    """A misspelt field is the usual way for a template to print nothing."""
    for name, line in (trace.rendering.undefined if trace.rendering else {}).items():
        if line and name != "None":
            return replace(
                fix,
                because=(f"Line {line} of the template prints {code(name)}, which is undefined.",),
            )
    return fix


def _source(part: str) -> str:
    """Outside its tags and in its strings, a template may contain a private system prompt."""
    part = part.strip()
    is_only_code = re.fullmatch(r"\{[{%](?:[^'\"{}]|'[a-z_]*'|\"[a-z_]*\")*[%}]\}", part)
    return code(part) if is_only_code else quote(part, 2 * _SHORT_CHANGE)


@mechanism("template", "template_raised", "history_refused")
def rendering_raises(failure: Failure) -> Fix:
    """The chat template raises an error, or never finishes, on a valid request."""
    trace = failure.trace
    ours = trace.rendering
    if ours and ours.error:
        line = f" at line {ours.line}" if ours.line else ""
        advice = (
            "Remove the endless loop or allocation."
            if ours.runaway
            else f"Make the template accept this request{line}."
        )
        return _or_in_request(trace, _in_template(failure, advice, lambda prompt: True), ours.error)
    if failure.kind == "history_refused":
        text = (
            "The server changes the history before it renders it. If the client uses another API,"
            f" send the request to /v1/chat/completions. {upgrade(trace.deployment)}"
        )
        return Fix(
            "upgrade",
            text,
            "workaround",
            serving_side(trace.deployment),
            because=("The request's history is well formed.",),
        )
    advice = f"Make the template accept this request, on which it raises {quote(trace.error_message, 120)}."
    if "support tools" in trace.error_message:
        advice = "Give the model a template that has a place for tools."
        if trace.deployment.server == "ollama":
            advice += (
                " It must print `.Tools` and `.ToolCalls`. Copy it from a model of the same family"
                " in Ollama's library, with `ollama show --template NAME`."
            )
    differs = ("We can render it, so the server uses another Jinja or changes the messages.",)
    fix = replace(_in_template(failure, advice), because=differs if ours else ())
    return _or_in_request(trace, fix, trace.error_message)


def _or_in_request(trace: Trace, fix: Fix, error: str) -> Fix:
    """The client can often avoid what the template cannot render, and that needs no restart."""
    if not (change := change_that_avoids(trace, error)):
        return fix
    if fix.action == "upgrade" or trace.profile.is_hosted:
        text = f"{capitalised(change)}. {upgrade(trace.deployment)}"
        return replace(
            fix, action="change_request", text=text, remedy="workaround", component="client"
        )
    return replace(fix, text=f"{fix.text} Or, in the client, {change}.")


@mechanism("template", "schema_not_taken")
def schema_not_taken(failure: Failure) -> Fix:
    """The server's prompt builder knows only part of JSON Schema, and refuses a valid one."""
    text = (
        "Simplify the schemas for this server: one `type` for each property, and no `true` or"
        " `false` in place of a schema."
    )
    return Fix(
        "change_schema",
        text,
        "workaround",
        "client",
        because=("The server cannot read a tool's schema.",),
    )


@mechanism("template", "call_id_refused", "foreign_call_id")
def call_id_format(failure: Failure) -> Fix:
    """Earlier calls reach the prompt with ids that the model's format does not allow."""
    if failure.kind == "foreign_call_id":
        text = (
            "Rewrite every id in the history to `functions.NAME:N`, with N counting from 0. If the"
            " server replaces the model's own ids, make it keep them."
        )
        return Fix("change_history", text, component="client")
    text = (
        "Shorten each id in the history to nine letters and digits, in `tool_calls` and"
        " `tool_call_id` alike."
    )
    return Fix(
        "change_history",
        text,
        "workaround",
        "client",
        because=("The prompt builder takes only ids of nine letters and digits.",),
    )


@mechanism("template", "tools_not_rendered", "tools_partly_rendered")
def tools_not_rendered(failure: Failure) -> Fix:
    """The request's tools never reach the prompt, so the model does not know of them."""
    return _in_template(
        failure,
        "Make the template print every one of `tools`, or use the model publisher's tool-calling"
        " template.",
    )


@mechanism("template", "schema_lost")
def schema_lost(failure: Failure) -> Fix:
    """The constraint that the call breaks is in the request's schema and not in the prompt."""
    return _in_template(
        failure,
        "Make the template print each tool in full, as JSON with unescaped letters; until then, say it in"
        f" the description of {failure.tool}.",
    )


@mechanism("template", "description_lost")
def description_lost(failure: Failure) -> Fix:
    """The description of the expected tool, or of the wrong argument, is not in the prompt."""
    return _in_template(
        failure, "Make the template print each tool in full, as JSON with unescaped letters."
    )


@mechanism("template", "hint_lost")
def hint_lost(failure: Failure) -> Fix:
    """The `format` or `default` of the wrong argument is in the request and not in the prompt."""
    return _in_template(
        failure,
        f"Make the template print each tool in full; until then, say it in the description of {failure.argument}.",
    )


@mechanism("template", "results_dropped")
def tool_results_dropped(failure: Failure) -> Fix:
    """Tool results never reach the prompt, so the model repeats calls or invents their values."""
    advice = (
        "Make the template print the `content` of `tool` messages, both as a string and as a"
        " list of parts."
    )
    return _with_undefined_name(failure.trace, _in_template(failure, advice))


@mechanism("template", "calls_dropped", "message_dropped")
def history_dropped(failure: Failure) -> Fix:
    """Earlier calls or messages never reach the prompt, and the output lacks what they contained."""
    advice = "Make the template print every message, and each assistant message's `tool_calls`."
    return _with_undefined_name(failure.trace, _in_template(failure, advice))


@mechanism("template", "thinking_stripped")
def thinking_stripped(failure: Failure) -> Fix:
    """The thinking between a turn's calls never reaches the prompt, and the model loses its plan."""
    return _in_template(
        failure,
        "Make the template print the `reasoning_content` of the messages after the last user message.",
    )


@mechanism("template", "thinking_left_open")
def thinking_left_open(failure: Failure) -> Fix:
    """The prompt leaves an earlier turn's thinking unclosed, and the model does the same."""
    return _in_template(
        failure, "Close `</think>` in every earlier turn, also one with calls and no text."
    )


@mechanism("template", "call_opened")
def prompt_opens_the_call(failure: Failure) -> Fix:
    """The prompt ends with a call's opening marker, so the parser never sees that marker."""
    return _in_template(failure, f"Remove {code(failure.subject)} from the generation prompt.")


@mechanism("template", "no_generation_prompt")
def no_generation_prompt(failure: Failure) -> Fix:
    """The prompt does not open the assistant's turn, so the model does not answer as one."""
    if failure.trace.request.body.get("add_generation_prompt") is False:
        return Fix(
            "change_request",
            'Remove `"add_generation_prompt": false` from the request.',
            "setting",
            "client",
        )
    return _in_template(
        failure,
        "End the template with the assistant's header under `{% if add_generation_prompt %}`.",
    )


@mechanism("template", "arguments_encoded_twice", "doubled_braces", "misprinted_call")
def arguments_encoded_twice(failure: Failure) -> Fix | None:
    """The prompt shows calls with quoted arguments or doubled braces, and the model copies that."""
    if failure.kind == "doubled_braces" or '{{"' in failure.subject:
        return _in_template(
            failure,
            "Write single braces in the template's calls.",
            lambda prompt: '{{"' not in prompt,
        )
    if failure.kind == "misprinted_call":
        return None
    return _in_template(
        failure, "Apply `tojson` to `arguments` only if it is not a string already."
    )


@mechanism("template", "arguments_as_repr", "misprinted_call")
def misprinted_call_copied(failure: Failure) -> Fix:
    """The prompt prints a call wrongly, and the model's call has the same fault."""
    if failure.kind == "arguments_as_repr":
        return _in_template(failure, "Print `arguments | tojson`.")
    return _in_template(failure, _AS_THE_MODEL_WRITES, lambda prompt: failure.subject not in prompt)


@mechanism("template", "other_format_taught")
def teaches_another_format(failure: Failure) -> Fix:
    """The prompt teaches a way of writing calls that is not the one the model was trained on."""
    text = (
        f"Serve the model publisher's own template, with {use_template(failure.trace.deployment)}."
    )
    if encoder_of(failure.trace.deployment):
        return _in_template(failure, _AS_THE_MODEL_WRITES)
    return Fix("set_template", text, "setting", "server")


@mechanism("template", "other_notation")
def history_in_another_notation(failure: Failure) -> Fix:
    """The prompt gives earlier calls in a notation that is not the model's, and the model follows it."""
    return _in_template(failure, _AS_THE_MODEL_WRITES)


@mechanism("template", "call_changed")
def history_arguments_changed(failure: Failure) -> Fix:
    """The prompt changes the arguments of earlier calls, and the model's call has that change."""
    return _in_template(failure, _AS_THE_MODEL_WRITES)


@mechanism("template", "other_frame")
def results_framed_otherwise(failure: Failure) -> Fix:
    """Tool results have other markup than in the reference template, which confuses the model."""
    return _in_template(
        failure,
        "Make the template frame tool results as the reference does.",
        _like_the_reference(failure),
    )


@mechanism("template", "stray_markup")
def stray_markup_copied(failure: Failure) -> Fix:
    """The template writes markup that the reference does not, and the model copies it."""
    return _in_template(
        failure,
        f"Remove {code(failure.subject)} from the template.",
        lambda prompt: failure.subject not in prompt,
    )


@mechanism("template", "repr_in_prompt")
def repr_in_prompt(failure: Failure) -> Fix:
    """The template prints `None` or a list of parts as Python would, and the model copies it."""
    return _in_template(
        failure, "Print `message.content or ''`, and join the text of its parts where it is a list."
    )


@mechanism("template", "escapes", "text_changed")
def escapes_copied(failure: Failure) -> Fix | None:
    """The template escapes text as HTML or as ASCII, and the model's value has the same escapes."""
    defect = failure.defect
    assert defect
    escape = failure.subject or next(
        (
            one
            for one in ("&amp;", "&lt;", "&gt;", "&quot;", "&#", "\\u")
            if one in defect.added and one not in defect.lost
        ),
        "",
    )
    if not escape:
        return None
    return _in_template(
        failure,
        "Print text as it is: no autoescaping, and `tojson` without `ensure_ascii`.",
        lambda prompt: escape not in prompt,
    )


@mechanism("template")
def prompt_differs_from_request(failure: Failure) -> Fix:
    """The prompt changes, reorders or adds to what the request says, and the output follows it."""
    advice = (
        "Make the template print every message unchanged and in order, and check that nothing"
        " before the server rewrites them."
    )
    if failure.kind == "go_structure":
        advice = "Print the tools and the arguments with the template's `json` function."
    is_flaw = failure.kind in ("text_changed", "out_of_order")
    return replace(
        _in_template(failure, advice, None if is_flaw else _like_the_reference(failure)),
        component=None,
    )


def _like_the_reference(failure: Failure) -> _Cured:
    return lambda prompt: prompt == failure.trace.reference_prompt
