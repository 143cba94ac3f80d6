"""Generation was ended, steered or turned into text wrongly."""

from forensics.attribution.mechanisms.mechanism import Failure, mechanism
from forensics.attribution.traits import has_trait
from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Overflow
from forensics.domain.fix import Fix
from forensics.domain.quotes import code, count, listed, quote
from forensics.domain.vocabulary import FixAction, Remedy
from forensics.schemas.dialects import standard
from forensics.schemas.walk import subschemas
from forensics.servers.fixes import (
    DOCTOR,
    GUARD,
    NO_GRAMMAR_LEFT,
    budget_field,
    capitalised,
    constrain,
    engine_title,
    raise_context,
    raise_max_tokens,
    remove_default,
    upgrade,
)
from forensics.servers.parsers import can_force_a_call, lacks_tag
from forensics.servers.request_fields import END_MASKS
from forensics.trace.constraint import (
    answer_shape,
    further_constraint,
    is_constrained,
    is_forced,
    strict_level,
)
from forensics.trace.sampling import (
    as_request_fields,
    extreme_settings,
    greedy_against_advice,
    penalties,
    runs_in_a_loop,
)
from forensics.trace.schema_suspects import BASIC_KEYWORDS, suspect_keywords
from forensics.trace.token_counts import tokens_needed
from forensics.trace.trace import Trace

_ROOM_FOR_OUTPUT = 1024


def _in_request(text: str, remedy: Remedy = "setting", action: FixAction = "change_request") -> Fix:
    return Fix(action, text, remedy, "client")


def _on_server(text: str, remedy: Remedy = "setting") -> Fix:
    return Fix("change_server", text, remedy, "server")


def _unconstrained(trace: Trace) -> str:
    """How to turn off what put a grammar on this request."""
    tools = trace.tools.tools.values() if trace.tools else ()
    changes = (
        trace.request.forced and 'send `"tool_choice": "auto"`',
        any(tool.strict for tool in tools) and "remove `strict` from the tools",
        (field := answer_shape(trace)) and f"leave {code(field)} out",
        strict_level(trace) and "turn the server's strict level off",
    )
    return listed([one for one in changes if one]) or "turn the server's grammar off, if it can"


# How generation ended


@mechanism("decoding", "token_limit")
def cut_by_token_limit(failure: Failure) -> Fix:
    """The token limit ends generation before the call is complete."""
    trace, body = failure.trace, failure.trace.request.body
    window, used = (
        trace.deployment.max_model_len,
        trace.completion_tokens or trace.request.max_tokens or 128,
    )
    room = window - trace.prompt_tokens if window and trace.prompt_tokens else None
    is_full = trace.capture.overflow is not None and trace.capture.overflow.by_output
    if window and (is_full or (room is not None and room <= used)):
        return raise_context(trace.deployment, 2 * window, "shorten the history", body)
    defaults = trace.deployment.generation_config or {}
    is_capped = used in (defaults.get("max_tokens"), defaults.get("max_new_tokens"))
    if is_capped and used < (trace.request.max_tokens or 0):
        return remove_default(trace.deployment, "max_tokens")
    fix = raise_max_tokens(budget_field(trace.deployment, body), used, room)
    if loop := runs_in_a_loop(trace):
        text = (
            f"{fix.text} If it still repeats itself, use the model publisher's sampling settings."
        )
        return replace(
            fix,
            text=text,
            because=(f"The output ends in repeats of {quote(loop)}, and may never have ended.",),
        )
    return replace(fix, because=("The model was still thinking.",) if trace.still_thinking else ())


