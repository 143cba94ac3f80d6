"""Decoding: a constraint refused the request, bent the output, or was not applied."""

import re

from forensics.attribution.checks import repeats_earlier
from forensics.attribution.facts import Facts
from forensics.attribution.flags import constrain, engine_title
from forensics.attribution.mechanism import Diagnosis, mechanism
from forensics.attribution.problem import WRITING, Problem
from forensics.domain.quoting import as_json, code, quote
from forensics.domain.values import leaves
from forensics.schemas.expectations import ABSENT

_REFUSAL = re.compile(
    r"grammar|guidance|outlines|guided.decoding|structured.output|\bFSM\b|json.schema|schema"
    r" conversion|regex",
    re.I,
)
_DEMANDING = (
    "propertyNames",
    "patternProperties",
    "uniqueItems",
    "multipleOf",
    "contains",
    "pattern",
    "format",
    "not",
)


def _has_grammar(facts: Facts) -> bool:
    """llama.cpp's chat endpoint puts a grammar on every request with tools."""
    return (
        facts.constrained
        or facts.deployment.server == "llamacpp"
        or bool(facts.deployment.structured_output_backend)
    )


@mechanism("decoding", "error")
def speculation_with_grammar(facts: Facts, problem: Problem) -> Diagnosis | None:
    """Speculative decoding hands the grammar tokens that it refuses, and the request dies."""
    error = facts.error
    if (
        not error
        or not facts.deployment.speculative
        or not facts.constrained
        or (error.status or 500) < 500
    ):
        return None
    evidence = [
        f"Speculative decoding ({code(facts.deployment.speculative)}) and a constraint on the call"
        " are both on."
    ]
    fix = 'Turn off speculative decoding, or send `"tool_choice": "auto"` without `strict`.'
    return Diagnosis(fix, "workaround", False, evidence)


