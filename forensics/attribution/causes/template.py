"""The prompt lost, mangled or mis-taught something, and the output shows the damage."""

import re
from collections.abc import Callable

from forensics.attribution.checks import repeats_earlier
from forensics.attribution.facts import Facts
from forensics.attribution.flags import larger_context, use_template
from forensics.attribution.grounding import conversation, invented, occurs
from forensics.attribution.mechanism import Diagnosis, mechanism
from forensics.attribution.problem import MEANING, WRITING, Problem
from forensics.attribution.prompt import audited, rendered
from forensics.attribution.token_counts import too_few_for_tools
from forensics.domain.messages import earlier_calls
from forensics.domain.quoting import as_json, code, quote
from forensics.domain.values import leaves
from forensics.domain.verdict import Evidence
from forensics.formats.identify import alike
from forensics.schemas.expectations import ABSENT
from forensics.templates.declarations import (
    declaration_span,
    escaped_value,
    lost_constraint,
    shows_argument,
)
from forensics.templates.difference import change_behind
from forensics.templates.flaw import Flaw
from forensics.templates.rendering import encoder_of

_TEMPLATE_ERROR = re.compile(
    r"jinja|template|raise_exception|UndefinedError|has no attribute|item pairs from a mapping|is"
    r" undefined"
    r"|can only concatenate|NoneType.{0,40}(?:iterable|subscriptable)|roles must alternate|unknown"
    r" (?:filter|test|method)"
    r"|(?:unexpected|unknown|unsupported) (?:message )?role|does not support tools",
    re.I,
)
_MARKER = re.compile(r"<\|?/?[\w▁｜|:-]{3,40}>|\[/?[A-Z_]{4,30}\]")
_ROLE_HEADER = re.compile(r"\s*(?:<\|\w+\|>)?\s*(?:assistant|user|model)\b\s*(?:\n|<|:)", re.I)
_WINDOWS = {2**power for power in range(9, 21)}


def _repair(facts: Facts, advice: str, is_cured: Callable[[str], bool] | None = None) -> str:
    """The fix: the very lines if undoing one change from the reference cures it, else advice."""
    deployment = facts.deployment
    served, reference = deployment.chat_template, deployment.reference_template
    if encoder := encoder_of(deployment):
        return (
            f"{advice} This deployment's prompts come from {encoder}, so a Jinja template changes"
            " nothing."
        )
    if is_cured and reference and served != reference and is_cured(reference):
        if (
            served
            and (change := change_behind(served, reference, is_cured))
            and len(change.reference) < 150
        ):
            if change.reference.strip():
                return (
                    f"In the chat template, change {change.place} from"
                    f" {code(change.served.strip())} to {code(change.reference.strip())}, as in the"
                    " reference."
                )
        place = f" (it differs at {change.place})" if served and change else ""
        return (
            f"Serve the reference template{place}, with {use_template(deployment)}: it renders this"
            " request without the flaw."
        )
    return f"{advice} Serve the mended template with {use_template(deployment)}."


def _blame(
    facts: Facts, flaw: Flaw, advice: str, link: str | Evidence | None, seen: bool = True
) -> Diagnosis:
    prompt = facts.prompt
    assert prompt

    def is_cured(template: str) -> bool:
        rendering = rendered(facts.exchange, template)
        text = rendering.text if rendering else None
        return text is not None and not audited(facts.exchange, text, "rendered", facts.tools).flaw(
            flaw.kind
        )

    evidence: list[Evidence | str] = [prompt.evidence(flaw), *([link] if link else [])]
    if flaw.kind in ("results_dropped", "calls_dropped") and facts.rendering:
        blanks = [
            (name, line)
            for name, line in facts.rendering.undefined.items()
            if line and name != "None"
        ]
        evidence += [
            f"Line {line} of the template prints {code(name)}, which is undefined."
            for name, line in blanks[:1]
        ]
    return Diagnosis(
        _repair(facts, advice, is_cured), "setting", seen and prompt.origin == "logged", evidence
    )


