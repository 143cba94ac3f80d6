"""The log cannot separate the suspects. Each verdict names them, and what to log to settle it."""

from typing import get_args

from forensics.attribution.causes.limits import ends_early, is_stump
from forensics.attribution.causes.parser import is_only_mistyped
from forensics.attribution.facts import Facts
from forensics.attribution.flags import log_raw_output
from forensics.attribution.mechanism import Diagnosis, mechanism
from forensics.attribution.problem import MEANING, Kind, Problem
from forensics.attribution.sampling import extreme_settings
from forensics.domain.quoting import as_json, listed, quote
from forensics.domain.words import Cause


def _between(suspects: tuple[Cause, ...], why: str, next_step: str) -> Diagnosis:
    sentence = f"{why} Suspects: {listed(suspects, 'or')}."
    return Diagnosis(f"To settle it, {next_step}.", "none_known", False, [sentence], suspects)


@mechanism("undetermined", "unparsable", "markup", "vanished", "schema", "unknown_tool")
def raw_output_not_logged(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The client got a broken call, and only the raw output can say who broke it."""
    call = problem.call
    if facts.has_raw or (problem.attempt and problem.kind != "markup"):
        return None
    suspects: tuple[Cause, ...] = ("parser", "model")
    why = "The raw output is not in the log."
    if problem.kind == "schema":
        # Some vLLM versions retype JSON values whose type stands behind a `$ref`.
        behind_ref = "$ref" in as_json(
            (facts.schemas or {}).get(call.name if call else "")
        ) and facts.deployment.server in ("vllm", "")
        if (facts.format and not behind_ref) or not is_only_mistyped(facts, problem):
            return None
        why = "Only a value's type is wrong, and some parsers choose that."
    elif problem.kind == "unknown_tool":
        if call and not any(character in call.name for character in '<>{}"\n[]'):
            return None
    elif problem.kind == "unparsable" and call:
        if is_stump(call.arguments) and not facts.stopped_by_itself:
            suspects = ("parser", "decoding", "model")
        elif facts.request.stream is False:
            return None
    return _between(suspects, why, log_raw_output(facts.deployment))


@mechanism("undetermined", "malformed")
def end_of_output_unknown(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The text breaks off inside a call, and the log does not say why generation ended."""
    if facts.stopped_by_itself or not ends_early(facts, problem):
        return None
    why = (
        "The log has neither a reliable finish reason nor a token count to hold against"
        " `max_tokens`."
    )
    return _between(
        ("decoding", "model"), why, "log `usage`, `max_tokens` and the sampler's own finish reason"
    )


@mechanism("undetermined", *MEANING)
def sampling_or_model(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The call is wrong under extreme sampling, without the damage that would tie it to that."""
    settings = extreme_settings(facts)
    if not settings:
        return None
    advised = listed([f'`"{s.field}": {s.advised:g}`' for s in settings])
    return _between(
        ("decoding", "model"),
        listed([str(s) for s in settings]) + ".",
        f"send the same request again with {advised}",
    )


@mechanism("undetermined", "unanswered")
def never_answered(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The server logged the request and no output."""
    why = (
        "vLLM logs nothing when a response has neither content nor calls, as when thinking takes"
        " the whole budget or swallows the call; a crash looks the same."
    )
    return _between(
        ("decoding", "parser"),
        why,
        "load the client's or gateway's log of the same traffic beside this one",
    )


@mechanism("undetermined", *get_args(Kind))
def unexplained(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The exchange failed in a way that matches no known mechanism."""
    if problem.kind == "error":
        why = "The message does not say which layer failed."
        return _between(
            ("template", "decoding", "application"),
            why,
            "read the server's own log at this time for a traceback",
        )
    error = (
        f" The server's parser raised {quote(facts.capture.parser_error)}."
        if facts.capture.parser_error
        else ""
    )
    return _between(("parser", "model"), f"No rule fits.{error}", log_raw_output(facts.deployment))