@mechanism("decoding", "error")
def grammar_refuses_schema(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The grammar backend cannot compile a valid schema, and refuses the request."""
    if not facts.error or not _REFUSAL.search(facts.error.message):
        return None
    suspects = [
        (
            tool.name,
            (
                str(path[-1])
                if str(path[-1]).startswith("max")
                else next(str(s) for s in path if s in _DEMANDING)
            ),
        )
        for tool in (facts.tools.tools.values() if facts.tools else ())
        for path, value in leaves(tool.schema)
        if path
        and (
            (path[-1] in ("maxLength", "maxItems") and isinstance(value, int) and value >= 1000)
            or any(
                step in _DEMANDING and path[i - 1 : i] != ("properties",)
                for i, step in enumerate(path)
            )
        )
    ]
    suspects.sort(key=lambda one: one[1] not in facts.error.message if facts.error else True)
    if suspects:
        fix = (
            f"Remove {code(suspects[0][1])} from the schema of {code(suspects[0][0])}, and check it"
            " in the tool itself."
        )
    elif facts.request.forced:
        fix = (
            'Send `"tool_choice": "auto"`: it is the server\'s own wrapper for a forced call that'
            " its backend refuses."
        )
    else:
        fix = "Remove `strict` from the tools, or choose another structured-output backend."
    return Diagnosis(
        fix,
        "workaround",
        True,
        ["Every tool's schema is valid JSON Schema."] if facts.tools else [],
    )


@mechanism("decoding", *WRITING)
def endless_whitespace(facts: Facts, problem: Problem) -> Diagnosis | None:
    """Under a grammar that allows any white space, the model writes it until the limit."""
    text = facts.text or (
        str(problem.call.arguments) if problem.call and not problem.call.readable else ""
    )
    blank = len(text) - len(text.rstrip())
    if (
        blank < 24
        or not (facts.hit_limit or blank > 200)
        or not (_has_grammar(facts) or facts.request.body.get("response_format"))
    ):
        return None
    flag = (
        "--constrained-json-disable-any-whitespace"
        if facts.deployment.server == "sglang"
        else """--structured-outputs-config '{"backend": "xgrammar", "disable_any_whitespace": true}'"""
    )
    sentence = f"The output ends in {blank:,} characters of white space, under a constraint."
    evidence = facts.at(sentence, len(text) - blank, len(text)) if facts.text else sentence
    return Diagnosis(f"Start the server with `{flag}`.", "setting", True, [evidence])


@mechanism("decoding", "missing", "malformed")
def response_format_blocks_calls(facts: Facts, problem: Problem) -> Diagnosis | None:
    """`response_format` forces the whole output into the answer's shape, so no call can start."""
    wanted = facts.request.body.get("response_format")
    answer = facts.output.reading.content if facts.output else ""
    if not isinstance(wanted, dict) or wanted.get("type") in (None, "text"):
        return None
    if not (
        answer.startswith(("{", "["))
        if problem.kind == "missing"
        else problem.attempt and problem.attempt.has("unmarked")
    ):
        return None
    evidence = [
        "The request sets both `tools` and `response_format`, and the output is in that shape:"
        f" {quote(answer or facts.text)}."
    ]
    return Diagnosis(
        "Leave `response_format` out until the tool results are in; send it on the last turn only.",
        "setting",
        True,
        evidence,
    )


@mechanism("decoding", "extra", "duplicate", "ungrounded")
def forced_call(facts: Facts, problem: Problem) -> Diagnosis | None:
    """`tool_choice` forces a call on a turn that needs none."""
    if not facts.request.forced or not (facts.due is False or repeats_earlier(facts, problem.call)):
        return None
    return Diagnosis(
        'Send `"tool_choice": "auto"` on turns that may need no call.',
        "setting",
        True,
        ["`tool_choice` left the model no way to answer in words."],
    )


@mechanism("decoding", "disobeyed", "missing", "schema", "unknown_tool")
def constraint_not_enforced(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The request asks for a constraint, and the server lets the model write past it."""
    request, engine = facts.request, engine_title(facts.deployment)
    if problem.kind == "disobeyed" and request.tool_choice == "none":
        flag = (
            "Start vLLM with `--exclude-tools-when-tool-choice-none`, or leave"
            if facts.deployment.server == "vllm"
            else "Leave"
        )
        return Diagnosis(
            f"{flag} `tools` out of such requests.",
            "setting",
            True,
            ["Nothing kept the model from writing a call."],
        )
    if problem.kind == "disobeyed" or (
        problem.kind == "missing" and request.forced and not facts.calls
    ):
        fix = "Offer only the tool that must be called, and check the response in the application."
        return Diagnosis(
            fix,
            "workaround",
            facts.has_raw,
            [f"A grammar would have made this output impossible, so {engine} applied none."],
        )
    tool = facts.tools.tools.get(problem.call.name) if facts.tools and problem.call else None
    level = facts.deployment.tool_strict_level
    promised = (
        level in ("parameter", "2") or bool(tool and tool.strict)
        if problem.kind == "schema"
        else level in ("function", "parameter", "1", "2")
    )
    if problem.kind == "missing" or not promised:
        return None
    setting = (
        "the tool is `strict`" if tool and tool.strict else f"the strict level is {code(level)}"
    )
    keyword = problem.violations[0].keyword if problem.violations else None
    if level in ("parameter", "2") or keyword not in (
        None,
        "type",
        "required",
        "enum",
        "additionalProperties",
    ):
        fix = (
            f"The grammar does not enforce {code(keyword or 'the name')} here: check it in the"
            " application."
        )
        return Diagnosis(
            fix, "workaround", False, [f"The call breaks its schema although {setting}."]
        )
    fix = f"To have the schema enforced, {constrain(facts.deployment, 'parameter')}."
    return Diagnosis(fix, "setting", False, [f"The call breaks its schema although {setting}."])


@mechanism("decoding", "different")
def grammar_distorts_value(facts: Facts, problem: Problem) -> Diagnosis | None:
    """A grammar forbids the next character or key, and a value ends early or goes missing."""
    difference, call = problem.difference, problem.call
    if not difference or not call or not _has_grammar(facts):
        return None
    got, due = (
        value if isinstance(value, str) else as_json(value)
        for value in (difference.got, difference.due)
    )
    if (
        difference.got is not ABSENT
        and difference.due is not ABSENT
        and got
        and due.startswith(got)
        and due != got
    ):
        # Free text may end anywhere by the model's choice; a number or an escape is telling.
        if (
            isinstance(difference.due, str)
            and re.match(r"[A-Za-z0-9 ,.]", due[len(got)])
            and not facts.constrained
        ):
            return None
        evidence = f"A constraint was on, and the value ends just before {quote(due[len(got)])}."
        return Diagnosis(
            "Remove length and pattern limits from this argument, or turn the constraint off, and"
            " measure again.",
            "workaround",
            False,
            [evidence],
        )
    schema = (facts.schemas or {}).get(call.name)
    declared = list(schema.get("properties", ())) if isinstance(schema, dict) else []
    key = difference.path[0] if len(difference.path) == 1 else None
    if (
        difference.got is ABSENT
        and key in declared
        and any(k in call.arguments for k in declared[declared.index(key) + 1 :])
    ):
        evidence = (
            "The grammar takes keys in declared order only, and the model wrote a later one before"
            f" {code(key)}."
        )
        return Diagnosis(
            f"Make {code(key)} required, or declare it last.", "workaround", False, [evidence]
        )
    return None