@mechanism("decoding", "context_cut")
def prompt_cut_by_context(failure: Failure) -> Fix:
    """The prompt was longer than the context window, and the server cut off part of it."""
    trace = failure.trace
    warned = trace.capture.overflow or Overflow()
    counts = (tokens_needed(trace), trace.prompt_tokens, warned.needed, warned.context)
    enough = 2 ** (max(one or 0 for one in counts) + _ROOM_FOR_OUTPUT).bit_length()
    fix = raise_context(trace.deployment, enough, "offer fewer tools", trace.request.body)
    is_overridden = warned.context and warned.default and warned.context != warned.default
    if is_overridden and fix.component == "server":
        text = (
            f"Raise `num_ctx` to {enough} in the request's `options` or in the Modelfile. The"
            f" context was {warned.context:,}, so the server's own {warned.default:,} was overridden."
        )
        return Fix("raise_context", text, "setting", None, str(enough))
    return fix


@mechanism("decoding", "stop_string", "stop_token")
def cut_by_stop_string(failure: Failure) -> Fix:
    """A stop string or stop token ends generation before the call is complete."""
    stop = failure.subject
    if failure.kind == "stop_token":
        return _in_request(f"Remove {code(stop)} from `stop_token_ids`.")
    if stop not in failure.trace.request.stop:
        return _on_server(f"Remove {quote(stop)} from the stop strings that the server adds.")
    return _in_request(f"Remove {quote(stop)} from `stop` on requests with tools.")


@mechanism("decoding", "end_token_passed", "end_masked", "endless_copies", "endless_calls")
def end_token_missed(failure: Failure) -> Fix:
    """Generation goes on past the end of the turn, because the end token does not stop it."""
    if field := next(filter(failure.trace.request.body.get, END_MASKS), None):
        return _in_request(f"Remove {code(field)} from the request.")
    trace = failure.trace
    if failure.kind == "endless_calls" and is_forced(trace):
        return _in_request('Send `"tool_choice": "auto"` on turns where one call is enough.')
    token = code(failure.subject) if failure.subject else "the token that ends a turn"
    text = capitalised(trace.profile.add_end_token.format(token))
    if not failure.subject:
        return _on_server(f"{text}, if it is missing there. Check that no grammar blocks it.")
    return _on_server(
        f"{text}{'' if failure.subject in trace.request.stop else ', or send it in `stop`'}."
    )


# Tokens as text


@mechanism("decoding", "markers_stripped")
def special_tokens_stripped(failure: Failure) -> Fix:
    """The call's markers are special tokens, and decoding removes them before the parser runs."""
    trace, how = failure.trace, failure.trace.profile.keep_special_tokens
    asked = trace.request.body.get("skip_special_tokens")
    if asked is False:
        text = f"The request already asks to keep them. {upgrade(trace.deployment)}"
        return Fix("upgrade", text, "none_known", "server")
    if asked:
        return _in_request('Send `"skip_special_tokens": false`.')
    return (_in_request if how.component == "client" else _on_server)(f"{capitalised(how.text)}.")


@mechanism("decoding", "undecoded")
def tokens_decoded_wrongly(failure: Failure) -> Fix:
    """The server turns tokens into text wrongly, and leaves raw token names or broken characters."""
    return _on_server(
        "Serve the model with its publisher's own tokenizer files."
        f" {upgrade(failure.trace.deployment)}",
        "workaround",
    )


# Sampling


def _advised_sampling(failure: Failure) -> Fix:
    trace = failure.trace
    settings = (
        extreme_settings(trace)
        or penalties(trace)
        or [*filter(None, [greedy_against_advice(trace)])]
    )
    return _in_request(f"Send {as_request_fields(settings)}.", action="set_sampling")


@mechanism("decoding", "extreme_sampling", "penalty")
def sampling_spoils_copy(failure: Failure) -> Fix | None:
    """A penalty or a high temperature keeps the model from copying a value exactly."""
    return (
        _advised_sampling(failure)
        if has_trait("miscopied", failure.trace, failure.symptom)
        else None
    )


@mechanism("decoding", "extreme_sampling", "penalty", "greedy_sampling")
def sampling_derails_output(failure: Failure) -> Fix:
    """Extreme sampling settings turn the output into junk, a loop or a broken call."""
    return _advised_sampling(failure)


