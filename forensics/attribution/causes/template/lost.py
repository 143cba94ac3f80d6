"""The output lacks what the prompt lacks."""

from collections.abc import Iterator
from typing import Any

from forensics.attribution.causes.template.blame import blame, mend
from forensics.attribution.checks import repeats_earlier
from forensics.attribution.facts import Facts
from forensics.attribution.flags import larger_context
from forensics.attribution.grounding import conversation, invented, occurs
from forensics.attribution.locating import argument
from forensics.attribution.mechanism import Diagnosis, mechanism
from forensics.attribution.problem import MEANING, WRITING, Problem
from forensics.attribution.token_counts import (
    cut_by_window,
    fills_a_window,
    tokens_needed,
    too_few_for_tools,
)
from forensics.attribution.traces import own_header
from forensics.domain.messages import earlier_calls, said_by
from forensics.domain.quoting import as_json, code, quote
from forensics.domain.values import Path, leaves, same
from forensics.domain.verdict import Evidence
from forensics.formats.declared import schema_at
from forensics.schemas.expectations import ABSENT
from forensics.templates.audit import shows
from forensics.templates.declarations import (
    declaration_span,
    escaped_value,
    lost_constraint,
    shows_argument,
)
from forensics.templates.flaw import Flaw


@mechanism("template", *WRITING)
def prompt_cut_by_context(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The prompt was longer than the context window, and the server cut off its start."""
    if not fills_a_window(facts) or not facts.tools or problem.is_cut:
        return None
    tokens, needed = facts.prompt_tokens or 0, tokens_needed(facts)
    loss: Evidence | str
    if facts.prompt and facts.prompt_was_logged:
        flaw = _missing_tools(facts, problem) or facts.flaw("message_dropped", "results_dropped")
        if not flaw:
            return None
        loss = facts.prompt.evidence(flaw)
    elif cut_by_window(facts):
        loss = f"The request's messages and tools need about {needed:,} tokens."
    else:
        return None
    evidence = [loss, f"`prompt_tokens` is {tokens:,}, which is where a context window cuts."]
    enough = 2 ** (max(needed, tokens) + 1024).bit_length()
    fix = (
        f"Raise the context with {larger_context(facts.deployment, enough)}, or offer fewer tools."
    )
    return Diagnosis(fix, "setting", facts.prompt_was_logged, evidence)


def _missing_tools(facts: Facts, problem: Problem) -> Flaw | None:
    """All the tools, or the one that this problem is about."""
    flaw = facts.flaw("tools_not_rendered", "tools_partly_rendered")
    if flaw and flaw.kind == "tools_partly_rendered" and problem.kind != "unknown_tool":
        return flaw if problem.about & set(flaw.subjects) else None
    return flaw


@mechanism("template", "malformed", *MEANING)
def tools_not_rendered(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The request's tools never reach the prompt, so the model does not know of them."""
    if problem.is_cut:
        return None
    advice = (
        "Make the template print every one of `tools`, or use the maker's tool-calling template."
    )
    if flaw := _missing_tools(facts, problem):
        return blame(facts, flaw, advice)
    if facts.logged_prompt is not None or facts.calls or facts.attempts:
        return None
    counted = too_few_for_tools(facts, surely=False)
    return mend(facts, advice, [counted], seen=False) if counted else None


@mechanism("template", "lost", *WRITING)
def no_generation_prompt(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The prompt does not open the assistant's turn, so the model does not answer as one."""
    header = own_header(facts)
    if problem.is_cut or (problem.kind == "lost" and not header):
        return None
    flaw = facts.flaw("no_generation_prompt")
    if not flaw or not facts.prompt:
        return None
    links = [facts.at("The output writes a turn's header itself.", *header)] if header else []
    if facts.request.body.get("add_generation_prompt") is False:
        fix = 'Remove `"add_generation_prompt": false` from the request.'
        return Diagnosis(fix, "setting", bool(header), [facts.prompt.evidence(flaw), *links])
    advice = "End the template with the assistant's header under `{% if add_generation_prompt %}`."
    return blame(facts, flaw, advice, *links, seen=bool(header))


@mechanism("template", *MEANING)
def tool_results_dropped(facts: Facts, problem: Problem) -> Diagnosis | None:
    """Tool results never reach the prompt, so the model repeats calls or invents their values."""
    flaw = facts.flaw("results_dropped")
    if not flaw or not facts.prompt:
        return _result_cut_short(facts, problem)
    advice = (
        "Make the template print the `content` of `tool` messages, both as a string and as a list"
        " of parts."
    )
    for value in _values_due(facts, problem):
        if occurs(value, "\n".join(flaw.subjects)) and not occurs(value, facts.prompt.text):
            link = f"The value that was due, {quote(value)}, stands only in a lost result."
            return blame(facts, flaw, advice, link)
    if problem.kind == "ungrounded":
        return blame(facts, flaw, advice)
    if problem.kind != "different" and repeats_earlier(facts, problem.call):
        return blame(facts, flaw, advice, "The call repeats one whose result was lost.")
    if problem.kind != "different" and facts.request.messages[-1].get("role") == "tool":
        link = "This turn answers a tool result that the model never saw."
        return blame(facts, flaw, advice, link, seen=problem.kind != "schema")
    if problem.call and (made_up := next(invented(facts, problem.call, conversation(facts)), None)):
        link = f"{quote(made_up[1])} appears nowhere in the conversation."
        return blame(facts, flaw, advice, link, seen=False)
    return None


def _result_cut_short(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The prompt holds the start of each result, and not the part that was needed."""
    results = "\n".join(said_by(facts.request.messages, "tool"))
    if problem.kind != "different" or not results or not facts.prompt:
        return None
    for value in _values_due(facts, problem):
        if occurs(value, results) and not shows(facts.prompt.text, str(value)):
            evidence = facts.prompt.says(f"lacks {quote(value)}, which a tool result holds")
            return mend(facts, "Have tool results printed whole.", [evidence], seen=False)
    return None


def _values_due(facts: Facts, problem: Problem) -> Iterator[Any]:
    expected = (facts.exchange.expected or {}).get("calls", ())
    due = problem.difference.due if problem.difference else [c.get("arguments") for c in expected]
    return (value for _, value in leaves(due) if type(value) in (str, int, float) and value != "")


@mechanism("template", "extra", "other_tool", "ungrounded", "different", "malformed", "missing")
def history_dropped(facts: Facts, problem: Problem) -> Diagnosis | None:
    """Earlier calls or messages never reach the prompt, and the output lacks what they held."""
    flaw = facts.flaw("calls_dropped", "message_dropped")
    if not flaw or not facts.prompt:
        return None
    advice = "Make the template print every message, and each assistant message's `tool_calls`."
    for value in _values_due(facts, problem) if problem.kind in ("different", "missing") else ():
        if occurs(value, conversation(facts)) and not occurs(value, facts.prompt.text):
            link = (
                f"The value that was due, {quote(value)}, is in the request and not in the prompt."
            )
            return blame(facts, facts.flaw("message_dropped") or flaw, advice, link)
    if flaw.kind != "calls_dropped":
        # Any choice may hang on a lost instruction; how a call is written does not.
        return None if problem.kind == "malformed" else blame(facts, flaw, advice, seen=False)
    if repeats_earlier(facts, problem.call):
        link = "The output makes that call again."
        return blame(facts, flaw, advice, link, seen=problem.kind != "different")
    lost = [call for call in earlier_calls(facts.request.messages) if call.name in flaw.subjects]
    if problem.kind == "different":
        held = as_json([call.arguments for call in lost])
        if any(occurs(value, held) for value in _values_due(facts, problem)):
            return blame(
                facts, flaw, advice, "The value that was due is one of that call's.", seen=False
            )
    if problem.kind == "missing" and not facts.calls:
        link = "So the history shows results that came without a call, and this turn makes none."
        return blame(facts, flaw, advice, link, seen=False)
    return None


@mechanism("template", "malformed", "missing", "extra", "schema")
def thinking_stripped(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The thinking between a turn's calls never reaches the prompt, and the model loses its plan."""
    flaw, call = facts.flaw("thinking_stripped"), problem.call
    if not flaw:
        return None
    if repeats_earlier(facts, call):
        link = "The output starts again with a call that was already made."
    elif call and call.arguments == {}:
        link = "The call has no arguments at all."
    elif facts.output and not facts.attempts and not facts.calls and not facts.answer:
        link = "The output ends without a call or an answer."
    else:
        return None
    advice = "Make the template print the `reasoning_content` of messages since the last user's."
    return blame(facts, flaw, advice, link, seen=False)


@mechanism("template", "schema", "different")
def schema_lost(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The constraint that the call breaks is in the request's schema and not in the prompt."""
    prompt, tools = facts.prompt, facts.tools
    tool = tools.tools.get(problem.call.name) if tools and problem.call else None
    if not prompt or not tools or not tool:
        return None

    def loss_in(text: str) -> str | None:
        if not (difference := problem.difference):
            losses = (lost_constraint(text, tool, tools, one) for one in problem.violations)
            return next(filter(None, losses), None)
        if difference.got is ABSENT and not shows_argument(text, tool, tools, difference.path):
            return f"does not declare {argument(facts, tool.name, difference.path)}"
        escaped = escaped_value(text, [difference.due])
        return escaped and f"shows the value that was due only as escapes: {quote(escaped)}"

    if not (loss := loss_in(prompt.text)):
        return None
    advice = (
        "Have each tool printed whole, as JSON with its letters unescaped; until then, say it in"
        f" the description of {code(tool.name)}."
    )
    evidence = prompt.says(loss, declaration_span(prompt.text, tool, tools))
    return mend(facts, advice, [evidence], facts.prompt_was_logged, lambda text: not loss_in(text))


@mechanism("template", "different", "other_tool", "tool_failed")
def description_lost(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The description of the tool that was due, or of the wrong argument, is not in the prompt."""
    prompt = facts.prompt
    for name in problem.tools or problem.about:
        tool = facts.tools.tools.get(name) if facts.tools else None
        if not prompt or not tool:
            continue
        subject, description = code(name), tool.description
        if path := _path_at_fault(problem):
            schema = schema_at(tool.schema, path)
            subject = argument(facts, name, path)
            description = schema.get("description", "") if isinstance(schema, dict) else ""
        elif problem.kind == "tool_failed":
            continue
        start = str(description).strip().partition("\n")[0][:40]
        if escaped := escaped_value(prompt.text, [start]):
            loss = f"shows the description of {subject} only as escapes: {code(escaped)}"
        elif not shows(prompt.text, start):
            loss = f"lacks the description of {subject}"
        else:
            continue
        advice = "Have each tool printed whole, as JSON with its letters unescaped."
        return mend(facts, advice, [prompt.says(loss)], seen=False)
    return None


@mechanism("template", "different", "tool_failed")
def hint_lost(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The `format` or `default` of the wrong argument is in the request and not in the prompt."""
    path, call, tools = _path_at_fault(problem), problem.call, facts.tools
    tool = tools.tools.get(call.name) if tools and call else None
    schema = schema_at(tool.schema, path) if tool and path else None
    if not tool or not tools or not isinstance(schema, dict):
        return None
    was_due = problem.difference and same(schema.get("default", ABSENT), problem.difference.due)
    keyword = "default" if was_due else "format"
    if keyword not in schema or not facts.prompt:
        return None
    span = declaration_span(facts.prompt.text, tool, tools)
    if span is None or keyword in facts.prompt.text[slice(*span)]:
        return None
    loss = f"does not show {code(keyword)} for {argument(facts, tool.name, path)}"
    advice = "Have each tool printed whole; until then, say it in the argument's description."
    return mend(facts, advice, [facts.prompt.says(loss, span)], seen=False)


def _path_at_fault(problem: Problem) -> Path:
    """The argument that differs, or the one whose value the tool's error repeats."""
    if problem.difference:
        return problem.difference.path
    if not problem.result or not problem.call:
        return ()
    for path, value in leaves(problem.call.arguments):
        if isinstance(value, str) and value and occurs(value, problem.result.error):
            return path
    return ()
