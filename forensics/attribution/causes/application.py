"""The caller's fault."""

import re

from forensics.attribution.facts import Facts
from forensics.attribution.flags import larger_context
from forensics.attribution.grounding import undeclared_argument
from forensics.attribution.mechanism import Diagnosis, mechanism
from forensics.attribution.phrases import any_of
from forensics.attribution.problem import WRITING, Problem
from forensics.domain.messages import calls_of, earlier_calls, said_by
from forensics.domain.quoting import as_json, code, quote
from forensics.domain.values import decoded_or
from forensics.formats.identify import alike, format_taught
from forensics.schemas.tools import toolset

_TOO_LONG = any_of(
    r"context (?:length|size|window)|max_model_len|maximum model length",
    r"max_(?:completion_|new_)?tokens.{0,60}(?:too large|exceed|greater|at least)",
    r"(?:prompt|input) is too long|longer than the (?:maximum|model)",
)
_STATED_WINDOW = re.compile(
    r"(?:context (?:size|length)|max_model_len|model length)\D{0,20}(\d{3,8})"
)
_ABOUT_A_SCHEMA = any_of(r"schema|tool|param|valid|type|grammar|required|propert|internal|^$")
_ABOUT_MESSAGES = any_of(r"tool|role|function|order|internal")
_ABOUT_JSON = any_of(r"json|expecting|mapping|items|arguments|extra data")
_UNANSWERED = any_of(
    r"same number of function calls and responses|followed by tool messages",
    r"did not have response|insufficient tool messages|missing tool (?:result|response|message)",
)
_REFUSED_BY_TOOL = any_of(r"error|unknown|not (?:found|available|exist)|no such|invalid")
_INVALID_REQUEST = any_of(
    r"validation error|field required|must be|invalid (?:value|type)|extra inputs|'loc'",
    r"invalid (?:'|tool|message|param)|cannot unmarshal|not permitted|(?:unsupported|unknown)"
    r" param|expected last role",
)
_SIGNATURE = any_of(
    r"unexpected keyword|required (?:positional|keyword|argument|parameter|property)",
    r"(?:is|field|are) required|validation (?:error|fail)|not permitted",
    r"TypeError.{0,120}argument|invalid (?:arguments|params|parameters)\b",
    r"(?:unknown|unrecogni[sz]ed|unexpected|missing|extra|unsupported) (?:required )?"
    r"(?:field|param|arg|key|input|propert)",
    r"(?:must be|expected|should be)(?: of type)?(?: an?)?(?: valid)?"
    r" '?(?:int|str|num|bool|list|arr|obj)",
    r"(?:unknown|no such) (?:tool|function)",
    r"(?:tool|function) \S* ?(?:not found|is not (?:registered|defined))",
)


