"""The caller's fault."""

import re

from forensics.attribution.facts import Facts
from forensics.attribution.flags import larger_context
from forensics.attribution.mechanism import Diagnosis, mechanism
from forensics.attribution.problem import WRITING, Problem
from forensics.domain.messages import calls_of, earlier_calls, said_by
from forensics.domain.quoting import code, quote
from forensics.domain.values import decoded_or

_TOO_LONG = re.compile(
    r"context (?:length|size|window)|max_model_len|max_(?:completion_)?tokens.{0,60}(?:too"
    r" large|exceed|greater|at least)|prompt is too long|longer than the maximum",
    re.I,
)
_SIGNATURE = re.compile(
    r"unexpected keyword|required"
    r" (?:positional|keyword|argument|parameter|property)|(?:is|field|are) required|validation"
    r" (?:error|fail)"
    r"|(?:unknown|unrecogni[sz]ed|unexpected|missing|extra|unsupported) (?:required"
    r" )?(?:field|param|arg|key|input|propert)"
    r"|not permitted|TypeError|(?:unknown|no such) (?:tool|function)|(?:tool|function) \S+ (?:not"
    r" found|is not (?:registered|defined))",
    re.I,
)


@mechanism("application", "error", "unanswered")
def budget_beyond_context(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The prompt and `max_tokens` together ask for more than the context holds."""
    window, budget = facts.deployment.max_model_len, facts.request.max_tokens
    said_so = facts.error is not None and bool(_TOO_LONG.search(facts.error.message))
    if not said_so and not (window and budget and budget >= window):
        return None
    stated = (
        re.search(
            r"(?:context length is|max_model_len\D{0,20}|context"
            r" (?:size|length)\D{0,8})\s*(\d{3,8})",
            facts.error.message,
        )
        if facts.error
        else None
    )
    window = window or (int(stated[1]) if stated else None)
    if budget and window and budget * 2 > window:
        fix = (
            f'Send `"max_tokens": {window // 4}`, or leave it out: prompt and output share'
            f" {window:,} tokens."
        )
    else:
        fix = "Shorten the history or lower `max_tokens`" + (
            f", or raise the context with {larger_context(facts.deployment, 2 * window)}."
            if window
            else "."
        )
    evidence = (
        [f"`max_tokens` is {budget:,}, and the context holds {window:,}."]
        if budget and window
        else []
    )
    return Diagnosis(fix, "setting", said_so, evidence)


@mechanism("application", "error", "tool_failed", "different", "missing")
def invalid_schema(facts: Facts, problem: Problem) -> Diagnosis | None:
    """A tool's `parameters` is not valid JSON Schema."""
    about = {*problem.tools, problem.call.name if problem.call else None}
    message = facts.error.message if facts.error else problem.result.error if problem.result else ""
    if not re.search(
        r"schema|tool|param|valid|type|grammar|required|propert|^$|internal", message, re.I
    ):
        return None
    for tool in facts.tools.tools.values() if facts.tools else ():
        if (problem.kind == "error" or (tool.name in about and message)) and (
            fault := tool.checker.problem
        ):
            evidence = [f"In `tools[{tool.index}]`, {code(tool.name)}: {fault}."]
            return Diagnosis(
                f"Mend the schema of {code(tool.name)}: {fault}.",
                "setting",
                "schema" in message.lower(),
                evidence,
            )
    return None


@mechanism("application", "error", "vanished", *WRITING)
def orphan_tool_message(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The history holds a tool result that answers no earlier call."""
    if (
        facts.error
        and problem.kind == "error"
        and not re.search(r"tool|role|function|order|internal", facts.error.message, re.I)
    ):
        return None
    made: set[str | None] = set()
    for index, message in enumerate(
        facts.request.messages if "request" not in facts.capture.cut else ()
    ):
        made |= {call.id for call in calls_of(message)}
        answers = message.get("tool_call_id")
        if message.get("role") == "tool" and (
            not made or (isinstance(answers, str) and None not in made and answers not in made)
        ):
            evidence = [
                f"`messages[{index}]` is a tool result, and no earlier message of the request makes"
                " that call."
            ]
            fix = (
                "Send the assistant's message with its `tool_calls` before each tool result, also"
                " after trimming history."
            )
            return Diagnosis(fix, "setting", problem.kind == "error", evidence)
    return None


@mechanism("application", "error", "malformed", "schema")
def broken_history(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The client sends earlier calls back with arguments that are not a JSON object."""
    quoted = problem.call is not None and isinstance(problem.call.arguments, str)
    about_json = facts.error is not None and re.search(
        r"json|expecting|mapping|items|arguments|extra data", facts.error.message, re.I
    )
    for call in earlier_calls(facts.request.messages):
        twice = (
            call.readable
            and isinstance(call.arguments, str)
            and isinstance(decoded_or(call.arguments), dict)
        )
        if (twice and (quoted or about_json)) or (about_json and not call.readable):
            evidence = [
                f"The request's earlier call to {facts.named(call.name)} has the arguments"
                f" {quote(call.arguments)}."
            ]
            return Diagnosis(
                "Send `arguments` back as one JSON object, encoded once.", "setting", True, evidence
            )
    return None


@mechanism("application", "unknown_tool")
def stale_tool_name(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The system prompt or the history names a tool that the request does not offer."""
    name = problem.call.name if problem.call else ""
    if len(name) < 3:
        return None
    # A plain word such as "search" may be prose; it counts only where it is marked as a name.
    word = re.escape(name)
    pattern = (
        rf"(?<![\w.-]){word}(?![\w-])"
        if re.search(r"[_.\-\d]|[a-z][A-Z]", name)
        else (
            rf"[`'\"]{word}[`'\"]|\b{word}(?:\(| (?:tool|function)\b)|\b(?:tool|function|call|use)"
            rf" {word}\b"
        )
    )
    if any(
        re.search(pattern, text) for text in said_by(facts.request.messages, "system", "developer")
    ):
        fix = f"Remove {quote(name)} from the system prompt, or offer that tool."
        return Diagnosis(fix, "setting", True, [f"The system prompt names {quote(name)}."])
    if any(
        call.name == name for call in earlier_calls(facts.request.messages)
    ) and not _was_refused(facts):
        fix = f"Keep offering {quote(name)} for as long as the history holds calls to it."
        return Diagnosis(
            fix, "setting", False, [f"The history holds an answered call to {quote(name)}."]
        )
    return None


def _was_refused(facts: Facts) -> bool:
    return any(
        re.search(r"error|unknown|not (?:found|available|exist)|no such|invalid", text, re.I)
        for text in said_by(facts.request.messages, "tool")
    )


@mechanism("application", "tool_failed")
def schema_drift(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The tool's real signature differs from the schema that the request declares."""
    if (
        not problem.result
        or not problem.call
        or not facts.tools
        or not _SIGNATURE.search(problem.result.error)
    ):
        return None
    schema = facts.tools.schemas.get(problem.call.name)
    declared = schema.get("properties") if isinstance(schema, dict) else None
    if (
        isinstance(declared, dict)
        and declared
        and any(
            key not in declared and key in problem.result.error for key in problem.call.arguments
        )
    ):
        return None  # the tool objects to an argument that the model made up
    fix = f"Generate the schema of {facts.named(problem.call.name)} from the tool's real signature."
    return Diagnosis(
        fix,
        "setting",
        True,
        ["The tool objects to the arguments' shape, which the declared schema allows."],
    )


@mechanism("application", "error")
def request_refused(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The server refuses the request itself: its key, its model name or one of its fields."""
    error = facts.error
    invalid = (
        error
        and error.status in (400, 422)
        and re.search(
            r"validation error|field required|must be|invalid (?:value|type)|extra inputs|'loc'",
            error.message,
            re.I,
        )
    )
    if not error or not (invalid or error.status in (401, 403, 404, 413)):
        return None
    return Diagnosis("Change what the server's message names.", "setting", False)