@mechanism("decoding", "token_filter")
def tokens_forbidden(failure: Failure) -> Fix:
    """The request forbids or favours some tokens, so the model cannot write what it means."""
    return _in_request(f"Remove {code(failure.subject)} from requests with tools.")


# Grammars


@mechanism("decoding", "speculation", "grammar_derailed")
def speculation_with_grammar(failure: Failure) -> Fix | None:
    """Speculative decoding gives the grammar tokens that it refuses, and the request fails."""
    if not failure.trace.deployment.speculative:
        return None
    return _on_server(
        f"Turn off speculative decoding, or {_unconstrained(failure.trace)}.", "workaround"
    )


@mechanism("decoding", "grammar_refused", "grammar_derailed")
def grammar_refuses_schema(failure: Failure) -> Fix:
    """The grammar backend cannot handle a valid schema, and the request fails."""
    trace = failure.trace
    flag = trace.profile.backend_flag
    if flag and (trace.deployment.structured_output_backend or "none") in flag:
        flag = None
    or_backend = f" Or try another grammar backend, with `{flag}`." if flag else ""
    if failure.kind == "grammar_derailed":
        text = "The grammar was built and then refused a token. Turn off speculative decoding if it is on."
        return _on_server(f"{text}{or_backend} {upgrade(trace.deployment)}", "workaround")
    tools = list(trace.tools.tools.values()) if trace.tools else []
    if suspects := suspect_keywords(trace):
        text = (
            f"Remove {code(suspects[0].keyword)} from the schema of {code(suspects[0].tool)}, and"
            " check it in the tool itself."
        )
    elif trace.request.forced:
        text = (
            'Send `"tool_choice": "auto"`: it is the server\'s own wrapper for a forced call'
            " that its backend refuses."
        )
    elif is_constrained(trace) or not tools:
        text = f"{capitalised(_unconstrained(trace))}.{or_backend}"
    else:
        size, name = max((_optional_arguments(tool.schema), tool.name) for tool in tools)
        text = (
            f"Make the largest schema smaller: {code(name)} has {count(size, 'optional argument')}."
            f" To find the tool for certain, run {DOCTOR}."
        )
    are_valid = trace.tools and not any(one.checker.problem for one in trace.tools.tools.values())
    fix = _in_request(text, "workaround", "change_schema" if suspects else "set_constraint")
    return replace(fix, because=("Every tool's schema is valid JSON Schema.",) if are_valid else ())


def _optional_arguments(schema: object) -> int:
    """A grammar grows with the ways of leaving them out."""
    parts = [part for _, part in subschemas(standard(schema))]
    return sum(
        key not in part.get("required", ())
        for part in parts
        if isinstance(part.get("properties"), dict) and isinstance(part.get("required", []), list)
        for key in part["properties"]
    )


@mechanism("decoding", "endless_whitespace")
def endless_whitespace(failure: Failure) -> Fix:
    """Under a grammar that allows any white space, the model writes it until the limit."""
    trace, profile = failure.trace, failure.trace.profile
    reaches_it = (
        profile.compact_json_reaches_calls or lacks_tag(trace.deployment) or answer_shape(trace)
    )
    if profile.compact_json_flag and reaches_it:
        return _on_server(f"Start the server with `{profile.compact_json_flag}`.")
    return _in_request(
        f"Show one compact call in the prompt, or {_unconstrained(trace)}.",
        "workaround",
        "set_constraint",
    )


@mechanism("decoding", "answer_shape")
def response_format_blocks_calls(failure: Failure) -> Fix:
    """`response_format` forces the whole output into the answer's shape, so no call can start."""
    return _in_request(
        f"Leave {code(failure.subject)} out until the tool results are in; send it on the last"
        " turn only.",
        action="set_constraint",
    )