@mechanism("application", "error", "unanswered")
def budget_beyond_context(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The prompt and `max_tokens` together ask for more than the context holds."""
    window, budget = facts.deployment.max_model_len, facts.request.max_tokens
    said_so = bool(_TOO_LONG.search(facts.error_message))
    if not said_so and not (window and budget and budget >= window):
        return None
    if not window and (stated := _STATED_WINDOW.search(facts.error_message)):
        window = int(stated[1])
    fix, evidence = "Shorten the history, or lower `max_tokens`.", []
    if window:
        fix += f" Or raise the context, with {larger_context(facts.deployment, 2 * window)}."
    if window and budget:
        evidence.append(f"`max_tokens` is {budget:,}, and the context holds {window:,}.")
        if budget > window / 2:
            fix = (
                f'Send `"max_tokens": {window // 4}`, or leave it out: prompt and output share'
                f" {window:,} tokens."
            )
    return Diagnosis(fix, "setting", said_so, evidence)


@mechanism("application", "error", "tool_failed", "different")
def invalid_schema(facts: Facts, problem: Problem) -> Diagnosis | None:
    """A tool's `parameters` is not valid JSON Schema."""
    message = problem.result.error if problem.result else facts.error_message
    if not facts.tools or not _ABOUT_A_SCHEMA.search(message):
        return None
    for tool in facts.tools.tools.values():
        if (problem.kind == "error" or tool.name in problem.about) and tool.checker.problem:
            evidence = f"In `tools[{tool.index}]`, {code(tool.name)}: {tool.checker.problem}."
            fix = f"Mend the schema of {code(tool.name)}: {tool.checker.problem}."
            return Diagnosis(fix, "setting", "schema" in message.lower(), [evidence])
    return None


@mechanism("application", "schema")
def contradictory_schema(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The schema requires an argument that it does not declare, or two tools share a name."""
    name = problem.violations[0].tool
    if len([one for one in facts.request.tools or () if name in toolset([one])]) > 1:
        evidence = f"The request offers more than one tool named {code(name)}."
        return Diagnosis("Give each tool a name of its own.", "setting", False, [evidence])
    for violation in problem.violations:
        schema = (facts.schemas or {})[violation.tool]
        if violation.schema_path != ("required",) or not schema.get("properties"):
            continue
        key = violation.path[0]
        if f"{as_json(key)}:" not in as_json(schema):
            evidence = f"The schema lists {code(key)} under `required`, and not under `properties`."
            fix = f"Declare {code(key)} in the schema of {code(name)}, or do not require it."
            return Diagnosis(fix, "setting", False, [evidence])
    return None


@mechanism("application", "error", "missing", "disobeyed")
def impossible_tool_choice(facts: Facts, problem: Problem) -> Diagnosis | None:
    """`tool_choice` demands a tool that the request does not offer."""
    request = facts.request
    if not request.forced or "tools" in facts.capture.lacks or "request" in facts.capture.cut:
        return None
    if not request.tools:
        evidence = "`tool_choice` demands a call, and the request offers no tool."
    elif request.named_tool and not facts.is_offered(request.named_tool):
        evidence = f"`tool_choice` names {code(request.named_tool)}, which is not among `tools`."
    else:
        return None
    return Diagnosis(
        'Offer the tool, or send `"tool_choice": "auto"`.', "setting", True, [evidence]
    )


@mechanism("application", "missing", "other_tool")
def due_call_ruled_out(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The request itself rules out the call that was due."""
    if problem.tools and facts.request.tool_choice == "none":
        evidence = "`tool_choice` is `none`, which forbids any call."
        return Diagnosis('Send `"tool_choice": "auto"` on such turns.', "setting", True, [evidence])
    if not problem.tools or not facts.request.messages or any(map(facts.is_offered, problem.tools)):
        return None
    name = quote(problem.tools[0])
    fix = f"Offer {name} in `tools`, or correct `expected`."
    return Diagnosis(fix, "setting", True, [f"The request does not offer {name}."])


@mechanism("application", "error", "vanished", *WRITING)
def orphan_tool_message(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The history holds a tool result without its call, or a call without its result."""
    refused = problem.kind == "error"
    if "request" in facts.capture.cut or (
        refused and not _ABOUT_MESSAGES.search(facts.error_message)
    ):
        return None
    fix = (
        "Send each assistant message with its `tool_calls`, followed by one result for each, also"
        " after trimming history."
    )
    if (index := _first_orphan(facts)) is not None:
        evidence = (
            f"`messages[{index}]` is a tool result, and no earlier message of the request makes"
            " that call."
        )
        return Diagnosis(fix, "setting", refused, [evidence])
    return Diagnosis(fix, "setting", True) if _UNANSWERED.search(facts.error_message) else None


def _first_orphan(facts: Facts) -> int | None:
    made: set[str | None] = set()
    for index, message in enumerate(facts.request.messages):
        made |= {call.id for call in calls_of(message)}
        answers = message.get("tool_call_id")
        # Some clients give their calls no ids, and then any result may answer them.
        answers_none = isinstance(answers, str) and not made & {answers, None}
        if message.get("role") == "tool" and (not made or answers_none):
            return index
    return None


@mechanism("application", "error", "vanished", "malformed", "schema")
def broken_history(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The client sends earlier calls back with arguments that are not a JSON object."""
    refused = not facts.attempts and bool(_ABOUT_JSON.search(facts.error_message))
    copied = problem.call is not None and isinstance(problem.call.arguments, str)
    for call in earlier_calls(facts.request.messages):
        if not isinstance(call.arguments, str):
            continue
        encoded_twice = call.readable and isinstance(decoded_or(call.arguments), dict)
        if refused or (copied and encoded_twice):
            evidence = (
                f"The request's earlier call to {facts.named(call.name)} has the arguments"
                f" {quote(call.arguments)}, which do not decode to an object."
            )
            fix = "Send `arguments` back as one JSON object, encoded once; `{}` if there are none."
            return Diagnosis(
                fix, "setting", True, [evidence], outcome="request_error" if refused else None
            )
    return None


@mechanism("application", "lost", "malformed")
def system_prompt_teaches_format(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The system prompt shows calls in a format of its own, and the model follows it."""
    served = (*facts.own_formats, *facts.parser_formats)
    instructions = "\n".join(said_by(facts.request.messages, "system", "developer"))
    if not served or not instructions or not facts.format or not problem.attempt:
        return None
    if problem.attempt.has("unmarked"):
        # The first key is enough to tell `{"tool": ...}` from the model's `{"name": ...}`.
        key = re.search(r'\{\s*("\w+")\s*:', facts.written(problem.attempt, None))
        follows = key is not None and re.search(rf"\{{\s*{key[1]}\s*:", instructions) is not None
        follows &= not any(m in instructions for f in served for m in f.syntax.markers)
    else:
        taught = format_taught(instructions)
        follows = taught is not None and alike(taught, facts.format)
        follows &= not any(alike(facts.format, format) for format in served)
    if not follows:
        return None
    fix = "Take the example of a call out of the system prompt: the template adds the right one."
    return Diagnosis(fix, "setting", True, ["The system prompt shows a call written in this way."])


@mechanism("application", "unknown_tool")
def stale_tool_name(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The system prompt or the history names a tool that the request does not offer."""
    name, messages = problem.call.name if problem.call else "", facts.request.messages
    if len(name) < 3:
        return None
    places = {"the system prompt": "\n".join(said_by(messages, "system", "developer"))}
    for tool in facts.tools.tools.values() if facts.tools else ():
        places[f"the description of {code(tool.name)}"] = tool.description
    for place, text in places.items():
        if _names_tool(text, name):
            fix = f"Remove {quote(name)} from {place}, or offer that tool."
            return Diagnosis(fix, "setting", True, [f"{quote(name)} is named in {place}."])
    was_refused = any(map(_REFUSED_BY_TOOL.search, said_by(messages, "tool")))
    if any(call.name == name for call in earlier_calls(messages)) and not was_refused:
        fix = f"Keep offering {quote(name)} for as long as the history holds calls to it."
        return Diagnosis(
            fix, "setting", False, [f"The history holds an answered call to {quote(name)}."]
        )
    return None


@mechanism("application", "schema")
def stale_argument_name(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The system prompt names an argument that the tool's schema does not have."""
    call = problem.call
    instructions = "\n".join(said_by(facts.request.messages, "system", "developer"))
    # Only a wrong name can be the prompt's fault, and only where the prompt is about this tool.
    misnamed = any(v.keyword in ("required", "additionalProperties") for v in problem.violations)
    if not call or not misnamed or call.name not in instructions:
        return None
    marked = " ".join(re.findall(r"[`'\"]\w+[`'\"]|\w+=|\w+_\w+", instructions))
    if not (key := undeclared_argument(facts, call, marked)):
        return None
    fix = f"Correct {quote(key)} in the system prompt to the name that the schema has."
    return Diagnosis(
        fix, "setting", False, [f"The call uses {quote(key)}, which the system prompt names."]
    )


def _names_tool(text: str, name: str) -> bool:
    word = re.escape(name)
    if re.search(r"[_.\-\d]|[a-z][A-Z]", name):
        return re.search(rf"(?<![\w.-]){word}(?![\w-])", text) is not None
    # A plain word such as "search" may be prose; it counts only where it is marked as a name.
    marked = (
        rf"[`'\"]{word}[`'\"]",
        rf"\b{word}(?:\(| (?:tool|function)\b)",
        rf"\b(?:tool|function|[Cc]all|[Uu]se) {word}\b",
    )
    return any(re.search(pattern, text) for pattern in marked)


@mechanism("application", "tool_failed")
def schema_drift(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The tool's real signature differs from the schema that the request declares."""
    result, call = problem.result, problem.call
    if not result or not call or not facts.tools or not _SIGNATURE.search(result.error):
        return None
    if undeclared_argument(facts, call, result.error):
        return None
    fix = f"Generate the schema of {facts.named(call.name)} from the tool's real signature."
    evidence = "The tool objects to a call that its declared schema allows."
    return Diagnosis(fix, "setting", True, [evidence])


@mechanism("application", "error")
def request_refused(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The server refuses the request itself: its key, its model name or one of its fields."""
    status = facts.error.status if facts.error else None
    invalid = status in (400, 422) and _INVALID_REQUEST.search(facts.error_message)
    if not invalid and status not in (401, 403, 404, 413):
        return None
    return Diagnosis("Change what the server's message names.", "setting", False)
