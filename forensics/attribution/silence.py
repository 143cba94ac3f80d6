"""An output with no call in it: when that is a failure, even though nothing was `expected`."""

from forensics.attribution.constraint import answer_shape
from forensics.attribution.facts import Facts
from forensics.attribution.imitation import copied_notation
from forensics.attribution.phrases import any_of
from forensics.attribution.problem import Problem
from forensics.attribution.sampling import extreme_settings, is_junk, loop_in
from forensics.attribution.token_counts import cut_by_window, too_few_for_tools
from forensics.attribution.traces import echoed_repr, own_header
from forensics.domain.messages import said_by, text_of
from forensics.domain.quoting import count, quote
from forensics.domain.verdict import Evidence

_MIN_HIDDEN_TOKENS = 8
_MIN_JUNK_CHARACTERS = 150
_GOT_NOTHING = any_of(
    r"(?:not|n't|never) (?:\w+ )?(?:receive|return|get|got|see|come back)",
    r"\b(?:no|empty|blank) (?:result|response|output|data)|(?:returned|received|got) nothing",
    r"(?:result|response|output) (?:is|was|came back|appears(?: to be)?) (?:empty|blank)",
)


def vanished_call(facts: Facts) -> Problem | None:
    """Signs of a call in a response that holds neither the call nor its text."""
    response = facts.response
    if response is None or facts.has_raw or facts.hit_limit:
        return None
    visible = response.content.strip() + response.reasoning.strip()
    billed = facts.completion_tokens or 0
    # No tokenizer needs more than one token for a byte.
    hidden = billed - len(visible.encode(errors="replace"))
    shows_all = "reasoning" not in facts.capture.lacks
    if response.finish_reason == "tool_calls":
        sentence = "`finish_reason` is `tool_calls`, and the response holds no call."
    elif (
        hidden >= _MIN_HIDDEN_TOKENS
        and shows_all
        and facts.request.tools
        and not response.content.strip()
    ):
        sentence = (
            f"{count(billed, 'token')} were generated, and the response shows"
            f" {count(len(visible), 'character')} and no call."
        )
    else:
        return None
    return Problem("vanished", "parse_failure", (Evidence(sentence),))


def prevented_call(facts: Facts) -> Problem | None:
    """No call is a failure only if the model had no chance to make one, or gave no answer."""
    request = facts.request
    offers_none = request.messages and not facts.tools and "tools" not in facts.capture.lacks
    if facts.due is False or request.tool_choice == "none" or offers_none:
        return None
    if sentence := _no_chance(facts):
        return Problem("missing", "missed_call", (Evidence(sentence),), presumed=True)
    if sentence := _no_answer(facts):
        return Problem("missing", "missed_call", (Evidence(sentence),))
    if facts.hit_limit:
        facts.warnings.append(
            "The answer was cut at the token limit; a call may have been about to follow."
        )
    return None


def _no_chance(facts: Facts) -> str | None:
    prompt = facts.prompt if facts.prompt_is_worth_a_look else None
    unseen = prompt.flaw("tools_not_rendered") if prompt else too_few_for_tools(facts, surely=True)
    # Elsewhere, a count near a power of two is too weak a sign to raise an alarm on.
    cuts_in_silence = facts.deployment.server == "ollama" and not facts.prompt_was_logged
    if unseen or (cuts_in_silence and facts.tools and cut_by_window(facts)):
        return "The request offers tools, and the output makes no call."
    if prompt and (flaw := prompt.flaw("results_dropped")) and _GOT_NOTHING.search(facts.answer):
        if text_of(facts.request.messages[-1].get("content")).strip() in flaw.subjects:
            return (
                f"The tool answered, and the model says that it got nothing: {quote(facts.answer)}."
            )
    if prompt and (flaw := prompt.flaw("message_dropped")):
        if facts.last_asked.strip() in flaw.subjects:
            return "The model never saw the user's last message, and the output makes no call."
    if facts.answer.startswith("{") and answer_shape(facts):
        if not said_by(facts.request.messages, "tool") and "json" not in facts.last_asked.lower():
            return "The request offers tools, and the output answers before any was called."
    return None


def _no_answer(facts: Facts) -> str | None:
    if facts.output is None:
        return None
    if not facts.answer and (facts.hit_limit or facts.stop_strings):
        return "The output ends before any call or answer."
    if not facts.answer and facts.output.reading.reasoning.strip():
        return "The output is all thinking, with no call and no answer."
    # A short answer about code or in several scripts looks like junk too.
    is_long = facts.hit_limit or len(facts.answer) > _MIN_JUNK_CHARACTERS
    is_derailed = is_long and extreme_settings(facts) and is_junk(facts.answer)
    if is_derailed or _follows_a_broken_prompt(facts):
        return "The output is neither a call nor an answer."
    return None


def _follows_a_broken_prompt(facts: Facts) -> bool:
    echo = echoed_repr(facts) if facts.answer.startswith(("None", "[")) else None
    # "None of them" is an answer; `None` by itself, or a list of parts, is not.
    if echo is not None and (facts.answer == "None" or facts.text[echo[0]] == "["):
        return True
    if not facts.prompt_is_worth_a_look:
        return False
    if facts.flaw("no_generation_prompt"):
        loops = facts.hit_limit and loop_in(facts.text)
        return bool(loops or own_header(facts) or not facts.answer)
    return copied_notation(facts) is not None
