"""Everything that one exchange shows, worked out when first asked for. It is never changed."""

from forensics.domain.changed_copy import replace
from forensics.domain.earlier_turns import Task
from forensics.domain.exchange import Call, Exchange
from forensics.domain.json_values import leaves
from forensics.domain.lazy import lazy
from forensics.domain.messages import said_by, text_of, turns_of
from forensics.domain.quotes import code, quote
from forensics.domain.verdict import Evidence, Violation
from forensics.formats.attempt import Attempt, Schemas
from forensics.formats.catalogue import Format
from forensics.formats.identify import (
    ENGINES,
    format_taught,
    formats_of_model,
    formats_of_parser,
    is_among,
)
from forensics.formats.output_reader import END_OF_TURN
from forensics.schemas.rules import Rule
from forensics.schemas.tools import Toolset, offered_in, toolset
from forensics.servers.error_signatures import Signature, signature_of
from forensics.servers.profiles import profile_of
from forensics.servers.tool_errors import INVITES_A_RETRY, is_short_error
from forensics.templates.flaw import Flaw, FlawKind
from forensics.templates.probe import opens_thinking, probe
from forensics.templates.sandbox import Rendering, is_jinja
from forensics.templates.tool_declarations import declared_in
from forensics.trace.prompt import Origin, Prompt, audited, can_render, rendered
from forensics.trace.raw_output import Output, OutputFinder
from forensics.trace.validations import Validations

_RESULTS_ARE_TEXT = Task(None)


