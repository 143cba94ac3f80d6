"""Sending requests to the server under examination. Each answer goes to the ordinary judge."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from forensics.attribution.judge import examine
from forensics.attribution.results import Results
from forensics.domain.changed_copy import replace
from forensics.domain.errors import BadRecord, Unreachable
from forensics.domain.exchange import Call, Deployment, Json
from forensics.domain.json_values import value_at
from forensics.domain.secrets import mask
from forensics.domain.verdict import Verdict
from forensics.domain.vocabulary import Component
from forensics.engines.capture import Traffic, captured_exchange, native_record
from forensics.engines.http import NoAnswer, Server
from forensics.engines.identify import ServerInfo
from forensics.readers.log_entry import as_object, objects, present
from forensics.readers.native_record import deployment_fields, to_deployment, to_exchange
from forensics.servers.profile import Profile
from forensics.servers.profiles import profile_named
from forensics.trace.trace import Trace

ENGINES = ("vllm", "sglang", "llamacpp", "ollama")
# How each engine signs its responses. Gateways often pass the signature on.
_FINGERPRINTS = {"vllm": r"vllm-", "ollama": r"fp_ollama$", "llamacpp": r"b\d+-[0-9a-f]{7}"}
# Fields that some APIs refuse, and that no check needs.
_OPTIONAL = ("stream_options", "temperature")
_HELLO = [{"role": "user", "content": "Hello"}]
_MOST_OUTAGES = 3


@dataclass(frozen=True, eq=False)
class Answer:
    """One exchange with the server."""

    record: Json

    @cached_property
    def trace(self) -> Trace:
        return Trace(to_exchange(self.record))

    @cached_property
    def _judged(self) -> tuple[Verdict, Results]:
        return examine(self.trace)

    @property
    def verdict(self) -> Verdict:
        return self._judged[0]

    @property
    def results(self) -> Results:
        return self._judged[1]

    @property
    def evidence(self) -> str:
        return " ".join(map(str, self.verdict.evidence))

    @property
    def request(self) -> Json:
        return self.trace.request.body

    @property
    def calls(self) -> tuple[Call, ...]:
        return self.trace.delivered or ()

    @property
    def error_kind(self) -> str | None:
        """`None` without an error, and `unknown` for one that no signature describes."""
        if self.trace.error is None:
            return None
        if self.trace.error.status is None:
            return "unavailable"
        return self.trace.error_signature.kind if self.trace.error_signature else "unknown"

    @property
    def used_its_budget(self) -> bool:
        """Whether the request's own `max_tokens` ended the output."""
        budget, used = self.trace.request.max_tokens, self.trace.completion_tokens
        return bool(budget) and self.trace.hit_limit and (not used or used >= (budget or 0) - 1)

    @property
    def thinks(self) -> bool:
        response, output = self.trace.response, self.trace.output
        if response and (response.reasoning or response.reasoning_tokens):
            return True
        return output is not None and bool(output.reading.thinking)

    def has_same_calls(self, other: "Answer") -> bool:
        is_as_long = len(self.calls) == len(other.calls)
        return is_as_long and all(map(Call.equals, self.calls, other.calls))


def _readable(record: Json) -> Answer:
    try:
        to_exchange(record)
    except BadRecord as error:
        problem = str(error).partition(";")[0]
        rest = {key: value for key, value in record.items() if key != "response"}
        return Answer(
            rest | {"error": {"status": 200, "message": f"not a chat completion: {problem}"}}
        )
    return Answer(record)