def _flaw(facts: Facts, *kinds: str) -> Flaw | None:
    return (
        next((flaw for flaw in facts.prompt.flaws if flaw.kind in kinds), None)
        if facts.prompt
        else None
    )


def _is_cut(problem: Problem) -> bool:
    return problem.attempt is not None and problem.attempt.has("cut", "unclosed")


@mechanism("template", "error", "unanswered")
def rendering_raises(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The chat template raises an error, or never finishes, on a valid request."""
    ours = facts.rendering if facts.rendering and facts.rendering.error else None
    message = facts.error.message if facts.error else ""
    said_so = bool(_TEMPLATE_ERROR.search(message))
    status = facts.error.status if facts.error else None
    if not said_so and (not ours or status in (401, 403, 404, 429)):
        return None
    evidence, advice = [], "Make the template accept this request's roles and content."
    if ours:
        line = f" at line {ours.line}" if ours.line else ""
        evidence.append(
            f"Rendering this request with the template fails{line}: {quote(ours.error, 160)}."
        )
        if ours.runaway:
            evidence[-1] = f"The template cannot be rendered: {ours.error}."
        advice = (
            "Remove the endless loop or allocation."
            if ours.runaway
            else f"Mend the template{line}."
        )
    if "support tools" in message:
        advice = "The model's template has no place for tools."

    def is_cured(template: str) -> bool:
        rendering = rendered(facts.exchange, template)
        return rendering is not None and rendering.error is None

    same_words = bool(ours and ours.error and ours.error[:40] in message)
    return Diagnosis(
        _repair(facts, advice, is_cured),
        "setting",
        same_words or (said_so and "emplate" in message) or "jinja" in message.lower(),
        evidence,
    )


@mechanism("template", "error", "malformed", "missing", "unknown_tool", "vanished", "lost")
def call_id_format(facts: Facts, problem: Problem) -> Diagnosis | None:
    """Earlier calls reach the prompt with ids that the model's format does not allow."""
    ids = [call.id or "" for call in earlier_calls(facts.request.messages)]
    if problem.kind == "error":
        if not facts.error or not re.search(
            r"call.?ids?\b.*(?:length|\b9\b|nine)", facts.error.message, re.I | re.S
        ):
            return None
        fix = (
            "Shorten each id in the history to nine letters and digits, in `tool_calls` and"
            " `tool_call_id` alike."
        )
        return Diagnosis(
            fix,
            "workaround",
            True,
            ["The prompt builder takes only ids of nine letters and digits."],
        )
    if not any(
        getattr(format.syntax, "numbered", False)
        for format in (*facts.own_formats, *facts.parser_formats)
    ):
        return None
    odd = next((one for one in ids if not re.fullmatch(r"functions\..+:\d+", one)), None)
    if odd is None or (facts.prompt and odd not in facts.prompt.text):
        return None
    attempt = problem.attempt
    copied = (
        attempt is not None and attempt.id is not None and not attempt.id.startswith("functions.")
    )
    mute = (
        problem.kind in ("missing", "vanished") and not facts.text.strip() and not facts.hit_limit
    )
    if not (copied or mute):
        return None
    evidence = [
        f"The history holds the id {quote(odd)}, where this format needs `functions.NAME:N`."
    ]
    evidence += (
        [f"The output copies that shape: {quote(attempt.id)}."] if copied and attempt else []
    )
    fix = (
        "Rewrite every id in the history to `functions.NAME:N`, with N counting from 0, in the"
        " template or in the client."
    )
    return Diagnosis(fix, "setting", copied and facts.logged_prompt is not None, evidence)


@mechanism("template", "malformed", "schema", "unparsable")
def arguments_encoded_twice(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The prompt shows calls with quoted arguments or doubled braces, and the model copies that."""
    arguments = problem.call.arguments if problem.call else None
    text = (
        facts.text[problem.attempt.start : problem.attempt.end]
        if problem.attempt
        else str(arguments)
    )
    quoted = (
        isinstance(arguments, str) and bool(problem.call and problem.call.readable)
    ) or '"{\\"' in text
    if quoted and (flaw := _flaw(facts, "arguments_encoded_twice")):
        advice = "Apply `tojson` to `arguments` only if it is not a string already."
        return _blame(facts, flaw, advice, "The output's arguments are quoted in the same way.")
    if re.search(r'\{\{\s*"', text) and (flaw := _flaw(facts, "doubled_braces")):
        return _blame(
            facts,
            flaw,
            "Write single braces in the template's calls.",
            "The output doubles its braces too.",
        )
    return None


@mechanism("template", "lost", "malformed", "missing")
def thinking_left_open(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The prompt leaves an earlier turn's thinking unclosed, and the model does the same."""
    if not facts.output or not facts.output.reading.thinking_open or facts.hit_limit:
        return None
    flaw = _flaw(facts, "thinking_left_open")
    return flaw and _blame(
        facts,
        flaw,
        "Close `</think>` in every earlier turn, also one with calls and no text.",
        "The output never closes its thinking either.",
    )


@mechanism("template", "lost", "malformed", "missing", "garbled")
def teaches_another_format(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The prompt teaches a way of writing calls that is not the one the model was trained on."""
    own, taught = facts.own_formats, facts.taught if not _is_cut(problem) else None
    if not own or not taught or any(alike(taught, format) for format in own):
        return None
    # A parser that matches the template means that the team chose this format on purpose.
    chosen = any(alike(taught, format) for format in facts.parser_formats)
    wrote_own = facts.format in own and problem.kind in ("lost", "garbled")
    parser_reads_own = not facts.parser_formats or any(
        format in facts.parser_formats for format in own
    )
    has_reference = facts.deployment.reference_template is not None
    if wrote_own or (problem.kind == "missing" and not has_reference):
        return None
    if problem.kind in ("lost", "garbled") and (chosen or not (parser_reads_own or has_reference)):
        return None
    source = "the reference template teaches" if has_reference else "this model was trained on"
    sentence = f"teaches {taught.title}, where {source} {own[0].title}"
    evidence = facts.prompt.says(sentence) if facts.prompt else f"The template {sentence}."
    fix = f"Serve the maker's own template, with {use_template(facts.deployment)}."
    return Diagnosis(
        fix, "setting", facts.logged_prompt is not None and problem.kind != "missing", [evidence]
    )


@mechanism("template", "lost", *WRITING)
def stray_markup_copied(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The template writes markup that the reference does not, and the model copies it."""
    markers = dict.fromkeys(_MARKER.findall(facts.text[:5000]))
    own = facts.format.syntax.markers if facts.format in facts.own_formats and facts.format else ()
    markers = dict.fromkeys(m for m in markers if m not in own and "think" not in m)
    if not markers or not facts.prompt or facts.reference_prompt is None:
        return None
    for marker in markers:
        if marker in facts.prompt.text and marker not in facts.reference_prompt:
            start, copied = facts.prompt.text.index(marker), facts.text.index(marker)

            def is_cured(template: str, marker: str = marker) -> bool:
                rendering = rendered(facts.exchange, template)
                return bool(rendering and rendering.text and marker not in rendering.text)

            evidence = [
                facts.prompt.says(
                    f"holds {code(marker)}, which the reference template does not write",
                    (start, start + len(marker)),
                ),
                facts.at(f"The output copies {code(marker)}.", copied, copied + len(marker)),
            ]
            return Diagnosis(
                _repair(facts, f"Remove {code(marker)}.", is_cured),
                "setting",
                facts.prompt.origin == "logged",
                evidence,
            )
    return None


@mechanism("template", *WRITING)
def repr_in_prompt(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The template prints `None` or a list of parts as Python would, and the model copies it."""
    flaw = _flaw(facts, "repr_in_prompt")
    copied = flaw and re.search(
        r"\bNone" if flaw.subjects[0] == "None" else re.escape(flaw.subjects[0]), facts.text
    )
    if not flaw or not copied:
        return None
    advice = "Print `message.content or ''`, and join the text of its parts where it is a list."
    return _blame(facts, flaw, advice, facts.at("The output holds the same text.", *copied.span()))


@mechanism("template", *MEANING)
def prompt_cut_by_context(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The prompt was longer than the context window, and the server cut off its start."""
    tokens, window = facts.prompt_tokens or 0, facts.deployment.max_model_len
    at_window = (
        (window - 8 <= tokens <= window)
        if window
        else any(tokens + slack in _WINDOWS for slack in (0, 1))
    )
    if not at_window or not facts.tools:
        return None
    flaw = _flaw(facts, "tools_not_rendered", "tools_partly_rendered", "message_dropped")
    size = len(as_json([facts.request.messages, facts.request.tools])) // 4
    if facts.prompt and facts.prompt.origin != "rendered":
        if not flaw or (
            flaw.kind == "tools_partly_rendered"
            and problem.tools
            and not set(problem.tools) & set(flaw.subjects)
        ):
            return None
        evidence: list[Evidence | str] = [facts.prompt.evidence(flaw)]
    elif size > tokens * 1.1:
        evidence = [f"The request's messages and tools need about {size:,} tokens."]
    else:
        return None
    evidence.append(
        f"`prompt_tokens` is {tokens:,}, {'the' if window else 'a usual'} size of the context"
        " window."
    )
    larger = larger_context(facts.deployment, 1 << (max(size, tokens) + 1024).bit_length())
    return Diagnosis(
        f"Raise the context with {larger}, or offer fewer tools.",
        "setting",
        facts.logged_prompt is not None,
        evidence,
    )


@mechanism("template", "malformed", *MEANING)
def tools_not_rendered(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The request's tools never reach the prompt, so the model does not know of them."""
    if _is_cut(problem):
        return None
    advice = "Make the template print `tools`, or use the maker's tool-calling template."
    if flaw := _flaw(facts, "tools_not_rendered"):
        return _blame(facts, flaw, advice, None)
    flaw = _flaw(facts, "tools_partly_rendered")
    if flaw and {*problem.tools, problem.call.name if problem.call else ""} & set(flaw.subjects):
        return _blame(facts, flaw, "Make the template print every tool.", None)
    trusted = facts.prompt is not None and facts.prompt.origin != "rendered"
    if (
        not trusted
        and not facts.calls
        and not facts.attempts
        and (counted := too_few_for_tools(facts, surely=False))
    ):
        return Diagnosis(_repair(facts, advice), "setting", False, [counted])
    return None


@mechanism("template", *MEANING)
def tool_results_dropped(facts: Facts, problem: Problem) -> Diagnosis | None:
    """Tool results never reach the prompt, so the model repeats calls or invents their values."""
    flaw = _flaw(facts, "results_dropped")
    if not flaw:
        return None
    advice = (
        "Make the template print the `content` of `tool` messages, both as a string and as a list"
        " of parts."
    )
    lost = "\n".join(flaw.subjects)
    due = (
        problem.difference.due
        if problem.difference
        else [c.get("arguments") for c in (facts.exchange.expected or {}).get("calls", ())]
    )
    values = (
        value
        for _, value in leaves(due)
        if isinstance(value, str | int | float) and not isinstance(value, bool)
    )
    assert facts.prompt
    if needed := next(
        (v for v in values if occurs(v, lost) and not occurs(v, facts.prompt.text)), None
    ):
        return _blame(
            facts,
            flaw,
            advice,
            f"The value that was due, {quote(needed)}, stands only in the lost result.",
        )
    if repeats_earlier(facts, problem.call) and problem.kind != "different":
        return _blame(
            facts,
            flaw,
            advice,
            None if problem.kind == "ungrounded" else "The call repeats one whose result was lost.",
        )
    if facts.request.messages[-1].get("role") == "tool" and problem.kind != "different":
        return _blame(
            facts,
            flaw,
            advice,
            "The lost result is the very message that this turn answers.",
            problem.kind != "schema",
        )
    made_up = problem.call is not None and any(invented(facts, problem.call, conversation(facts)))
    return _blame(facts, flaw, advice, None, seen=False) if made_up else None


@mechanism("template", "extra", "other_tool", "ungrounded", "different", "malformed", "missing")
def history_dropped(facts: Facts, problem: Problem) -> Diagnosis | None:
    """Earlier calls or messages never reach the prompt, and the output lacks just what they held."""
    flaw = _flaw(facts, "calls_dropped")
    if flaw and repeats_earlier(facts, problem.call) and problem.kind != "different":
        return _blame(
            facts,
            flaw,
            "Make the template print each assistant message's `tool_calls`.",
            "The output makes that call again.",
        )
    flaw = _flaw(facts, "message_dropped", "calls_dropped")
    due = problem.difference.due if problem.difference else ABSENT
    if flaw and facts.prompt and isinstance(due, str | int | float):
        if occurs(due, conversation(facts)) and not occurs(due, facts.prompt.text):
            link = f"The value that was due, {quote(due)}, is in the request and not in the prompt."
            return _blame(
                facts, flaw, "Make the template print every message and earlier call.", link
            )
    return None


@mechanism("template", *WRITING)
def no_generation_prompt(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The prompt does not open the assistant's turn, so the model does not answer as one."""
    flaw = _flaw(facts, "no_generation_prompt")
    if not flaw or _is_cut(problem):
        return None
    header = _ROLE_HEADER.match(facts.text)
    link = facts.at("The output writes a turn's header itself.", *header.span()) if header else None
    if facts.request.body.get("add_generation_prompt") is False:
        assert facts.prompt
        return Diagnosis(
            'Remove `"add_generation_prompt": false` from the request.',
            "setting",
            bool(header),
            [facts.prompt.evidence(flaw)],
        )
    return _blame(
        facts,
        flaw,
        "End the template with the assistant's header under `{% if add_generation_prompt %}`.",
        link,
        bool(header),
    )


@mechanism("template", "schema", "different", "tool_failed")
def schema_lost(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The constraint that the call breaks is in the request's schema and not in the prompt."""
    prompt, tools = facts.prompt, facts.tools
    if not prompt or not tools or not problem.call or problem.call.name not in tools:
        return None
    tool = tools.tools[problem.call.name]
    span = declaration_span(prompt.text, tool, tools)
    losses = [
        lost_constraint(prompt.text, tool, tools, violation) for violation in problem.violations
    ]
    if (difference := problem.difference) and span:
        if difference.got is ABSENT and not shows_argument(
            prompt.text, tool, tools, difference.path
        ):
            losses.append(f"does not declare {code(difference.path[-1])}")
        elif escaped := escaped_value(prompt.text, [difference.due]):
            losses.append(f"shows the value that was due only as escapes: {quote(escaped)}")
    loss = next(filter(None, losses), None)
    if not loss:
        return None

    def is_cured(template: str) -> bool:
        rendering = rendered(facts.exchange, template)
        text = rendering.text if rendering else None
        return bool(text and problem.violations) and not any(
            lost_constraint(text or "", tool, tools, v) for v in problem.violations
        )

    advice = (
        "Have each tool printed whole, as `{{ tool | tojson }}` does; until then, say it in"
        f" the description of {code(tool.name)}."
    )
    return Diagnosis(
        _repair(facts, advice, is_cured),
        "setting",
        prompt.origin == "logged",
        [prompt.says(loss, span)],
    )