class Trace:
    def __init__(self, exchange: Exchange, rules: tuple[Rule, ...] = ()) -> None:
        self.exchange, self.rules = exchange, rules
        self.request, self.deployment = exchange.request, exchange.deployment
        self.response, self.error = exchange.response, exchange.error
        self.capture = exchange.capture
        self.error_message = exchange.error.message if exchange.error else ""
        self.logged_prompt = None if "prompt" in self.capture.cut else exchange.prompt
        self.profile = profile_of(self.deployment)
        self._validations = Validations()

    def with_output(self, output: Output | None) -> "Trace":
        """The same exchange, with `output` in place of our own reading of it."""
        other = Trace(self.exchange, self.rules)
        other.__dict__.update(output=output, tools=self.tools, own_formats=self.own_formats)
        other._validations = self._validations
        return other

    # The request

    @lazy
    def tools(self) -> Toolset | None:
        """The offered tools; from the prompt if the request was not logged."""
        if self.request.tools is not None:
            return offered_in(self.request)
        if self.logged_prompt and (not self.request.messages or "tools" in self.capture.lacks):
            return toolset(found) if (found := declared_in(self.logged_prompt)) else None
        return None

    @property
    def schemas(self) -> Schemas:
        return None if self.tools is None else self.tools.schemas

    def is_offered(self, name: str | None) -> bool:
        """True also where the tools are not known."""
        return self.tools is None or name in self.tools

    def named(self, name: str | None) -> str:
        """A tool's name for a sentence. One that nobody declared is logged text."""
        if not name:
            return "a tool"
        return code(name) if self.tools and name in self.tools else quote(name)

    @property
    def call_expected(self) -> bool | None:
        expected = self.exchange.expected
        return None if expected is None else bool(expected["calls"])

    @property
    def expectation_is_unconfirmed(self) -> bool:
        return bool((self.exchange.expected or {}).get("unconfirmed"))

    @property
    def arguments_are_confirmed(self) -> bool:
        """Whether `expected` gives the arguments, and not only the names."""
        calls = (self.exchange.expected or {}).get("calls")
        return bool(calls) and all("arguments" in call for call in calls or ())

    @lazy
    def turns(self) -> list[tuple[Call, ...]]:
        """The calls of each message."""
        return turns_of(self.request)

    @lazy
    def earlier_calls(self) -> list[Call]:
        return [call for turn in self.turns for call in turn]

    def repeats_earlier(self, call: Call | None) -> bool:
        return call is not None and any(map(call.equals, self.earlier_calls))

    @lazy
    def conversation(self) -> str:
        """The text of all messages, and the arguments of earlier calls."""
        texts = (text_of(message.get("content")) for message in self.request.messages)
        values = leaves([call.arguments for call in self.earlier_calls])
        return "\n".join([*texts, *(str(value) for _, value in values)])

    @lazy
    def given(self) -> str:
        """What the model was told: not its own words, nor the results that only repeat a failed call."""
        messages = self.request.messages
        told = said_by(messages, "system", "developer", "user")
        results = said_by(messages, "tool", "function")
        return "\n".join([*told, *(one for one in results if not is_short_error(one))])

    @property
    def instructions(self) -> str:
        return "\n".join(said_by(self.request.messages, "system", "developer"))

    @property
    def last_role(self) -> str | None:
        return self.request.messages[-1].get("role") if self.request.messages else None

    @property
    def was_just_answered(self) -> bool:
        """Whether the last message is a tool's result that gives no reason to call again."""
        last = text_of(self.request.messages[-1].get("content")) if self.last_role == "tool" else ""
        return self.last_role == "tool" and not INVITES_A_RETRY.search(last)

    @property
    def has_request(self) -> bool:
        return bool(self.request.messages) and "request" not in self.capture.cut

    @property
    def is_from_a_trajectory(self) -> bool:
        """An agent's own record. It may have sent the server other messages and other fields."""
        return "exact_request" in self.capture.lacks

    def violations(self, call: Call) -> tuple[Violation, ...]:
        """Empty also if the schema is unknown or cannot be applied; see `why_not_validated`."""
        return self._validations.of(call, self.tools).violations

    def why_not_validated(self, call: Call) -> str | None:
        return self._validations.of(call, self.tools).why_not

    def is_valid(self, call: Call) -> bool:
        return call.readable and self.is_offered(call.name) and not self.violations(call)

    @lazy
    def last_asked(self) -> str:
        return next(reversed(said_by(self.request.messages, "user")), "")

    # The formats: the model's, the prompt's and the parser's

    @lazy
    def own_formats(self) -> tuple[Format, ...]:
        by_name = formats_of_model(self.deployment.model or self.deployment.name)
        maker = self._taught_by(self.deployment.reference_template)
        return by_name if maker is None or maker in by_name else (maker,)

    @lazy
    def parser_formats(self) -> tuple[Format, ...]:
        return formats_of_parser(self.deployment.tool_parser, self.deployment.server)

    @lazy
    def taught(self) -> Format | None:
        if prompt := self.logged_prompt:
            for text in said_by(self.request.messages, "user", "tool"):
                prompt = prompt.replace(text, "") if len(text) > 20 else prompt
            return format_taught(prompt)
        return self._taught_by(self.deployment.chat_template)

    def _taught_by(self, template: str | None) -> Format | None:
        return probe(template, self.deployment).teaches if template and is_jinja(template) else None

    def parser_reads(self, format: Format | None) -> bool:
        return is_among(format, self.parser_formats)

    @property
    def is_foreign(self) -> bool:
        """Whether the text is in a format that is neither the model's, the prompt's nor the parser's."""
        if not self.own_formats or is_among(self.format, (*self.own_formats, *self.parser_formats)):
            return False
        return not is_among(self.format, [self.taught])

    @property
    def writes_foreign_format(self) -> bool:
        """Whether the calls are foreign, and not the plain JSON in which a forced call may come."""
        is_json = self.text.lstrip().startswith(("{", "[{", "[ ", "[\n"))
        return self.is_foreign and not (is_json and self.request.forced)

    @lazy
    def error_signature(self) -> Signature | None:
        names = (
            self.deployment.model or "",
            str(self.request.body.get("model") or ""),
            *(self.schemas or ()),
        )
        return signature_of(self.error, filter(None, names)) if self.error else None

    @property
    def is_streamed(self) -> bool:
        return bool(self.request.stream or self.exchange.raw_chunks)

    # The output

    @lazy
    def output(self) -> Output | None:
        likely = [*self.own_formats, *self.parser_formats]
        if not self.own_formats and self.taught:
            likely.insert(0, self.taught)
        # A log without reasoning may hold only what followed the thinking.
        starts_at_start = "reasoning" not in self.capture.lacks or self.exchange.raw_output is None
        opened = starts_at_start and opens_thinking(self.logged_prompt or "")
        stopped = self.response is not None and self.response.stop_reason in self.request.stop
        likely = list(dict.fromkeys(likely))
        return OutputFinder(
            self.exchange, likely, self.schemas, opened, stopped or self.hit_limit
        ).find()

    @lazy
    def attempts(self) -> tuple[Attempt, ...]:
        return self.output.reading.calls if self.output else ()

    @lazy
    def has_raw(self) -> bool:
        return self.output is not None and self.output.whole

    @property
    def text(self) -> str:
        return self.output.text if self.output else ""

    @property
    def answer(self) -> str:
        """The output, less its thinking and its calls."""
        return (
            self.output.reading.content if self.output and self.output.field != "reasoning" else ""
        )

    @property
    def still_thinking(self) -> bool:
        return self.output is not None and self.output.reading.thinking_open

    def written(self, attempt: Attempt | None, call: Call | None) -> str:
        """A call's text, or else the text of its arguments as delivered."""
        if attempt:
            return self.text[attempt.start : attempt.end]
        return call.arguments if call and isinstance(call.arguments, str) else ""

    @lazy
    def format(self) -> Format | None:
        """The format of the attempted calls, or else the one that they would have had."""
        if self.output and (self.attempts or self.output.reading.quoted):
            return self.output.reading.format
        likely = (*self.parser_formats, *self.own_formats)
        if self.deployment.server not in ("", *ENGINES) and not any(
            map(self.parser_reads, self.own_formats)
        ):
            likely = (
                *self.own_formats,
                *self.parser_formats,
            )  # other engines name parsers their own way
        return next(iter(likely), None) or self.taught

    @lazy
    def delivered(self) -> tuple[Call, ...] | None:
        if self.response is None or "names" not in self.capture.lacks:
            return self.response.calls if self.response else None
        # A server's log of deltas has the arguments alone, in the order of the attempts.
        calls, names = self.response.calls, [attempt.name or "" for attempt in self.attempts]
        if not names or (len(calls) != len(names) and all(call.readable for call in calls)):
            return None
        return tuple(replace(call, name=name) for call, name in zip(calls, names, strict=False))

    @lazy
    def calls(self) -> tuple[Call, ...]:
        """What the client got; without a response, what it would have got."""
        if self.delivered is not None:
            return self.delivered
        return tuple(attempt.call for attempt in self.attempts if attempt.arguments is not None)

    def at(self, sentence: str, start: int, end: int) -> Evidence:
        """Evidence about these characters of the output."""
        if self.output is None:
            return Evidence(sentence)
        return Evidence(sentence, self.output.field, start, end)

    # How generation ended

    @property
    def completion_tokens(self) -> int | None:
        return (self.response and self.response.completion_tokens) or self.capture.completion_tokens

    @property
    def prompt_tokens(self) -> int | None:
        return (self.response and self.response.prompt_tokens) or self.capture.prompt_tokens

    @property
    def context_is_full(self) -> bool:
        window = self.deployment.max_model_len
        return bool(window and (self.prompt_tokens or 0) + (self.completion_tokens or 0) >= window)

    @lazy
    def hit_limit(self) -> bool:
        """`finish_reason` is often rewritten, so the sampler's word and the count outrank it."""
        if self.exchange.raw_finish_reason in ("stop", "length"):
            return self.exchange.raw_finish_reason == "length"
        budget, used = self.request.max_tokens, self.completion_tokens
        if (budget and used and used >= budget) or self.context_is_full:
            return True
        return self.response is not None and self.response.finish_reason == "length"

    @property
    def stop_strings(self) -> list[str]:
        """The request's own, less the tokens that end a turn anyway."""
        # In Harmony, `<|end|>` ends a message, and the call is in the next one.
        inner = ("<|end|>",) if self.format and self.format.name == "harmony" else ()
        return [stop for stop in self.request.stop if stop in inner or stop not in END_OF_TURN]

    @property
    def stopped_by_itself(self) -> bool:
        if self.hit_limit:
            return False
        budget, said_stop = (
            self.request.max_tokens,
            self.response and self.response.finish_reason == "stop",
        )
        if (
            self.exchange.raw_finish_reason == "stop"
            or said_stop
            or (budget and self.completion_tokens)
        ):
            return True
        # `tool_calls` may be a rewritten `length`, unless the text is too short and its last call is closed.
        is_closed = (
            self.has_raw and bool(self.attempts) and not self.attempts[-1].has("cut", "unclosed")
        )
        return is_closed and (not budget or len(self.text.encode(errors="replace")) < budget)

    # The prompt

    @lazy
    def rendering(self) -> Rendering | None:
        return rendered(self.exchange, self.deployment.chat_template)

    @lazy
    def reference_prompt(self) -> str | None:
        rendering = rendered(self.exchange, self.deployment.reference_template)
        return rendering.text if rendering else None

    @lazy
    def prompt(self) -> Prompt | None:
        if self.logged_prompt is not None:
            origin: Origin = "server" if self.capture.prompt_rendered_now else "logged"
            return audited(self.exchange, self.logged_prompt, origin, self.tools)
        if self.rendering and self.rendering.text is not None:
            return audited(self.exchange, self.rendering.text, "rendered", self.tools)
        return None

    @property
    def prompt_was_logged(self) -> bool:
        return self.logged_prompt is not None and not self.capture.prompt_rendered_now

    def flaw(self, *kinds: FlawKind) -> Flaw | None:
        return self.prompt.flaw(*kinds) if self.prompt else None

    @lazy
    def prompt_is_worth_a_look(self) -> bool:
        """Rendering is slow. For a sound-looking exchange, do it only if the template is suspect."""
        template = self.deployment.chat_template
        if (
            self.logged_prompt is not None
            or not template
            or not can_render(self.exchange, template)
        ):
            return True
        probed = probe(template, self.deployment)
        if probed.flaws or probed.error:
            return True
        if not probed.keeps_parallel_calls and any(len(calls) > 1 for calls in self.turns):
            return True
        for message in _RESULTS_ARE_TEXT.resume(self.request)[0]:
            if isinstance(message.get("content"), list) and message.get("role") == "tool":
                return True
        _RESULTS_ARE_TEXT.finish(self.request, None)
        return False