@dataclass(eq=False)
class Examination:
    """`direct` examines the same model without the gateway."""

    server: Server
    info: ServerInfo
    on_request: Callable[[], None] = lambda: None
    direct: "Examination | None" = None
    budget: int = 128  # tokens for one call
    answers: list[Answer] = field(default_factory=list)
    varies: bool = False  # one request got different calls at temperature 0
    _repeated: int = 0
    _left_out: set[str] = field(default_factory=set)
    _refuses_logprobs: set[bool] = field(default_factory=set)  # with streaming, or without
    _limit_field: str = "max_tokens"

    @property
    def deployment(self) -> Deployment:
        return to_deployment(deployment_fields({"deployment": self.info.deployment}))

    @property
    def is_engine(self) -> bool:
        """Whether the address is an engine's own, as far as it tells."""
        return self.info.engine in ENGINES

    @property
    def component(self) -> Component | None:
        """Where a fault at this address is, if that is known."""
        return "server" if self.is_engine else None

    @property
    def engine(self) -> str | None:
        """The engine that generates, which a gateway may hide."""
        if self.is_engine:
            return self.info.engine
        if self.direct:
            return self.direct.engine
        signed = {
            str(as_object(one.record.get("response")).get("system_fingerprint"))
            for one in self.answers
        }
        found = (
            name for name, mark in _FINGERPRINTS.items() if any(map(re.compile(mark).match, signed))
        )
        return next(found, None)

    @property
    def profile(self) -> Profile:
        return profile_named(self.engine or "")

    def count(self, request: Json) -> Answer:
        """For its `prompt_tokens`: one token is generated, and no evidence is fetched."""
        return self.send(self._completed(request | {"max_tokens": 1}), evidence=False)

    def ask(self, request: Json, expected: tuple[Call, ...] | None = None) -> Answer:
        """At temperature 0 and within the budget, unless the request has other values or `None`."""
        calls = [{"name": one.name, "arguments": one.arguments} for one in expected or ()]
        return self.send(self._completed(request), None if expected is None else {"calls": calls})

    def again(self, answer: Answer) -> Answer:
        """The request of an answer from this server or another."""
        request = {key: value for key, value in answer.request.items() if key != "logprobs"}
        return self.send(request, answer.record.get("expected"))

    def repeats(self, answer: Answer) -> bool:
        """Whether the same calls come again. The first comparison takes three more answers of each side."""
        for _ in range(3 if self._repeated < 2 else 1):
            self.varies = self.varies or not self.again(answer).has_same_calls(answer)
        self._repeated += 1
        return not self.varies

    def with_logprobs(self, request: Json) -> tuple[Answer, list[float]]:
        """The answer, and each token's log probability if the server gives it. A record has none."""
        body = self._completed(request) | present(model=self.info.model, logprobs=True)
        with suppress(NoAnswer):
            reply = self.server.send("/v1/chat/completions", body)
            self.on_request()
            if reply.error is None:
                traffic = Traffic("chat", body, status=200, received=reply.text.encode())
                self.answers.append(_readable(native_record(traffic, self.info.deployment)))
                tokens = objects(value_at(reply.body, ("choices", 0, "logprobs", "content")))
                values = [one.get("logprob") for one in tokens]
                return self.answers[-1], [one for one in values if isinstance(one, int | float)]
        return self.ask(request), []

    def send(self, request: Json, expected: Json | None = None, *, evidence: bool = True) -> Answer:
        """The request as it is, to the examined model."""
        request = request | present(model=self.info.model)
        is_stream = bool(request.get("stream"))
        # Through a gateway, log probabilities are the only way to the raw output.
        wants_logprobs = evidence and not self.is_engine and is_stream not in self._refuses_logprobs
        if wants_logprobs and "logprobs" not in request:
            answer = self._exchange(request | {"logprobs": True}, expected, evidence)
            if answer.error_kind is None:
                return answer
            answer = self._exchange(request, expected, evidence)
            if answer.error_kind is None:
                self._refuses_logprobs.add(is_stream)
            return answer
        return self._exchange(request, expected, evidence)

    def _exchange(self, request: Json, expected: Json | None, evidence: bool) -> Answer:
        body = {
            self._limit_field if key == "max_tokens" else key: value
            for key, value in request.items()
            if key not in self._left_out
        }
        info = self.info if evidence else replace(self.info, engine=None)
        answer = _readable(captured_exchange(self.server, info, body) | present(expected=expected))
        self.on_request()
        if self._adapts_to(answer):
            return self._exchange(request, expected, evidence)
        self.answers.append(answer)
        last = [one.error_kind for one in self.answers[-_MOST_OUTAGES:]]
        if last == ["unavailable"] * _MOST_OUTAGES and request.get("messages") != _HELLO:
            self.require_answers()
        return answer

    def require_answers(self) -> None:
        """A server that has stopped answering cannot be examined. That is no fault of its set-up."""
        if (answer := self.count({"messages": _HELLO})).error_kind:
            raise Unreachable(
                f"{mask(self.server.root)} stopped answering after {len(self.answers) - 1} requests."
                f" {answer.verdict.evidence[0]} Run this again when it works."
            )

    def _adapts_to(self, refusal: Answer) -> bool:
        error = refusal.trace.error
        if error is None or error.status not in (400, 422) or refusal.error_kind == "too_long":
            return False
        if "max_tokens" in refusal.request and "max_completion_tokens" in error.message:
            self._limit_field = "max_completion_tokens"
            return True
        named = [name for name in _OPTIONAL if name in refusal.request and name in error.message]
        self._left_out.update(named)
        return bool(named)

    def _completed(self, request: Json) -> Json:
        usage = {"stream_options": {"include_usage": True}} if request.get("stream") else {}
        return present(**{"temperature": 0, "max_tokens": self.budget} | usage | request)
