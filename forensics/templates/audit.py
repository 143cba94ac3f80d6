"""A prompt compared with its request: what was lost, what was changed, and what was added."""

import re
from collections.abc import Iterator
from functools import cached_property

from msgspec import Struct

from forensics.domain.earlier_turns import Task
from forensics.domain.exchange import Call, Request
from forensics.domain.json_values import decoded_or
from forensics.domain.messages import reasoning_of, roles_of, text_of, turns_of
from forensics.domain.quotes import as_json, code, quote
from forensics.formats.output_reader import END_OF_TURN
from forensics.schemas.tools import Toolset
from forensics.templates.flaw import Flaw
from forensics.templates.request_in_prompt import MessageCheck, end_of_verbatim
from forensics.templates.tool_declarations import declaration_flaws

_BOS = re.compile(
    r"\s*(<\|begin_of_text\|>|<bos>|<s>|<｜begin▁of▁sentence｜>|<\|startoftext\|>|\[gMASK\]<sop>)\s*\1"
)
_NONE = re.compile(r"None(?<![\w ,:(=\[]None)(?![\w ,.])|None(?<=[>\n]None)")
_PARTS_REPR = re.compile(r"\[\{'(?:type': 'text'|text': )")
_QUOTED_OBJECT = re.compile(r'"\{(?<!\\"\{)(?:\\n|\s)*+\\"(?:[^"\\]|\\.)*+"')
_DOUBLED_BRACES = re.compile(r'\{\{\s*"\w+":')
_UNCLOSED_THINKING = re.compile(r"<think>(?:(?!</?think>).)*+(?!</think>)", re.S)
_TURN_ENDS = tuple(token for token in END_OF_TURN if token not in ("<|observation|>", "</s>"))
_HEADER = re.compile(
    r"(?:<[^<>]+>)?user(?:<[^<>]+>)?$|<[^<>/]*user[^<>]*>$|\[INST\]$", re.IGNORECASE
)
_START = 200  # characters, by which a message is recognised
# The searches for additions find nothing in a prompt without these.
_MARKS = ("{{", "[{'", "None", "<think>")
_LONGEST_MARK = max(map(len, _MARKS))


class _Checked(Struct, frozen=True):
    """The start of a prompt, which has a request's messages to the letter."""

    start: str = ""  # with one character more, which shows that a word ends there
    marks: tuple[str, ...] = ()


_VERBATIM = Task(_Checked())


def audit(request: Request, prompt: str, tools: Toolset | None) -> tuple[Flaw, ...]:
    messages, checked = _VERBATIM.resume(request)
    if not prompt.startswith(checked.start):
        messages, checked = request.messages, _Checked()
    new = prompt[max(0, len(checked.start) - _LONGEST_MARK) :]
    marks = tuple([mark for mark in _MARKS if mark in checked.marks or mark in new])
    own = _Audit(request, prompt, marks)
    end = end_of_verbatim(messages, prompt, max(0, len(checked.start) - 1))
    if end is None:
        lost = MessageCheck(request, turns_of(request), prompt).flaws()
        return (*own.tools(tools), *lost, *own.misprinted_calls(), *own.additions())
    if end < len(prompt):
        _VERBATIM.finish(request, _Checked(prompt[: end + 1], marks))
    return (*own.tools(tools), *own.additions())


