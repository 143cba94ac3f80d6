"""Failures that the earlier turns reveal, or that need no list of tools to be seen."""

import re

from forensics.domain.exchange import Call
from forensics.domain.json_values import decoded_or, leaves
from forensics.domain.messages import calls_of, ids_and_names, said_by, text_of
from forensics.formats.attempt import Span
from forensics.servers.tool_errors import OUTAGE_CODE, OUTAGE_WORDS, STILL_RUNNING, is_short_error
from forensics.trace.constraint import answer_shape
from forensics.trace.trace import Trace
from forensics.trace.user_words import ASKS_FOR_JSON, ASKS_FOR_TEXT
from forensics.trace.value_sources import occurs

_NAME_AND_ARGUMENTS = r"""\s*\[?\s*\{\s*"(?:name|action|function)"\s*:\s*"(?P<name>[\w.-]+)",
    \s*"(?:arguments|parameters|args|params|action_input)"\s*:\s*"?\{(?!\s*"type":\s*"object")"""
_CALL = re.compile(
    r"""^```(?P<fence>tool_(?:code|calls?|use))\b
      | ^(?:```\w*\s*)?\[?\s*\{\s*"(?P<key>tool_calls?|function_call|tool_use|tool|tool_name)"\s*:\s*["{\[]
      | ^(?:```\w*\s*)?\{\s*"(?:action|type)"\s*:\s*"(?P<value>tool_call|function_call|tool_use|call_tool)"
      | (?:\A|^```\w*|^<function>)"""
    + _NAME_AND_ARGUMENTS,
    re.MULTILINE | re.VERBOSE,
)
# These are calls only in an answer that ends as they do.
_LAST_CALLS = {
    ("}",): re.compile(r"(?<=\n\n)(?=\{)" + _NAME_AND_ARGUMENTS, re.VERBOSE),
    ("</invoke>", "</function_calls>"): re.compile(r'^<(parameter) name="', re.MULTILINE),
}
# A call's JSON as the whole answer, with its quotes escaped.
_QUOTED_CALL = re.compile(r'"?\{\\".{0,40}?name\\?": ?\\?"(?P<name>[\w.-]+)')
_AS_CODE = re.compile(r"^(?P<name>[A-Za-z][\w.-]*_\w+)\(.*\)\Z", re.MULTILINE)
_WAITS = re.compile(r"(?i)(?:\w*_)?(?:wait|poll|sleep)(?:_\w*)?\Z|sleep \d")
_WORDS_OF_A_REPLY = 8  # a longer value speaks to the user
_ANNOUNCES = re.compile(r"(?i)\b(?:let me(?! know)|let's|I(?:'ll| will| need to))\b[^\n.?!]*:\Z")
_INTENDS = re.compile(r"\b(?:I (?:need to|will|should)|I'll|Let me) (?:use|call|invoke)")
_RESULT = re.compile(
    r"""^(?:```|(?:```\w*\s*)?\{\s*"|<)(?P<key>(?:tool|function)_(?:call_)?(?:results?|responses?|outputs?))\b""",
    re.MULTILINE,
)


def times_in_a_row(trace: Trace) -> int:
    """How often these calls have now been made, with nothing between them but the same results."""
    calls, results, first_results, times = trace.calls, [], None, 1
    messages = trace.request.messages
    if trace.last_role != "tool" or not calls:
        return times
    for message in reversed(messages):
        if message.get("role") == "tool":
            results.append(text_of(message.get("content")))
            continue
        names = [name for _, name in ids_and_names(message)]
        is_same = names == [call.name for call in calls] and all(
            map(Call.equals, calls_of(message), calls)
        )
        if not is_same or results != (first_results := first_results or results):
            break
        times, results = times + 1, []
    if times > 1 and (any(map(_is_worth_a_retry, first_results or ())) or all(map(_waits, calls))):
        return 1
    return times


def _waits(call: Call) -> bool:
    """It sleeps, polls, or sends no keys to a terminal to see what it prints next."""
    given = call.arguments if isinstance(call.arguments, dict) else {}
    keys = (given.get(key) for key in ("keystrokes", "chars", "command"))
    is_idle = any(isinstance(one, str) and not one.strip() for one in keys)
    words = (call.name, *(one for one in given.values() if isinstance(one, str)))
    return is_idle or any(_WAITS.match(word) for word in words)


def _is_worth_a_retry(result: str) -> bool:
    start = result[:300]
    is_outage = "error" in start.lower() and (
        OUTAGE_CODE.search(start) or OUTAGE_WORDS.search(start)
    )
    return bool(is_outage or STILL_RUNNING.search(start))


def call_in_answer(trace: Trace) -> Span | None:
    """Where the answer has a call in a shape of the model's own."""
    quoted = _QUOTED_CALL.match(trace.answer)
    if quoted and trace.tools and quoted["name"] in trace.tools:
        return 0, len(trace.text)
    last_line = _AS_CODE.search(trace.answer)
    if last_line and trace.answer.count("```") % 2 == 0:
        # It says that it will use a tool of this name, and then writes the call as code.
        name = re.escape(last_line["name"])
        if re.search(rf"{name}`? (?:tool|function)|(?:tool|function) `?{name}", trace.answer):
            is_announced = _INTENDS.search(trace.answer)
            return _unasked(trace, _AS_CODE) if is_announced else None
    last = (pattern for ends, pattern in _LAST_CALLS.items() if trace.answer.endswith(ends))
    return next(filter(None, (_unasked(trace, one) for one in (_CALL, *last))), None)


def announces_a_call(trace: Trace) -> bool:
    """In the middle of its work, the model says what it will do next, up to the colon."""
    is_whole = trace.last_role == "tool" and "content" not in trace.capture.lacks
    return is_whole and bool(_ANNOUNCES.search(trace.answer.rstrip()[-200:]))


def result_in_answer(trace: Trace) -> Span | None:
    """Where the answer has what only a tool could have said."""
    if span := _unasked(trace, _RESULT):
        return span
    # JSON alone, with new facts, right after a call that failed.
    value = decoded_or(trace.answer) if trace.answer.startswith("{") else None
    results = said_by(trace.request.messages[-1:], "tool") if value else []
    if not results or not is_short_error(results[0]) or _asks_for_json(trace):
        return None
    facts = [path for path, one in leaves(value) if len(str(one).split()) < _WORDS_OF_A_REPLY]
    is_new = facts and not any(occurs(str(path[-1]), results[0]) for path in facts)
    return (0, len(trace.text)) if is_new else None


def _unasked(trace: Trace, pattern: re.Pattern[str]) -> Span | None:
    """Some applications ask for such text, and run it themselves."""
    found = pattern.search(trace.answer)
    if not found or ASKS_FOR_TEXT.search(trace.last_asked) or answer_shape(trace):
        return None
    word = next(filter(None, found.groups()))
    told = "\n".join(said_by(trace.request.messages, "system", "developer", "user"))
    # An application that gets its calls from the server does not read them from the text.
    is_taught = not trace.earlier_calls and re.search(rf"""["'`<]{re.escape(word)}\b""", told)
    if is_taught or trace.exchange.tool_results:
        return None
    start = max(0, trace.text.find(found[0]))
    return start, start + len(found[0])


def _asks_for_json(trace: Trace) -> bool:
    told = "\n".join(said_by(trace.request.messages, "system", "developer", "user"))
    return bool(answer_shape(trace) or ASKS_FOR_JSON.search(told))