@mechanism("decoding", "other_grammar")
def grammar_of_another_format(failure: Failure) -> Fix:
    """The server's grammar forces a format that is not the model's, and its parser cannot read it."""
    return _in_request(
        f"{capitalised(_unconstrained(failure.trace))}, so that the model writes its own format.",
        "workaround",
        "set_constraint",
    )


@mechanism("decoding", "forced_call")
def forced_call(failure: Failure) -> Fix:
    """`tool_choice` forces a call on a turn that needs none, or needs another."""
    return _in_request(
        'Send `"tool_choice": "auto"` on turns where the call is not certain.',
        action="set_constraint",
    )


@mechanism("decoding", "one_call")
def one_call_allowed(failure: Failure) -> Fix:
    """The request allows one call on a turn that needs several."""
    value = '"required"' if failure.subject == "tool_choice" else "true"
    return _in_request(
        f'Send `"{failure.subject}": {value}`, or expect one call a turn.', action="set_constraint"
    )


@mechanism("decoding", "calls_not_blocked", "choice_not_enforced", "not_enforced")
def constraint_not_enforced(failure: Failure) -> Fix:
    """The request asks for a constraint, and the server lets the model write past it."""
    trace, deployment, violations = (
        failure.trace,
        failure.trace.deployment,
        failure.symptom.violations,
    )
    if failure.kind == "calls_not_blocked":
        flag = trace.profile.flag_to_hide_tools
        or_flag = f", or start {trace.profile.title} with `{flag}`" if flag else ""
        return _in_request(f"Leave `tools` out of such requests{or_flag}.")
    if failure.kind == "choice_not_enforced":
        named = trace.request.named_tool
        offer = trace.named(named) if named else "the tools that may be called"
        ignores = "" if can_force_a_call(deployment) else " This server ignores `tool_choice` here."
        return _in_request(f"Offer only {offer}. {capitalised(GUARD)}.{ignores}", "workaround")
    call = failure.symptom.call
    if not trace.profile.honours_strict or lacks_tag(deployment):
        fix = further_constraint(trace, "parameter", call.name if call else None)
        why = f"{engine_title(deployment)} takes that setting here, and builds no grammar from it."
        lead = (
            capitalised(fix.text) if fix is NO_GRAMMAR_LEFT else f"To have it enforced, {fix.text}"
        )
        return replace(fix, text=f"{lead}.", because=(why,))
    if violations and violations[0].keyword not in BASIC_KEYWORDS:
        text = (
            f"Check {code(violations[0].keyword)} in the application. `forensics schemas` lists the"
            " keywords that each grammar backend ignores."
        )
        return _in_request(text, "workaround")
    if deployment.speculative:
        return _on_server(
            "Turn off speculative decoding, whose drafted tokens can get past a grammar.",
            "workaround",
        )
    fix = constrain(deployment, "parameter", is_strict=True, is_forced=trace.request.forced)
    if strict_level(trace) == "parameter" or fix is NO_GRAMMAR_LEFT:
        text = f"Check that no gateway or variable turns the grammar off. Until then, {GUARD}."
        return _on_server(text, "workaround")
    return replace(fix, text=f"To have the schema enforced, {fix.text}.")


@mechanism("decoding", "emptied_object", "key_order", "value_ends_early")
def grammar_distorts_value(failure: Failure) -> Fix:
    """A grammar forbids the next character or key, and a value ends early or goes missing."""
    name = code(failure.subject)
    text = {
        "emptied_object": f'Declare the keys of {name}, or give it `"additionalProperties": true`.',
        "key_order": f"Make {name} required, or declare it last.",
        "value_ends_early": (
            f"Remove length and pattern limits from {failure.argument}, or"
            f" {_unconstrained(failure.trace)}. Then measure again."
        ),
    }[failure.kind]
    return _in_request(text, "workaround", "change_schema")


@mechanism("decoding")
def generation_disturbed(failure: Failure) -> Fix:
    """Something other than the model ended or steered generation."""
    return _on_server(
        "Read the server's own log at this time for the reason, and retry such requests.",
        "workaround",
    )