class _Audit:
    def __init__(self, request: Request, prompt: str, marks: tuple[str, ...]) -> None:
        self.request, self.prompt, self.marks = request, prompt, marks
        self.roles = roles_of(request.messages)
        self.first_user = self.roles.index("user") if "user" in self.roles else 0
        self.asked = self._text(self.first_user).strip()[:_START] if self.roles else ""
        self.conversation_start = max(0, prompt.find(self.asked))

    def _text(self, position: int) -> str:
        return text_of(self.request.messages[position].get("content"))

    @property
    def calls(self) -> list[Call]:
        return [call for turn in turns_of(self.request) for call in turn]

    @cached_property
    def said(self) -> str:
        return "\n".join(map(self._text, range(len(self.roles))))

    def tools(self, tools: Toolset | None) -> tuple[Flaw, ...]:
        if not tools or not tools.tools or self.request.tool_choice == "none":
            return ()
        # The part before the first user message is the same in many requests, and is checked once.
        head, before = (
            self.prompt[: self.conversation_start],
            "\n".join(map(self._text, range(self.first_user))),
        )
        flaws = declaration_flaws(head, before, tools, self.request.named_tool)
        is_all = not flaws or (
            not flaws[0].kind.startswith("tools_") and self.prompt.count(self.asked) == 1
        )
        if is_all:
            return flaws
        mentions = "\n".join([self.said, *(call.name for call in self.calls)])
        return declaration_flaws(self.prompt, mentions, tools, self.request.named_tool)

    def misprinted_calls(self) -> Iterator[Flaw]:
        yield from self._arguments_as_repr()
        yield from self._encoded_twice()

    def additions(self) -> Iterator[Flaw]:
        """Faults in what the template itself writes."""
        yield from self._doubled_braces()
        yield from self._reprs()
        yield from self._generation_prompt()
        yield from self._open_thinking()
        if doubled := _BOS.match(self.prompt):
            yield Flaw(
                "doubled_bos",
                f"starts with {code(doubled[1])} twice",
                doubled.span(),
                is_usual=True,
            )

    def _in_request(self, text: str) -> bool:
        thoughts = list(map(reasoning_of, self.request.messages))
        elsewhere = [self.request.tools, [call.arguments for call in self.calls], thoughts]
        return text in self.said or text in as_json(elsewhere)

    def _doubled_braces(self) -> Iterator[Flaw]:
        found = "{{" in self.marks and _DOUBLED_BRACES.search(self.prompt)
        if found and not self._in_request(found[0]):
            sentence = f"shows a call with doubled braces: {quote(found[0])}"
            yield Flaw("doubled_braces", sentence, found.span())

    def _arguments_as_repr(self) -> Iterator[Flaw]:
        for call in self.calls if "{'" in self.prompt else ():
            written = repr(call.arguments)
            if written.startswith("{'") and written in self.prompt and written not in self.said:
                start = self.prompt.index(written)
                sentence = (
                    f"shows an earlier call's arguments as Python prints them: {quote(written)}"
                )
                yield Flaw("arguments_as_repr", sentence, (start, start + len(written)))
                return

    def _encoded_twice(self) -> Iterator[Flaw]:
        earlier = [call.arguments for call in self.calls if isinstance(call.arguments, dict)]
        if not earlier or '\\"' not in self.prompt:
            return
        for found in _QUOTED_OBJECT.finditer(self.prompt):
            text = decoded_or(found[0], "")
            # Some templates quote tool results, and a result may repeat the arguments.
            if decoded_or(text) in earlier and text not in self.said:
                sentence = (
                    f"shows an earlier call's arguments as a quoted string: {quote(found[0])}"
                )
                yield Flaw("arguments_encoded_twice", sentence, found.span())
                return

    def _reprs(self) -> Iterator[Flaw]:
        found = "[{'" in self.marks and _PARTS_REPR.search(self.prompt)
        if (
            not found
            and "None" in self.marks
            and any(m.get("content") is None for m in self.request.messages)
        ):
            found = _NONE.search(self.prompt)
        if found and not self._in_request(found[0]):
            sentence = (
                f"contains {code(found[0])}, a Python value printed as text, which is in no message"
            )
            yield Flaw("repr_in_prompt", sentence, found.span(), added=found[0])

    def _generation_prompt(self) -> Iterator[Flaw]:
        role = self.request.messages[-1].get("role") if self.request.messages else None
        if role not in ("user", "tool"):
            return
        tail, last = self.prompt.rstrip(), self._text(-1).strip()
        left_open = role == "user" and len(last) > 8 and tail.endswith(last)
        is_closed = role == "user" and tail.endswith("</s>")  # a result may rightly end so
        if role == "user" and last and (at := tail.rfind(last)) > 0:
            # What follows the message ends like what comes before it, so another user turn is open.
            header = _HEADER.search(tail[max(0, at - 80) : at].rstrip())
            is_closed |= bool(header and tail[at + len(last) :].endswith(header[0]))
        if left_open or is_closed or tail.endswith((*_TURN_ENDS, "</tool_response>")):
            sentence = (
                f"ends with the {role}'s turn and opens none for the assistant: {quote(tail[-50:])}"
            )
            yield Flaw("no_generation_prompt", sentence, (max(0, len(tail) - 50), len(self.prompt)))

    def _open_thinking(self) -> Iterator[Flaw]:
        if "<think>" not in self.marks or "assistant" not in self.roles or "<think>" in self.said:
            return
        history = self.prompt.rstrip().removesuffix("<think>")
        # Instructions may mention the tag, so only what follows the first user message counts.
        if found := _UNCLOSED_THINKING.search(history, self.conversation_start):
            sentence = "opens `<think>` in an earlier turn and never closes it"
            yield Flaw(
                "thinking_left_open", sentence, (found.start(), found.start() + len("<think>"))
            )
